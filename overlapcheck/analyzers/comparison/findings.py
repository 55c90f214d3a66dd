"""Sorts the findings of two runs into fixed, new and remaining. Noise alone moves none from one list to another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.comparison.calls import Calls
from overlapcheck.analyzers.comparison.units import Basis
from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Location, Severity, Verdict
from overlapcheck.analyzers.proposals.ignores import commented_places, silences, without_comment
from overlapcheck.analyzers.rules import all_rules
from overlapcheck.trace.kinds import Lack
from overlapcheck.trace.model import Trace


@dataclass(frozen=True)
class SortedFindings:
    fixed: tuple[Finding, ...]
    new: tuple[Finding, ...]
    remaining: tuple[Finding, ...]
    unchecked: tuple[Finding, ...]


class _Run:
    """One side of the comparison. Times and counts are for the unit of work that is compared."""

    def __init__(self, diagnosis: Diagnosis, time_ms: float | None, instances: float) -> None:
        self.diagnosis, self.time_ms, self.instances = diagnosis, time_ms, instances
        self.median_ms = (diagnosis.window.measured_ms or 0) * instances
        self.findings = [*diagnosis.findings, *(f for kind in diagnosis.window.other_kinds for f in kind.findings)]
        self.calls = Calls(diagnosis)

    def saving_ms(self, findings: Sequence[Finding]) -> float:
        return sum(found.saving_ms or 0 for found in findings) * self.instances

    def count(self, findings: Sequence[Finding]) -> float:
        return sum(found.count for found in findings) * self.instances

    def host_causes_not_in(self, other: "_Run") -> list[Finding]:
        theirs = {found.rule for found in other.findings}
        return [found for found in self.findings if all_rules()[found.rule].seen_on_host and found.rule not in theirs]

    def twins_of(self, finding: Finding) -> list[Finding]:
        """Findings of the same rule that share a place with it, notes included."""
        return [found for found in self.findings if found.rule == finding.rule and _share_a_place(found, finding)]


def sort_findings(before: Diagnosis, after: Diagnosis, basis: Basis | None, noise_ms: float) -> SortedFindings:
    old = _Run(before, basis.before_ms if basis else None, basis.before_instances if basis else 1)
    now = _Run(after, basis.after_ms if basis else None, basis.after_instances if basis else 1)
    new: list[Finding] = []
    remaining: list[Finding] = []
    for found in filter(_is_compared, now.findings):
        twins = old.twins_of(found)
        if any(_as_severe(twin, found) for twin in twins):
            remaining.append(found)
            new += filter(None, [_what_joined(found, twins, old, now, noise_ms)])
        else:
            (new if _stands_out(found, now, old, noise_ms) else remaining).append(found)
    fixed, unchecked = [], []
    for found in filter(_is_compared, old.findings):
        if twins := now.twins_of(found):
            remaining += [twin for twin in twins if twin not in (*new, *remaining)]
        elif not _could_show(after, before, found):
            unchecked.append(found)
        elif _stands_out(found, old, now, noise_ms):
            fixed.append(found)
    return SortedFindings(tuple(fixed), tuple(new), tuple(remaining), tuple(unchecked))


def _is_compared(finding: Finding) -> bool:
    return finding.severity is not Severity.NOTE or all_rules()[finding.rule].steady_notes_in is not None


def _as_severe(one: Finding, other: Finding) -> bool:
    rising = list(Severity)
    return rising.index(one.severity) >= rising.index(other.severity)


def _places(finding: Finding) -> list[Location]:
    return [finding.location, *finding.also_at]


def _share_a_place(one: Finding, other: Finding) -> bool:
    return any(_same_place(mine, theirs) for mine in _places(one) for theirs in _places(other))


def _same_place(one: Location, other: Location) -> bool:
    """An edit moves lines or rewords them, but seldom both. Without both texts, nothing tells two places apart."""
    if not one.code or not other.code:
        return True
    return one.code.strip() == other.code.strip() or str(one) == str(other)


def _stands_out(found: Finding, own: _Run, other: _Run, noise_ms: float) -> bool:
    """Whether a finding that the other run lacks, or has as a note, comes from a change and not from noise."""
    if found.saving_ms is None or found.severity is not Severity.WARNING or other.time_ms is None:
        return True
    twins = other.twins_of(found)
    if not twins and _new_lines(found, own, other):
        return True
    if _is_host_time(found, own):  # which of its lines leads varies from run to run
        twins = [each for each in other.findings if each.rule == found.rule]
    growth_ms = own.saving_ms([found]) - other.saving_ms(twins)
    if _is_host_time(found, own) or own.calls.shape == other.calls.shape:
        return _beyond_host_noise(growth_ms, own, other, noise_ms)
    return growth_ms > max(noise_ms, tuning.comparison.CROSSING_SHARE * other.time_ms)


def _beyond_host_noise(growth_ms: float, own: _Run, other: _Run, noise_ms: float) -> bool:
    """The steps must be slower as well: all of them by more than the host's speed explains, or a few by far.

    A cause that only the other run has is taken out of its time, or one fault would cover for another.
    """
    if own.time_ms is None or other.time_ms is None:
        return False
    other_ms = other.time_ms - other.saving_ms(other.host_causes_not_in(own))
    slower_host_ms = tuning.comparison.HOST_SPEED_SHARE * other_ms
    usual_ms = max(noise_ms, tuning.comparison.CROSSING_SHARE * other_ms, slower_host_ms * other.calls.host_share)
    in_every_step = min(growth_ms, own.median_ms - other.median_ms) > usual_ms
    return in_every_step or min(growth_ms, own.time_ms - other_ms) > slower_host_ms


def _is_host_time(found: Finding, own: _Run) -> bool:
    """Its size follows the host's speed. Such a finding has no fix to replay, or names a line that calls no CUDA."""
    return found.saving_is_ceiling or (found.location.code is not None and not own.calls.come_from(found.location))


def _new_lines(found: Finding, own: _Run, other: _Run) -> list[Location]:
    if Lack.SOURCE_LINES in other.diagnosis.trace.info.lacks:
        return []
    return [place for place in _places(found) if own.calls.come_from(place) and not other.calls.come_from(place)]


def _what_joined(found: Finding, twins: Sequence[Finding], old: _Run, now: _Run, noise_ms: float) -> Finding | None:
    """The part of a remaining finding that is new: more places, or many more calls at the old ones."""
    known = [place for twin in twins for place in _places(twin)]
    places = [place for place in _places(found) if not any(_same_place(place, each) for each in known)]
    before, after = old.count(twins), now.count([each for each in now.findings if _same_cause(each, found)])
    growth_ms = now.saving_ms([found]) - old.saving_ms(twins)
    if found.severity is Severity.ERROR:
        joined = len(_places(found)) > len(known) and bool(places)
    elif _is_host_time(found, now):
        joined = _beyond_host_noise(growth_ms, now, old, noise_ms)
    else:
        names = {place.call for place in _places(found)}
        calls_before, calls_after = (sum(map(run.calls.per_instance, names)) * run.instances for run in (old, now))
        from_more_calls = after > before and calls_after - calls_before >= (after - before) / 2
        joined = from_more_calls and (bool(places) or after >= tuning.comparison.MORE_CALLS_RATIO * before)
    if not joined:
        return None
    places = places or _places(found)
    more = round((after - before) / now.instances)
    growth = f"Grew from {found.count - more:,} to {found.count:,}." if 0 < more < found.count else "It has grown."
    return replace(
        found,
        location=places[0],
        also_at=tuple(places[1:]),
        count=max(min(more, found.count), 1),
        message=f"{growth} {found.message}",
        saving_ms=None if found.saving_ms is None else max(growth_ms, 0) / now.instances,
        saving_range_ms=None,
    )


def _same_cause(one: Finding, other: Finding) -> bool:
    return one is other or (one.rule == other.rule and _share_a_place(one, other))


def _could_show(after: Diagnosis, before: Diagnosis, finding: Finding) -> bool:
    if _now_ignored(after.trace, finding):
        return False
    holds_evidence = all_rules()[finding.rule].steady_notes_in
    if holds_evidence and not holds_evidence(after.trace):
        return False
    if finding.severity is Severity.ERROR and finding.participants and before.safety is not None:
        return after.safety is not None and after.safety.checked
    blind = Lack.API_CALLS in after.trace.info.lacks and Lack.API_CALLS not in before.trace.info.lacks
    lost_its_times = after.window.measured_ms is None and before.window.measured_ms is not None
    return after.verdict is not Verdict.INCONCLUSIVE and not lost_its_times and not blind


def _now_ignored(trace: Trace, finding: Finding) -> bool:
    lines = {without_comment(place.code) for place in (finding.location, *(p.location for p in finding.participants))}
    return any(
        silences(place, finding.rule) and without_comment(place.code) in lines for place in commented_places(trace)
    )
