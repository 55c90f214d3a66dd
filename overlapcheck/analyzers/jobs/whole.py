"""Judges a job as one model: its collectives matched, its ranks replayed together, and each fix priced on all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import mask_of
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.diagnosis import Finding, PlanStep, Severity
from overlapcheck.analyzers.jobs import pricing
from overlapcheck.analyzers.jobs.causes import SharedCause, shared_causes
from overlapcheck.analyzers.jobs.communication import collective_uses, per_step_ms, shown_step
from overlapcheck.analyzers.jobs.job import Job, SharedFinding, Straggler
from overlapcheck.analyzers.jobs.matching import match_collectives
from overlapcheck.analyzers.jobs.pricing import JobFix, JobPricer, KeepingUp
from overlapcheck.analyzers.jobs.rank import Rank
from overlapcheck.analyzers.jobs.replay import JobReplay, Times
from overlapcheck.analyzers.jobs.stragglers import Lateness, LatenessGauge, describe_stragglers
from overlapcheck.analyzers.jobs.wording import straggler_finding
from overlapcheck.analyzers.pricing.findings import without_own_prices
from overlapcheck.analyzers.rules import all_rules, slow_steps, straggler
from overlapcheck.analyzers.settings import Settings

_AS_FAST = "The late rank can become as fast as the others."


def replay_of(ranks: Sequence[Rank]) -> tuple[JobReplay, Times] | str:
    """The job's model and its replay with no fix, or the reason why there is none. Every rank has an outline."""
    outlines = [rank.outline for rank in ranks if rank.outline]
    job = JobReplay(outlines, match_collectives(outlines, [rank.file for rank in ranks]))
    taken_ns = (job.left_ns - job.recorded.arrival_ns) * (job.step_of >= 0) * ~job.matching.cut_off
    if taken_ns[mask_of(job.matching.member, len(taken_ns))].sum() <= 0.5 * taken_ns.sum():
        return "the traces do not show which of the ranks' collectives belong together"
    if not np.bincount(job.rank_of_step, job.whole_steps).all():
        return "the ranks' traces have no whole step in common"
    check, unedited = job.run(as_recorded=True), job.run()
    if check is None or unedited is None:
        return "the ranks' collectives, matched by their order, would wait for each other"
    replayed_ns, measured_ns = (job.mean_ns(times)[job.best_covered()].max() for times in (check, job.recorded))
    if abs(replayed_ns - measured_ns) > tuning.jobs.REPLAY_ERROR_SHARE * measured_ns or measured_ns <= 0:
        return f"its replay as a whole misses the measured step by {abs(replayed_ns / max(measured_ns, 1) - 1):.0%}"
    return job, unedited


def judge_whole(merged: Job, positions: Sequence[int], job: JobReplay, unedited: Times, settings: Settings) -> Job:
    """`merged` has the ranks judged one by one, and `positions` are those among them that `job` replays."""
    every, wait_ms, transfer_ms = list(merged.ranks), per_step_ms(job, job.wait_ns), per_step_ms(job, job.transfer_ns)
    for index, position in enumerate(positions):
        every[position] = replace(every[position], wait_ms=float(wait_ms[index]), transfer_ms=float(transfer_ms[index]))
    ranks = [every[position] for position in positions]
    as_recorded, gauge = JobPricer(job, unedited), LatenessGauge(job)
    pricer = as_recorded.unrecorded()
    lateness = gauge.measure(unedited)
    timed = job.best_covered()
    slowest = int(timed[np.argmax(job.mean_ns(job.recorded)[timed])])
    steps = len(lateness.steps) if lateness else ranks[slowest].instances
    merged = replace(merged, ranks=tuple(every), slowest=ranks[slowest], replayed=True, steps=steps)

    causes = [
        replace(cause, finding=without_own_prices(cause.finding))
        for cause in shared_causes(ranks)
        if not _is_only_waiting(cause, ranks)
    ]
    planned, extras = pricing.priced_causes(pricer, causes)
    own_causes = [cause for cause in (*planned, *extras) if not all_rules()[cause.finding.rule].across_ranks]
    culprit_cause = pricing.cause_of_lateness(pricer, gauge, lateness, own_causes) if lateness else None
    if lateness and not culprit_cause and _are_idle_stages(ranks, lateness):
        lateness = None
    mends_lateness = _fix_for(lateness, culprit_cause, len(ranks)) if lateness else None
    if lateness and mends_lateness:
        disturbed = gauge.in_late_steps(lateness)
        for each in (as_recorded, pricer):
            each.settle(mends_lateness, disturbed)
    reported = straggler.RULE.name not in settings.ignore
    chosen = pricing.choose_fixes(pricer, planned, mends_lateness if reported else None)

    findings = {cause: _priced(pricer, cause, chosen, planned, extras) for cause in causes}
    shared = [
        SharedFinding(finding, ranks[cause.lead], tuple(ranks[index] for index in cause.positions))
        for cause, finding in findings.items()
        if not _negligible(finding, cause, pricer)
    ]
    stragglers = []
    # Where compute hides the others' wait, a late rank costs the job nothing.
    if lateness and reported and (mends_lateness is None or mends_lateness in chosen):
        stragglers = _stragglers(ranks, lateness, culprit_cause)
        finding = _with_its_price(_straggler_finding(merged, stragglers, lateness), pricer, mends_lateness, chosen)
        worst = max(stragglers, key=lambda each: each.lag_ms).rank
        shared.insert(0, SharedFinding(finding, worst, tuple(each.rank for each in stragglers)))
    return replace(
        _with_prediction(merged, as_recorded, pricer, chosen),
        findings=tuple(shared),
        stragglers=tuple(stragglers),
        caveats=(*merged.caveats, *_caveats(job, pricer.step_ns)),
        bottleneck=_bottleneck(ranks, pricer.step_ns - pricer.saving_ns(chosen)) if chosen else merged.bottleneck,
        communication=collective_uses(job),
        shown_step=shown_step(job, _telling_step(job, slowest, lateness), positions, len(every)),
    )


def _exposed_transfer_ms(ranks: Sequence[Rank]) -> float:
    """At least this much of a step is transfer that no kernel hides."""
    return float(np.mean([rank.costs.exposed_communication_ms - (rank.wait_ms or 0) for rank in ranks if rank.costs]))


def _is_only_waiting(cause: SharedCause, ranks: Sequence[Rank]) -> bool:
    """A rank by itself takes its wait for another for exposed communication, or for slow steps."""
    if slow_steps.blames_another_rank(cause.finding):
        return True
    if not all_rules()[cause.finding.rule].across_ranks:
        return False
    having = [ranks[index] for index in cause.positions]
    own_step_ms = np.mean([rank.costs.step_ms - (rank.wait_ms or 0) for rank in having if rank.costs])
    return bool(_exposed_transfer_ms(having) < tuning.jobs.EXPOSED_SHARE * own_step_ms)


def _priced(
    pricer: JobPricer,
    cause: SharedCause,
    chosen: Sequence[JobFix],
    planned: Sequence[SharedCause],
    extras: Sequence[SharedCause],
) -> Finding:
    if cause in chosen:
        return pricing.as_warning(pricer, cause.finding, cause, chosen)
    if cause in planned:
        return pricing.outside_the_plan(pricer, cause, chosen)
    if cause in extras:
        return pricing.outside_the_plan(pricer, cause, planned)
    # A rank's own saving says nothing of the job's.
    return replace(cause.finding, saving_ms=None, saving_range_ms=None, fix_id=None)


def _negligible(finding: Finding, cause: SharedCause, pricer: JobPricer) -> bool:
    """A note that had only a price to it. What was a warning on its rank stays, to say that it wins nothing."""
    if (
        finding.saving_ms is None
        or finding.fix_id is not None
        or cause.finding.severity is not Severity.NOTE
        or all_rules()[finding.rule].across_ranks
    ):
        return False
    return finding.saving_ms * 1e6 < tuning.pricing.NOTE_SHARE * pricer.step_ns


def _stragglers(ranks: Sequence[Rank], lateness: Lateness, cause: SharedCause | None) -> list[Straggler]:
    culprits = lateness.culprits.tolist()
    lag_ms = np.where(lateness.late, lateness.ns, 0).mean(axis=1) / 1e6
    described = describe_stragglers(ranks, {index: float(lag_ms[index]) for index in culprits})

    def own_cause(index: int) -> Finding | None:
        if cause is None or index not in cause.positions:
            return None
        return without_own_prices(ranks[index].findings[cause.positions[index][0]])

    return [
        replace(
            found,
            late_steps=int(lateness.late[index].sum()),
            finding=own_cause(index),
        )
        for index, found in zip(culprits, described, strict=True)
    ]


def _straggler_finding(job: Job, stragglers: Sequence[Straggler], lateness: Lateness) -> Finding:
    late_steps = int(lateness.late[lateness.culprits].any(axis=0).sum())
    return straggler_finding(job, stragglers, late_steps, lateness.cost_ns() * job.steps / late_steps, lateness.moves)


def _are_idle_stages(ranks: Sequence[Rank], lateness: Lateness) -> bool:
    """Where no fix to its host makes such a stage earlier, it was idle only while the stage before it worked."""
    culprits = [ranks[index] for index in lateness.culprits]
    return all(
        rank.outline and rank.outline.passes_messages and rank.outline.step_idle_ns.mean() > 0.5 * lateness.cost_ns()
        for rank in culprits
    )


def _fix_for(lateness: Lateness, cause: SharedCause | None, ranks: int) -> JobFix | None:
    """Ranks that are all late in their turn have no others to keep up with."""
    if cause or lateness.moves or len(lateness.culprits) == ranks:
        return cause
    return KeepingUp(tuple(lateness.culprits.tolist()))


def _with_its_price(finding: Finding, pricer: JobPricer, fix: JobFix | None, chosen: Sequence[JobFix]) -> Finding:
    """The fix of a rank's own cause has its place in the plan under that cause's finding."""
    if isinstance(fix, KeepingUp):
        return replace(pricing.as_warning(pricer, finding, fix, chosen), assumptions=(_AS_FAST,))
    return replace(finding, saving_ms=pricer.saving_ns([fix]) / 1e6 if fix else None, saving_is_ceiling=False)


def _with_prediction(job: Job, as_recorded: JobPricer, unrecorded: JobPricer, chosen: Sequence[JobFix]) -> Job:
    knows_its_cost = all(rank.window.unrecorded_ms is not None for rank in job.ranks if rank.outline)

    def mean_ms(pricer: JobPricer, fixes: Sequence[JobFix]) -> float:
        return (pricer.step_ns - pricer.saving_ns(fixes)) / 1e6

    def after(count: int) -> PlanStep:
        fixes = chosen[:count]
        median_ms = as_recorded.median_ns(fixes) / 1e6 if fixes else np.inf
        # A range can be only a part of a step, and no fix makes it longer.
        median_ms = min(job.slowest.window.measured_ms or 0, median_ms)
        unrecorded_ms = mean_ms(unrecorded, fixes) if knows_its_cost else None
        return PlanStep((count - 1,), median_ms, mean_ms(as_recorded, fixes), unrecorded_ms)

    steps = [after(count) for count in range(len(chosen) + 1)]
    window = replace(
        job.slowest.window,
        mean_ms=steps[0].predicted_mean_ms,
        unrecorded_ms=steps[0].predicted_unrecorded_ms,
        predicted_ms=steps[-1].predicted_ms,
        predicted_mean_ms=steps[-1].predicted_mean_ms,
        predicted_unrecorded_ms=steps[-1].predicted_unrecorded_ms,
        predicted_range_ms=None,
        predicted_mean_range_ms=None,
        predicted_unrecorded_range_ms=None,
        predicted_without_slow_steps_ms=None,
    )
    return replace(job, plan=tuple(steps[1:]), window=window)


def _caveats(job: JobReplay, step_ns: float) -> tuple[str, ...]:
    apart_ns = float(np.ptp(job.recorded.begin_ns))
    if not job.has_one_step or apart_ns <= tuning.jobs.LATE_SHARE * step_ns:
        return ()
    return (
        f"The ranks began their only step {duration(apart_ns)} apart, as their profilers may have. The step includes "
        "that wait, and no rank is blamed for it. Profile several steps to see who is late.",
    )


def _bottleneck(ranks: Sequence[Rank], predicted_ns: float) -> str:
    """What takes most of the predicted step. A rank's own limit counts its wait for the others as communication."""
    compute_ms = max(rank.costs.compute_ms for rank in ranks if rank.costs)
    longest_ms, resource = max((_exposed_transfer_ms(ranks), "communication"), (compute_ms, "compute"))
    limits = Counter(rank.bottleneck for rank in ranks if rank.bottleneck and rank.bottleneck != "communication")
    return resource if longest_ms * 1e6 > 0.5 * predicted_ns or not limits else limits.most_common(1)[0][0]


def _telling_step(job: JobReplay, rank: int, lateness: Lateness | None) -> int:
    """A middling one of the steps with a late rank, or of all."""
    if lateness:
        steps = lateness.steps[lateness.late[lateness.culprits].any(axis=0)]
    else:
        steps = np.flatnonzero(job.whole_steps & (job.rank_of_step == rank))
    return int(steps[np.argsort(job.elapsed_ns(job.recorded)[steps], kind="stable")[len(steps) // 2]])
