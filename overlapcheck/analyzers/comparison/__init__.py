"""Compares two diagnoses of one program: the change in time for the same work, and which findings came and went."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.comparison.findings import sort_findings
from overlapcheck.analyzers.comparison.units import Basis, Extent, Unit, kind_name, match_units
from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Verdict
from overlapcheck.analyzers.proposals.ignores import ignore_caveats
from overlapcheck.analyzers.settings import Settings
from overlapcheck.trace.kinds import CallKind, OpKind
from overlapcheck.trace.model import Trace

_SHOWN_DIGITS = 3  # "+0.0%" is no change
_SETTING_UP = [CallKind.MODULE_LOAD, CallKind.HOST_ALLOC, CallKind.ALLOC, CallKind.CAPTURED]


class Outcome(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    UNCHANGED = "unchanged"
    UNSAFE = "unsafe"
    CLEAR = "clear"
    """The second trace is a race pass, which has no times, and it found no race."""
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
    """The basis's time after over its time before, minus one. None where either has no time."""
    noise_ms: float | None
    exceeds_noise: bool | None
    predicted_ms: float | None
    """The median step that the first trace predicted for the fixes of the findings that went away."""
    fixed: tuple[Finding, ...]
    new: tuple[Finding, ...]
    remaining: tuple[Finding, ...]
    unchecked: tuple[Finding, ...]
    """Findings of the first trace that the second could not have shown."""
    caveats: tuple[str, ...]
    basis: Basis | None = None
    predicted_gain_ms: float | None = None
    """What that prediction takes off the basis's time."""
    added_startup_ms: float | None = None
    """Set where the second run is faster, and starts more slowly by more than runs differ."""


def compare_traces(before: Trace, after: Trace, settings: Settings) -> Comparison:
    """Judges both on the same range and kind of step where both have it, even if each alone would choose another."""
    first, second = diagnose(before, settings), diagnose(after, settings)
    name, second = first.window.range, on_kind(second, first.window.name, settings)
    if name is not None and name != second.window.range and (after.ranges["name"].cast(pl.String) == name).any():
        settings = replace(settings, range=name)
        first, second = (diagnose(trace, settings) for trace in (before, after))
    return compare(first, second)


def on_kind(diagnosis: Diagnosis, name: str, settings: Settings) -> Diagnosis:
    """The diagnosis of the steps of this name, where another kind has come to take more of the time."""
    same = [kind for kind in diagnosis.window.other_kinds if kind_name(kind.name) == kind_name(name)]
    if not same or kind_name(diagnosis.window.name) == kind_name(name):
        return diagnosis
    return diagnose(diagnosis.trace, replace(settings, kind=same[0].kind))


def compare(before: Diagnosis, after: Diagnosis) -> Comparison:
    basis = match_units(Extent.of(before), Extent.of(after))
    change = basis.after_ms / basis.before_ms - 1 if basis else None
    noise_ms = _noise_ms(before, after, basis) if basis else None
    exceeds_noise = abs(basis.after_ms - basis.before_ms) > noise_ms if basis and noise_ms is not None else None
    judged = Verdict.INCONCLUSIVE not in (before.verdict, after.verdict)
    comparable = basis is not None and basis.doubt is None and judged
    findings = sort_findings(before, after, basis, noise_ms or 0)
    predicted_ms, gain_ms = _prediction(before, findings.fixed)
    if basis and basis.unit is Unit.WORKING_PART:
        gain_ms = None  # no step is the same in both, so the program was rewritten beyond what was predicted
    outcome = _outcome(after, change if comparable else None, exceeds_noise)
    return Comparison(
        before,
        after,
        outcome,
        comparable,
        change,
        noise_ms,
        exceeds_noise,
        predicted_ms,
        findings.fixed,
        findings.new,
        findings.remaining,
        findings.unchecked,
        (*_doubts(before, after), *_on_windows(before, after, basis), *_on_set_ups(before, after)),
        basis,
        gain_ms * basis.before_instances if basis and gain_ms is not None else None,
        _added_startup_ms(before, after) if outcome is Outcome.FASTER else None,
    )


def step_noise_ms(*runs: Sequence[float]) -> float | None:
    """The widest noise of these runs' step times. None with too few steps."""
    if any(len(times) < tuning.comparison.FEWEST_STEPS for times in runs):
        return None
    return max(map(_noise_of_run_ms, runs))


def _noise_of_run_ms(times: Sequence[float]) -> float:
    """The interquartile range, unless slow steps make that up: their time is no noise, and only their number varies."""
    lower, _, upper = statistics.quantiles(times, n=4)
    usual = [time for time in times if time <= tuning.window.SLOW_STEP_RATIO * lower]
    slow_count = len(times) - len(usual)
    if not slow_count or len(usual) < tuning.comparison.FEWEST_STEPS:
        return upper - lower
    usual_lower, usual_ms, usual_upper = statistics.quantiles(usual, n=4)
    by_chance_ms = math.sqrt(slow_count) * (max(times) - usual_ms) / len(times)
    return min(upper - lower, usual_upper - usual_lower + by_chance_ms)


def _noise_ms(before: Diagnosis, after: Diagnosis, basis: Basis) -> float | None:
    runs = (
        [time_ms * basis.noise_scale(instances) for time_ms in side.window.elapsed_ms or side.window.instance_ms]
        for side, instances in ((before, basis.before_instances), (after, basis.after_instances))
    )
    return step_noise_ms(*runs)


def _outcome(after: Diagnosis, change: float | None, exceeds_noise: bool | None) -> Outcome:
    if after.verdict is Verdict.UNSAFE:
        return Outcome.UNSAFE
    if after.trace.info.race_pass and after.safety is not None and after.safety.checked:
        return Outcome.CLEAR
    if change is None:
        return Outcome.INCONCLUSIVE
    if round(change, _SHOWN_DIGITS) == 0 or exceeds_noise is False:
        return Outcome.UNCHANGED
    return Outcome.FASTER if change < 0 else Outcome.SLOWER


def _prediction(before: Diagnosis, fixed: Sequence[Finding]) -> tuple[float | None, float | None]:
    """The median step with only the fixes that were made, and what they take off the mean step."""
    window = before.window
    made = {found.fix_id for found in fixed if found.fix_id is not None and found in before.findings}
    if not made or before.timeline is None:
        return None, None
    median_ms, mean_ms = window.predicted_ms, window.predicted_mean_ms
    if made != {found.fix_id for found in before.findings} - {None}:
        prediction = before.timeline.replay(made)
        median_ms, mean_ms = prediction.time_ms, prediction.mean_ms
    return median_ms, window.mean_ms - mean_ms if window.mean_ms and mean_ms else None


def _added_startup_ms(before: Diagnosis, after: Diagnosis) -> float | None:
    """Compiling, pinning and a graph's capture are paid for once. A trace of the middle of a run shows none of them."""
    first, second = before.window.margins, after.window.margins
    if first is None or second is None:
        return None
    early = after.trace.calls.filter(pl.col("start_ns") < after.window.spans_ns[0][0])
    added_ms = second.startup_ms - first.startup_ms
    is_notable = added_ms > tuning.comparison.MOVED_COST_SHARE * first.startup_ms
    return added_ms if is_notable and early["kind"].is_in(_SETTING_UP).any() else None


def _doubts(before: Diagnosis, after: Diagnosis) -> Iterator[str]:
    only_races = before.trace.info.race_pass and after.trace.info.race_pass
    for name, diagnosis in (("Before", before), ("After", after)):
        info = diagnosis.trace.info
        if diagnosis.verdict is Verdict.INCONCLUSIVE:
            yield f"{name}: {diagnosis.headline}"
        elif info.incomplete:
            yield f"{name} is incomplete: {info.incomplete.rstrip('.')}."
        elif info.race_pass and not only_races:
            yield f"{name} is a race pass, whose times are not the program's."
    yield from ignore_caveats(after.trace, Settings())


def _on_windows(before: Diagnosis, after: Diagnosis, basis: Basis | None) -> Iterator[str]:
    if basis is None:
        return
    if basis.doubt:
        yield f"{basis.doubt} Record both with the same `--step-at`, or choose a window with `--range` or `--whole`."
    elif basis.unit is Unit.STEP and before.window.range != after.window.range:
        windows = f"{before.window.description} against {after.window.description}"
        yield f"The windows differ: {windows}. Choose one with `--range` or `--whole`."
    if basis.work_ratio:
        yield f"A step now holds {basis.work_ratio:.3g} times the GPU work. Allow for that if the batch has changed."


def _on_set_ups(before: Diagnosis, after: Diagnosis) -> Iterator[str]:
    names = [set(side.trace.ops.filter(kind=OpKind.KERNEL)["name"].unique()) for side in (before, after)]
    if all(names) and not names[0] & names[1]:
        yield "The traces have no kernel in common. Check that they are runs of the same program."
    gpus = [", ".join(sorted({device.name for device in side.devices})) for side in (before, after)]
    if all(gpus) and gpus[0] != gpus[1]:
        yield f"The GPUs differ: {gpus[0]} against {gpus[1]}."
    if before.trace.info.source != after.trace.info.source:
        sources = f"{before.trace.info.source} against {after.trace.info.source}"
        yield f"The sources differ, and each adds its own overhead: {sources}."
