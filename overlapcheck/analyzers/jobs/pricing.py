"""Prices the ranks' findings on the job. A fix that only lengthens a rank's wait for the others wins nothing."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.diagnosis import Finding, Severity
from overlapcheck.analyzers.jobs.causes import SharedCause
from overlapcheck.analyzers.jobs.replay import JobReplay, Times
from overlapcheck.analyzers.jobs.stragglers import Lateness, LatenessGauge
from overlapcheck.analyzers.jobs.stretches import NO_FIXES, NO_RECORDER, FixSet
from overlapcheck.analyzers.rules import Lifts, all_rules

_MOST_PLANNED, _MOST_PRICED = 6, 24
"""The causes that are replayed, gravest first. Each replay takes time in proportion to the ranks."""


@dataclass(frozen=True, eq=False)
class KeepingUp:
    """The fix of stragglers whose own cause has no price: they become as fast as the others."""

    ranks: tuple[int, ...]


JobFix = SharedCause | KeepingUp


class JobPricer:
    """Replays sets of fixes, each set once. Its times are on the traces' own clock, unless it has a `baseline`."""

    def __init__(self, job: JobReplay, unedited: Times, baseline: FixSet = NO_FIXES, added_ns: float = 0) -> None:
        self.job, self._unedited, self._baseline = job, unedited, baseline
        self._settling: tuple[JobFix, Floats] | None = None
        self._savings: dict[frozenset[JobFix], float] = {frozenset(): 0}
        self.step_ns = float(job.mean_ns(job.recorded)[job.best_covered()].max()) - added_ns

    def unrecorded(self) -> "JobPricer":
        """Prices the job as it runs with no profiler."""
        job, timed = self.job, self.job.best_covered()
        without = job.run(dict.fromkeys(range(len(job.outlines)), NO_RECORDER)) or self._unedited
        added_ns = job.mean_ns(self._unedited)[timed].max() - job.mean_ns(without)[timed].max()
        return JobPricer(job, without, NO_RECORDER, max(float(added_ns), 0))

    def settle(self, fix: JobFix, disturbed: Bools) -> None:
        """This fix ends the long waits, and so also what they added to the transfer of these collectives."""
        self._settling = fix, self.job.settled_transfer_ns(disturbed)
        self._savings = {fixes: ns for fixes, ns in self._savings.items() if fix not in fixes}

    def times(self, fixes: Collection[JobFix]) -> Times:
        by_rank = dict.fromkeys(range(len(self.job.outlines)), self._baseline)
        not_awaited: list[int] = []
        for fix in fixes:
            if isinstance(fix, KeepingUp):
                not_awaited += fix.ranks
            else:
                for rank, positions in fix.positions.items():
                    by_rank[rank] = by_rank[rank].union(positions)
        transfer_ns = self._settling[1] if self._settling and self._settling[0] in fixes else None
        return self.job.run(by_rank, not_awaited, transfer_ns=transfer_ns) or self._unedited

    def saving_ns(self, fixes: Iterable[JobFix]) -> float:
        """Of the mean step."""
        key = frozenset(fixes)
        if key not in self._savings:
            timed = self._timed(key)
            before, after = (self.job.mean_ns(times)[timed].max() for times in (self._unedited, self.times(key)))
            self._savings[key] = float(before - after)
        return self._savings[key]

    def median_ns(self, fixes: Collection[JobFix]) -> float:
        """The median step. What the replay misses of the recorded one stays in it."""
        job, timed = self.job, self._timed(fixes)
        missed_ns = job.median_ns(job.recorded, timed) - job.median_ns(self._unedited, timed)
        return job.median_ns(self.times(fixes), timed) + missed_ns

    def adds_ns(self, fix: JobFix, others: Collection[JobFix]) -> float:
        return max(self.saving_ns([*others, fix]) - self.saving_ns(other for other in others if other is not fix), 0)

    def _timed(self, fixes: Collection[JobFix]) -> Ints:
        return self.job.best_covered([rank for fix in fixes if isinstance(fix, KeepingUp) for rank in fix.ranks])

    def can_price(self, cause: SharedCause) -> bool:
        return frozenset(cause.positions[cause.lead][:1]) in self.job.outlines[cause.lead].stretches

    def may_plan(self, cause: SharedCause) -> bool:
        return any(self.job.outlines[rank].planned.intersection(its) for rank, its in cause.positions.items())


def priced_causes(pricer: JobPricer, causes: Sequence[SharedCause]) -> tuple[list[SharedCause], list[SharedCause]]:
    """Those that may enter the prediction, and the other ones that have a price."""
    planned = [cause for cause in causes if pricer.may_plan(cause)][:_MOST_PLANNED]
    return planned, [cause for cause in causes if cause not in planned and pricer.can_price(cause)][:_MOST_PRICED]


def cause_of_lateness(
    pricer: JobPricer, gauge: LatenessGauge, lateness: Lateness, causes: Sequence[SharedCause]
) -> SharedCause | None:
    """The finding whose fix takes away the most of the late ranks' lateness, if that is most of it."""
    before_ns = lateness.cost_ns(gauge.read(pricer.times(())))
    culprits, removed_ns = set(lateness.culprits.tolist()), {}
    for cause in causes:
        if culprits & cause.positions.keys():
            removed_ns[cause] = before_ns - lateness.cost_ns(gauge.read(pricer.times([cause])))
    enough = [cause for cause, ns in removed_ns.items() if ns > 0.5 * before_ns]
    return max(
        enough, key=lambda cause: (_directness(cause), removed_ns[cause] + pricer.saving_ns([cause])), default=None
    )


def _directness(cause: SharedCause) -> tuple[bool, bool]:
    """Lifting a wait that all ranks make lets the late one run ahead. That hides its delay, but is not its cause."""
    rule = all_rules()[cause.finding.rule]
    return rule.seen_on_host, rule.lifts is not Lifts.HOST_WAITS


def choose_fixes(pricer: JobPricer, candidates: Sequence[JobFix], first: JobFix | None) -> list[JobFix]:
    """Removes the weakest fix until each one left adds enough to the others. `first` stays if it wins enough alone."""
    least_ns = tuning.pricing.WARNING_SHARE * pricer.step_ns
    fixed = [first] if first and pricer.saving_ns([first]) >= least_ns else []
    kept = [fix for fix in candidates if fix not in fixed]
    while kept:
        weakest = min(reversed(kept), key=lambda fix: pricer.adds_ns(fix, fixed + kept))
        if pricer.adds_ns(weakest, fixed + kept) >= least_ns:
            break
        kept.remove(weakest)
    return _in_order_of_gain(pricer, fixed, kept)


def _in_order_of_gain(pricer: JobPricer, first: Sequence[JobFix], fixes: Sequence[JobFix]) -> list[JobFix]:
    done = list(first)
    while rest := [fix for fix in fixes if fix not in done]:
        done.append(max(rest, key=lambda fix: pricer.saving_ns([*done, fix])))
    return done


def as_warning(pricer: JobPricer, finding: Finding, fix: JobFix, chosen: Sequence[JobFix]) -> Finding:
    """The first fix is kept for what it wins alone, even where a later one would hide its fault."""
    saving_ns = pricer.adds_ns(fix, chosen)
    hidden = fix is chosen[0] and saving_ns < tuning.pricing.WARNING_SHARE * pricer.step_ns
    alone_ns = pricer.saving_ns([fix])
    priced = replace(_with_saving(finding, alone_ns if hidden else saving_ns), alone_ms=max(alone_ns, 0) / 1e6)
    return replace(priced, severity=Severity.WARNING, saving_is_ceiling=False, fix_id=chosen.index(fix))


def outside_the_plan(pricer: JobPricer, cause: SharedCause, others: Collection[JobFix]) -> Finding:
    """Priced on top of `others`. It stays a warning only as a ceiling that is large on the job too."""
    finding, saving_ns = cause.finding, pricer.adds_ns(cause, others)
    large = saving_ns >= tuning.pricing.WARNING_SHARE * pricer.step_ns
    message = finding.message
    if finding.severity is Severity.WARNING and not large:
        alone = duration((finding.saving_ms or 0) * 1e6)
        message += f" A rank by itself would win {alone}, but in the job it would wait that much longer for the others."
    severity = finding.severity if large and finding.saving_is_ceiling else Severity.NOTE
    return replace(_with_saving(finding, saving_ns), severity=severity, message=message, fix_id=None)


def _with_saving(finding: Finding, saving_ns: float) -> Finding:
    return replace(finding, saving_ms=saving_ns / 1e6, saving_range_ms=None)
