"""Makes one job of its ranks' summaries."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.diagnosis import Severity, Verdict
from overlapcheck.analyzers.jobs.causes import gravity, shared_causes
from overlapcheck.analyzers.jobs.job import Job, SharedFinding, Straggler
from overlapcheck.analyzers.jobs.rank import Failure, Rank
from overlapcheck.analyzers.jobs.stragglers import stragglers_by_own_work
from overlapcheck.analyzers.jobs.whole import judge_whole, replay_of
from overlapcheck.analyzers.jobs.wording import straggler_finding
from overlapcheck.analyzers.rules import straggler
from overlapcheck.analyzers.settings import Settings
from overlapcheck.trace.ranks import TAKE_TURNS

_CYCLE = re.compile(r"(.+)\.(\d+)\.pt\.trace\.json(\.\w+)?")
"""How PyTorch names each cycle of its profiler: the worker, and the time."""
_DEFAULTS = Settings()


def merge_ranks(ranks: Sequence[Rank], failures: Sequence[Failure] = (), settings: Settings = _DEFAULTS) -> Job:
    """Needs at least one rank. A job is never healthy while a rank is unjudged."""
    job = _one_by_one(_last_cycles(ranks), failures)
    if earlier := len(ranks) - len(job.ranks):
        left_out = f"Only each rank's last profiler cycle was judged, which leaves out {counted(earlier, 'file')}."
        job = replace(job, caveats=(left_out,))
    job = _as_a_whole(job, settings)
    if not job.replayed:
        job = _with_stragglers_by_own_work(job, settings)
    findings = sorted(job.findings, key=lambda shared: _urgency(shared), reverse=True)
    stragglers = sorted(job.stragglers, key=lambda found: -found.lag_ms)
    return replace(job, verdict=_verdict(job), findings=tuple(findings), stragglers=tuple(stragglers))


def _urgency(shared: SharedFinding) -> tuple[int, bool, float]:
    severity, saving_ms = gravity(shared.finding)
    return severity, shared.finding.rule == straggler.RULE.name, saving_ms


def _last_cycles(ranks: Sequence[Rank]) -> list[Rank]:
    """A profiler with a repeating schedule writes a file for each cycle of one process."""
    latest: dict[object, tuple[int, Rank]] = {}
    for rank in ranks:
        cycle = _CYCLE.fullmatch(os.path.basename(rank.file))
        worker = (os.path.dirname(rank.file), cycle[1], rank.pid, rank.number) if cycle else rank.identity
        written = int(cycle[2]) if cycle else 0
        if worker not in latest or written > latest[worker][0]:
            latest[worker] = written, rank
    return [rank for _, rank in latest.values()]


def _with_shared_gpus(ranks: Sequence[Rank]) -> list[Rank]:
    """A trace of one rank does not show that others use its GPU."""
    users = Counter(uuid for rank in ranks for uuid in rank.uuids.values())

    def taking_turns(rank: Rank) -> Rank:
        outline = rank.outline and replace(rank.outline, takes_turns=True)
        return replace(rank, outline=outline, caveats=(*rank.caveats, TAKE_TURNS))

    return [taking_turns(rank) if any(users[uuid] > 1 for uuid in rank.uuids.values()) else rank for rank in ranks]


def _one_by_one(ranks: Sequence[Rank], failures: Sequence[Failure]) -> Job:
    numbers = [rank.number for rank in ranks]
    numbered = None not in numbers and len(set(numbers)) == len(numbers)
    if numbered:
        ranks = sorted(_with_shared_gpus(ranks), key=lambda rank: rank.number or 0)
    limits = Counter(rank.bottleneck for rank in ranks if rank.bottleneck)
    slowest = max(ranks, key=lambda rank: (rank.costs and (rank.window.mean_ms or rank.window.measured_ms)) or 0)

    def longest(times: list[float | None]) -> float | None:
        return None if None in times else max(time or 0 for time in times)

    window = replace(
        slowest.window,
        predicted_ms=longest([rank.window.predicted_ms for rank in ranks]),
        predicted_mean_ms=longest([rank.window.predicted_mean_ms for rank in ranks]),
        unrecorded_ms=longest([rank.window.unrecorded_ms for rank in ranks]),
        predicted_unrecorded_ms=longest([rank.window.predicted_unrecorded_ms for rank in ranks]),
        predicted_unrecorded_range_ms=None,
        predicted_without_slow_steps_ms=None,
    )
    return Job(
        verdict=Verdict.INCONCLUSIVE,
        bottleneck=limits.most_common(1)[0][0] if limits else None,
        window=window,
        slowest=slowest,
        ranks=tuple(ranks),
        failures=tuple(failures),
        findings=_findings_of(ranks),
        stragglers=(),
        numbered=numbered,
        comparable=len(_by_window(ranks)) <= 1,
    )


def _findings_of(ranks: Sequence[Rank]) -> tuple[SharedFinding, ...]:
    return tuple(
        SharedFinding(
            replace(cause.finding, fix_id=None), ranks[cause.lead], tuple(ranks[index] for index in cause.positions)
        )
        for cause in shared_causes(ranks)
    )


def _by_window(ranks: Sequence[Rank]) -> list[list[Rank]]:
    alike: dict[object, list[Rank]] = defaultdict(list)
    for rank in ranks:
        if rank.costs is not None:
            alike[rank.window.range or (rank.window.name if rank.instances > 1 else None)].append(rank)
    return list(alike.values())


def _as_a_whole(job: Job, settings: Settings) -> Job:
    positions = [index for index, rank in enumerate(job.ranks) if rank.outline]
    if len(positions) < 2:
        return job
    found = replay_of([job.ranks[index] for index in positions])
    if isinstance(found, str):
        alone = "Each rank was replayed alone, with collectives as long as recorded, so the job's gain can differ"
        return replace(job, caveats=(*job.caveats, f"{alone}: {found}."))
    whole = judge_whole(job, positions, *found, settings)
    return replace(whole, findings=whole.findings + _findings_of([rank for rank in job.ranks if not rank.outline]))


def _with_stragglers_by_own_work(job: Job, settings: Settings) -> Job:
    stragglers = [_with_own_cause(found) for ranks in _by_window(job.ranks) for found in stragglers_by_own_work(ranks)]
    holding_up = [found for found in stragglers if found.rank.costs and found.rank.costs.communication_ms]
    if not holding_up or straggler.RULE.name in settings.ignore:
        return replace(job, stragglers=tuple(stragglers))
    worst = max(holding_up, key=lambda found: found.lag_ms)
    finding = straggler_finding(job, holding_up, None, worst.lag_ms * 1e6, moves=False)
    shared = SharedFinding(finding, worst.rank, tuple(found.rank for found in holding_up))
    return replace(job, stragglers=tuple(stragglers), findings=(shared, *job.findings))


def _with_own_cause(found: Straggler) -> Straggler:
    largest = max(found.rank.findings, key=lambda finding: finding.saving_ms or 0, default=None)
    return replace(found, finding=largest) if largest and (largest.saving_ms or 0) > 0.5 * found.lag_ms else found


def _verdict(job: Job) -> Verdict:
    severities = {shared.finding.severity for shared in job.findings}
    if Severity.ERROR in severities:
        return Verdict.UNSAFE
    if Severity.WARNING in severities:
        return Verdict.FIXABLE
    unjudged = job.failures or any(rank.verdict is Verdict.INCONCLUSIVE for rank in job.ranks)
    return Verdict.INCONCLUSIVE if unjudged else Verdict.HEALTHY
