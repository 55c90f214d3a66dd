"""Parts the ranks that one trace holds, and puts a job's conclusions into a trace's diagnosis."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Floor, PlanStep, Prediction, Safety
from overlapcheck.analyzers.jobs.job import Job
from overlapcheck.analyzers.jobs.rank import Rank
from overlapcheck.analyzers.rules import all_rules
from overlapcheck.analyzers.settings import Settings
from overlapcheck.trace.model import Trace
from overlapcheck.trace.ranks import find_ranks, trace_of_rank


def is_job(trace: Trace) -> bool:
    """A race pass alone has no times to compare among its ranks."""
    return not trace.info.race_pass and bool(find_ranks(trace))


def rank_traces(trace: Trace) -> Iterator[Trace]:
    """The trace itself, where it holds one rank."""
    ranks = find_ranks(trace)
    yield from (trace_of_rank(trace, ranks, index) for index in range(len(ranks))) if ranks else [trace]


def common_range(ranks: Sequence[Rank]) -> str | None:
    """The range that most ranks were judged on, where others chose another."""
    ranges = Counter(rank.window.range for rank in ranks if rank.costs)
    return next((name for name, _ in ranges.most_common() if name), None) if len(ranges) > 1 else None


def pooled_settings(settings: Settings) -> Settings:
    """For what holds of all a trace's ranks on one timeline: its totals and its races, but no advice on time."""
    return replace(settings, ignore=settings.ignore | {name for name, rule in all_rules().items() if not rule.check})


def as_diagnosis(job: Job, base: Diagnosis, headline: str, caveats: Sequence[str]) -> Diagnosis:
    """The job's conclusions, with the trace, the timeline and the steps of `base`."""
    findings, ours, timeline = tuple(shared.finding for shared in job.findings), job.window, base.timeline
    window = replace(
        base.window,
        measured_ms=ours.measured_ms,
        replayed_ms=ours.replayed_ms,
        mean_ms=ours.mean_ms,
        predicted_ms=ours.predicted_ms,
        predicted_mean_ms=ours.predicted_mean_ms,
        predicted_range_ms=None,
        predicted_mean_range_ms=None,
        unrecorded_ms=ours.unrecorded_ms,
        predicted_unrecorded_ms=ours.predicted_unrecorded_ms,
        predicted_unrecorded_range_ms=None,
        predicted_without_slow_steps_ms=None,
    )
    return replace(
        base,
        verdict=job.verdict,
        headline=headline,
        bottleneck=job.bottleneck,
        window=window,
        findings=findings,
        plan=job.plan,
        floor=_floor(job),
        caveats=tuple(caveats),
        timeline=timeline and replace(timeline, replay=_PlannedTimes(timeline.replay, job.plan, ours.unrecorded_ms)),
        safety=base.safety and _renumbered(base.safety, base.findings, findings),
    )


def _floor(job: Job) -> Floor | None:
    """The busiest rank's kernels, unless a fix shortens even those."""
    compute_ms = [rank.costs.compute_ms for rank in job.ranks if rank.costs]
    if not compute_ms:
        return None
    predicted_ms = filter(None, (job.window.predicted_ms, job.window.predicted_unrecorded_ms))
    return Floor(min([max(compute_ms), *predicted_ms]), "compute")


@dataclass(frozen=True, eq=False)
class _PlannedTimes:
    """A job's fixes have times, for the steps of its plan, but no timeline: the operations stay as recorded."""

    replay: Callable[[Collection[int]], Prediction]
    plan: tuple[PlanStep, ...]
    unrecorded_ms: float | None

    def __call__(self, fix_ids: Collection[int]) -> Prediction:
        prediction = replace(self.replay(()), unrecorded_ms=self.unrecorded_ms)
        for step in self.plan:
            if not set(step.fix_ids) <= set(fix_ids):
                break
            prediction = replace(
                prediction,
                time_ms=step.predicted_ms,
                mean_ms=step.predicted_mean_ms,
                unrecorded_ms=step.predicted_unrecorded_ms,
            )
        return prediction


def _renumbered(safety: Safety, old: Sequence[Finding], new: Sequence[Finding]) -> Safety:
    position = {(found.rule, str(found.location)): index for index, found in enumerate(new)}
    numbers = {index: position.get((found.rule, str(found.location))) for index, found in enumerate(old)}

    def renumbered(table: pl.DataFrame) -> pl.DataFrame:
        number = pl.col("finding").replace_strict(numbers, default=None, return_dtype=pl.Int32)
        return table.with_columns(number) if len(table) else table

    return replace(safety, nodes=renumbered(safety.nodes), ownership=renumbered(safety.ownership))
