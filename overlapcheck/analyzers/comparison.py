"""Compares two diagnoses of one program: the change in time, its noise, and which findings came and went."""

import math
import statistics
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import polars as pl

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Severity, Verdict
from overlapcheck.analyzers.pricing.ignores import commented_places, ignore_caveats, silences, without_comment
from overlapcheck.analyzers.rules import all_rules
from overlapcheck.analyzers.settings import Settings
from overlapcheck.trace.kinds import Lack, OpKind
from overlapcheck.trace.model import Trace

FEWEST_STEPS = 3

# An edit moves lines, so a finding is known again by its line's text before its number.
_IDENTITIES: list[Callable[[Finding], Hashable | None]] = [
    lambda found: found.location.code and (found.location.function, found.location.code.strip()),
    lambda found: found.location.code and found.location.code.strip(),
    lambda found: str(found.location) or None,
]


@dataclass(frozen=True)
class Extent:
    """What one instance of a window covers. A sequence found by itself can be a chunk here and a step there."""

    range: str | None = None
    is_whole: bool = False
    kernels: float = 0

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> "Extent":
        name, instances = diagnosis.window.range, diagnosis.window.instances
        kernels = sum(device.kernels for device in diagnosis.devices)
        return cls(name, name is None and instances == 1, kernels / max(instances, 1))

    def is_like(self, other: "Extent") -> bool:
        same_range = self.range is not None and self.range == other.range
        return (
            same_range or (self.is_whole and other.is_whole) or math.isclose(self.kernels, other.kernels, rel_tol=0.1)
        )


class Outcome(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    UNCHANGED = "unchanged"
    UNSAFE = "unsafe"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True, eq=False)
class Comparison:
    """Warnings and errors are compared, and the notes of a few rules. Other notes come and go with the noise."""

    before: Diagnosis
    after: Diagnosis
    outcome: Outcome
    """Unsafe wherever the second trace has an error, whatever its time."""
    comparable: bool
    """Whether the two times are of the same thing, and both can be trusted."""
    change: float | None
    """The time after over the time before, minus one. None where either has no time."""
    noise_ms: float | None
    exceeds_noise: bool | None
    predicted_ms: float | None
    """What the first trace predicted for the fixes of the findings that went away."""
    fixed: tuple[Finding, ...]
    new: tuple[Finding, ...]
    remaining: tuple[Finding, ...]
    unchecked: tuple[Finding, ...]
    """Findings of the first trace that the second could not have shown."""
    caveats: tuple[str, ...]


def compare_traces(before: Trace, after: Trace, settings: Settings) -> Comparison:
    """Judges both on the same range where both have it, even if each alone would choose another."""
    first, second = diagnose(before, settings), diagnose(after, settings)
    name = first.window.range
    if name is not None and name != second.window.range and (after.ranges["name"].cast(pl.String) == name).any():
        first, second = (diagnose(trace, replace(settings, range=name)) for trace in (before, after))
    return compare(first, second)


def compare(before: Diagnosis, after: Diagnosis) -> Comparison:
    gone, remaining, new = _match(_compared(before), _compared(after))
    fixed = tuple(found for found in gone if _could_show(after, before, found))
    before_ms, after_ms = before.window.measured_ms, after.window.measured_ms
    noise_ms = step_noise_ms(before.window.instance_ms, after.window.instance_ms)
    change, exceeds_noise, outcome = None, None, Outcome.INCONCLUSIVE
    if before_ms and after_ms:
        change = after_ms / before_ms - 1
        exceeds_noise = None if noise_ms is None else abs(after_ms - before_ms) > noise_ms
    judged = Verdict.INCONCLUSIVE not in (before.verdict, after.verdict)
    comparable = change is not None and judged and _alike(before, after)
    if after.verdict is Verdict.UNSAFE:
        outcome = Outcome.UNSAFE
    elif comparable and change is not None:
        same = change == 0 or exceeds_noise is False
        outcome = Outcome.UNCHANGED if same else Outcome.FASTER if change < 0 else Outcome.SLOWER
    return Comparison(
        before,
        after,
        outcome,
        comparable,
        change,
        noise_ms,
        exceeds_noise,
        _predicted_ms(before, fixed),
        fixed,
        tuple(new),
        tuple(remaining),
        tuple(found for found in gone if found not in fixed),
        tuple(_caveats(before, after)),
    )


def _alike(before: Diagnosis, after: Diagnosis) -> bool:
    return Extent.of(before).is_like(Extent.of(after))


def _compared(diagnosis: Diagnosis) -> list[Finding]:
    steady = {rule.name for rule in all_rules().values() if rule.steady_notes_in}
    return [found for found in diagnosis.findings if found.severity is not Severity.NOTE or found.rule in steady]


def _match(old: list[Finding], new: list[Finding]) -> tuple[list[Finding], list[Finding], list[Finding]]:
    """Returns the old findings with no match, the new ones with a match, and the new ones with none."""
    gone, fresh = list(old), list(new)
    for identity in (*_IDENTITIES, None):
        for found in list(gone):
            twin = next((other for other in fresh if _same(found, other, identity)), None)
            if twin is not None:
                gone.remove(found)
                fresh.remove(twin)
    return gone, [found for found in new if found not in fresh], fresh


def _same(old: Finding, new: Finding, identity: Callable[[Finding], Hashable | None] | None) -> bool:
    if old.rule != new.rule:
        return False
    if identity is None:  # without both lines' text, nothing tells two places apart after an edit
        return not (old.location.code and new.location.code)
    return bool(identity(old)) and identity(old) == identity(new)


def _could_show(after: Diagnosis, before: Diagnosis, finding: Finding) -> bool:
    if _now_ignored(after.trace, finding):
        return False
    holds_evidence = all_rules()[finding.rule].steady_notes_in
    if holds_evidence and not holds_evidence(after.trace):
        return False
    if finding.severity is Severity.ERROR and finding.participants and before.safety is not None:
        return after.safety is not None and after.safety.checked
    blind = Lack.API_CALLS in after.trace.info.lacks and Lack.API_CALLS not in before.trace.info.lacks
    return after.verdict is not Verdict.INCONCLUSIVE and after.window.measured_ms is not None and not blind


def _now_ignored(trace: Trace, finding: Finding) -> bool:
    lines = {without_comment(place.code) for place in (finding.location, *(p.location for p in finding.participants))}
    return any(
        silences(place, finding.rule) and without_comment(place.code) in lines for place in commented_places(trace)
    )


def step_noise_ms(*runs: Sequence[float]) -> float | None:
    """The widest interquartile range of these runs' step times. None with too few steps."""
    if any(len(times) < FEWEST_STEPS for times in runs):
        return None
    quartiles = [statistics.quantiles(times, n=4) for times in runs]
    return max(upper - lower for lower, _, upper in quartiles)


def _predicted_ms(before: Diagnosis, fixed: Sequence[Finding]) -> float | None:
    made = {found.fix_id for found in fixed if found.fix_id is not None}
    if not made or before.timeline is None:
        return None
    if made == {found.fix_id for found in before.findings} - {None}:
        return before.window.predicted_ms
    return before.timeline.replay(made).time_ms


def _caveats(before: Diagnosis, after: Diagnosis) -> list[str]:
    caveats = []
    for name, diagnosis in (("Before", before), ("After", after)):
        if diagnosis.verdict is Verdict.INCONCLUSIVE:
            caveats.append(f"{name}: {diagnosis.headline}")
        elif diagnosis.trace.info.race_pass:
            caveats.append(f"{name} is a race pass, whose times are not the program's.")
    caveats += ignore_caveats(after.trace, Settings())
    if before.devices and after.devices and (before.window.range != after.window.range or not _alike(before, after)):
        windows = f"{before.window.description} against {after.window.description}"
        how = "differ" if _alike(before, after) else "hold different numbers of kernels"
        caveats.append(f"The windows {how}: {windows}. Choose one with `--range` or `--whole`.")
    names = [set(side.trace.ops.filter(kind=OpKind.KERNEL)["name"].unique()) for side in (before, after)]
    if all(names) and not names[0] & names[1]:
        caveats.append("The traces have no kernel in common. Check that they are runs of the same program.")
    gpus = [", ".join(sorted({device.name for device in side.devices})) for side in (before, after)]
    if all(gpus) and gpus[0] != gpus[1]:
        caveats.append(f"The GPUs differ: {gpus[0]} against {gpus[1]}.")
    if before.trace.info.source != after.trace.info.source:
        sources = f"{before.trace.info.source} against {after.trace.info.source}"
        caveats.append(f"The sources differ, and each adds its own overhead: {sources}.")
    return caveats
