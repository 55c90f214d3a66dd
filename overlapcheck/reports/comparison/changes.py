"""The sentences and figures that every report of a comparison shares, as plain text."""

import math
from collections.abc import Callable, Iterator

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.comparison import Comparison, Outcome
from overlapcheck.analyzers.comparison.units import Basis, Extent, Unit
from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Verdict
from overlapcheck.analyzers.headline import Headline
from overlapcheck.reports import wording
from overlapcheck.reports.text import duration_ms, duration_pair, percent

_UNITS = {
    Unit.STEP: "Time of a step",
    Unit.WORK: "Time for the work of one step before",
    Unit.WORKING_PART: "Time of the working part",
    Unit.WINDOW: "Time",
}


def headline(comparison: Comparison) -> str:
    """An error comes before the times, in the second trace's own words."""
    if comparison.outcome is Outcome.CLEAR:
        label = "Unsafe → clear" if comparison.before.verdict is Verdict.UNSAFE else "Clear"
        return Headline(label, ": ", "the second trace shows no race. A race pass has no times to compare.")
    if comparison.outcome is Outcome.UNSAFE:
        return Headline.of(comparison.outcome, comparison.after.headline).followed_by(_times(comparison))
    return _times(comparison)


def tone(comparison: Comparison) -> Verdict | Outcome:
    """Whose colour the outcome has."""
    return Verdict.HEALTHY if comparison.outcome is Outcome.CLEAR else comparison.outcome


def _times(comparison: Comparison) -> str:
    if comparison.basis is None:
        return "The times cannot be compared, because a trace has none."
    before_ms, after_ms = comparison.basis.before_ms, comparison.basis.after_ms
    change = f"{after_ms / before_ms - 1:+.1%}".replace("-", "−")
    if after_ms < 0.9 * before_ms:
        change += f", {wording.speedup(before_ms, after_ms)}"
    times = f"{duration_pair(before_ms, ' → ', after_ms)} ({change})"
    if not comparison.comparable:
        return f"{times} as recorded, but the caveats leave that in doubt."
    if comparison.noise_ms is None:
        return f"{times}. The noise is unknown: that takes {tuning.comparison.FEWEST_STEPS} steps in each trace."
    relation = "beyond" if comparison.exceeds_noise else "within"
    return f"{times}, {relation} the step-to-step noise of {duration_ms(comparison.noise_ms)}."


def unit(comparison: Comparison) -> str:
    return _UNITS[comparison.basis.unit if comparison.basis else Unit.WINDOW]


def remarks(comparison: Comparison) -> list[tuple[str, str]]:
    """What was compared, and what changed outside it, each with a label."""
    if comparison.basis is None:
        return []
    rows = [("Compared:", what_is_compared(comparison, comparison.basis)), *_other_kinds(comparison)]
    return rows + list(_moved_to_start_up(comparison, comparison.basis))


def what_is_compared(comparison: Comparison, basis: Basis) -> str:
    windows = comparison.before.window, comparison.after.window
    if basis.unit is Unit.WINDOW:
        return f"All of each window ({windows[0].description})."
    if basis.unit is Unit.WORKING_PART:
        return "The working part of each run, without start-up, because no step is the same in both."
    with_others = " and its share of the other kinds of step" if any(side.other_kinds for side in windows) else ""
    if basis.unit is Unit.STEP:
        return f"The mean step, with the time between steps{with_others}."
    steps = basis.after_instances
    cut = f"is now {steps:.3g} steps" if steps > 1 else f"is now 1/{1 / steps:.3g} of a step"
    return f"The same work: one step of the first run{with_others}, which {cut}."


def _other_kinds(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """Where the steps are of several kinds, the time of each."""
    before, after = (Extent.of(side).kinds for side in (comparison.before, comparison.after))
    if len(before) > 1 or len(after) > 1:
        for name in {**before, **after}:
            yield "Steps:", f"{name}: {_steps(*before.get(name, (0, 0)))} → {_steps(*after.get(name, (0, 0)))}"


def _steps(count: int, total_ms: float) -> str:
    return f"{count:,} × {duration_ms(total_ms / count)}" if count else "none"


def _moved_to_start_up(comparison: Comparison, basis: Basis) -> Iterator[tuple[str, str]]:
    if comparison.added_startup_ms is None:
        return
    gain_ms, added_ms = basis.before_ms - basis.after_ms, comparison.added_startup_ms
    before_ms, after_ms = _startup_ms(comparison.before) or 0, _startup_ms(comparison.after) or 0
    repaid = f" The gain repays that after {counted(math.ceil(added_ms / gain_ms), 'step')}."
    if basis.unit in (Unit.WORKING_PART, Unit.WINDOW):
        repaid = " That is more than the gain." if added_ms > gain_ms else ""
    yield "Start-up:", f"{duration_ms(before_ms)} → {duration_ms(after_ms)}.{repaid}"


def _startup_ms(diagnosis: Diagnosis) -> float | None:
    return diagnosis.window.margins.startup_ms if diagnosis.window.margins else None


def context(comparison: Comparison) -> list[str]:
    sides = (comparison.before, comparison.after)
    gpus = dict.fromkeys(device.name for side in sides for device in side.devices)
    return [*gpus, " → ".join(dict.fromkeys(side.window.description for side in sides))]


def gains(comparison: Comparison) -> str | None:
    """The predicted gain beside the real one."""
    basis, gain_ms = comparison.basis, comparison.predicted_gain_ms
    if gain_ms is None or basis is None or not comparison.comparable:
        return None
    real_ms, predicted_ms = basis.before_ms - basis.after_ms, basis.before_ms - gain_ms
    both = (
        f"Predicted gain {duration_ms(gain_ms)}, real {'gain' if real_ms >= 0 else 'loss'} {duration_ms(abs(real_ms))}"
    )
    if any(found.fix_id is not None for found in comparison.new):
        return f"{both}. The prediction did not include the new findings."
    miss = abs(predicted_ms / basis.after_ms - 1)
    return f"{both}: the predicted time of {duration_ms(predicted_ms)} was off by {miss:.1%}."


def time_bars(comparison: Comparison) -> list[tuple[str, float, str, str]]:
    basis = comparison.basis
    assert basis is not None
    bars = [
        ("Before", basis.before_ms, "measured", comparison.before.window.description),
        ("After", basis.after_ms, "measured", comparison.after.window.description),
    ]
    if comparison.predicted_gain_ms is not None:
        bars.append(("Predicted", basis.before_ms - comparison.predicted_gain_ms, "predicted", gains(comparison) or ""))
    return bars


def figures(comparison: Comparison) -> list[tuple[str, str, str]]:
    """Name, value before and value after."""
    before, after, basis = comparison.before, comparison.after, comparison.basis
    rows = [("Verdict", _verdict(before), _verdict(after))]
    if basis is None:
        return rows
    measures: dict[str, Callable[[Diagnosis, float], str]] = {
        "Copy time hidden": lambda side, _: _share(side, "overlap_ns", "copy_busy_ns"),
        "GPU idle": lambda side, _: _share(side, "idle_ns", "window_ns"),
        "Host time submitting": lambda side, instances: duration_ms((side.window.submission_ms or 0) * instances),
        "Start-up": lambda side, _: duration_ms(_startup_ms(side)),
    }
    rows.append(("Time", duration_ms(basis.before_ms), duration_ms(basis.after_ms)))
    return rows + [
        (name, measure(before, basis.before_instances), measure(after, basis.after_instances))
        for name, measure in measures.items()
    ]


def _verdict(diagnosis: Diagnosis) -> str:
    return "clear" if diagnosis.trace.info.race_pass and diagnosis.verdict is Verdict.HEALTHY else diagnosis.verdict


def groups(comparison: Comparison) -> list[tuple[str, tuple[Finding, ...], Diagnosis]]:
    """Each group of findings that has any, with the diagnosis that they belong to."""
    every = [
        ("New", comparison.new, comparison.after),
        ("Fixed", comparison.fixed, comparison.before),
        ("Remaining", comparison.remaining, comparison.after),
        ("Not checked again", comparison.unchecked, comparison.before),
    ]
    return [group for group in every if group[1]]


def _share(diagnosis: Diagnosis, part: str, whole: str) -> str:
    part_ns, whole_ns = (sum(getattr(device, name) for device in diagnosis.devices) for name in (part, whole))
    return percent(part_ns, whole_ns) if whole_ns else "–"
