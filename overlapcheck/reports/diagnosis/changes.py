"""The sentences and figures that every report of a comparison shares, as plain text."""

from collections.abc import Callable

from overlapcheck.analyzers.comparison import FEWEST_STEPS, Comparison, Outcome
from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Headline
from overlapcheck.reports import wording
from overlapcheck.reports.text import duration_ms, duration_pair, percent


def headline(comparison: Comparison) -> str:
    """An error comes before the times, in the second trace's own words."""
    if comparison.outcome is Outcome.UNSAFE:
        return Headline.of(comparison.outcome, comparison.after.headline).followed_by(_times(comparison))
    return _times(comparison)


def _times(comparison: Comparison) -> str:
    before_ms, after_ms = comparison.before.window.measured_ms, comparison.after.window.measured_ms
    if before_ms is None or after_ms is None or comparison.change is None:
        return "The times cannot be compared, because a trace has none."
    change = f"{comparison.change:+.1%}".replace("-", "−")
    if comparison.change < -0.1:
        change += f", {wording.speedup(before_ms, after_ms)}"
    times = f"{duration_pair(before_ms, ' → ', after_ms)} ({change})"
    if not comparison.comparable:
        return f"{times} as recorded, but the caveats leave that in doubt."
    if comparison.noise_ms is None:
        return f"{times}. The noise is unknown: that takes {FEWEST_STEPS} steps in each trace."
    relation = "beyond" if comparison.exceeds_noise else "within"
    return f"{times}, {relation} the step-to-step noise of {duration_ms(comparison.noise_ms)}."


def context(comparison: Comparison) -> list[str]:
    sides = (comparison.before, comparison.after)
    gpus = dict.fromkeys(device.name for side in sides for device in side.devices)
    return [*gpus, " → ".join(dict.fromkeys(side.window.description for side in sides))]


def gains(comparison: Comparison) -> str | None:
    """The predicted gain beside the real one."""
    before_ms, after_ms = comparison.before.window.measured_ms, comparison.after.window.measured_ms
    if comparison.predicted_ms is None or not comparison.comparable or not before_ms or not after_ms:
        return None
    real = f"{'gain' if after_ms <= before_ms else 'loss'} {duration_ms(abs(before_ms - after_ms))}"
    both = f"Predicted gain {duration_ms(before_ms - comparison.predicted_ms)}, real {real}"
    if any(found.fix_id is not None for found in comparison.new):
        return f"{both}. The prediction did not include the new findings."
    miss = abs(comparison.predicted_ms / after_ms - 1)
    return f"{both}: the predicted time of {duration_ms(comparison.predicted_ms)} was off by {miss:.1%}."


def time_bars(comparison: Comparison) -> list[tuple[str, float, str, str]]:
    before, after = wording.time_bars(comparison.before)[0], wording.time_bars(comparison.after)[0]
    bars = [("Before", *before[1:]), ("After", *after[1:])]
    if comparison.predicted_ms is not None:
        bars.append(("Predicted", comparison.predicted_ms, "predicted", gains(comparison) or ""))
    return bars


def figures(comparison: Comparison) -> list[tuple[str, str, str]]:
    """Name, value before and value after."""
    measures: dict[str, Callable[[Diagnosis], str]] = {"Verdict": lambda side: str(side.verdict)}
    if comparison.change is not None:
        measures |= {
            "Time": lambda side: duration_ms(side.window.measured_ms),
            "Copy time hidden": lambda side: _share(side, "overlap_ns", "copy_busy_ns"),
            "GPU idle": lambda side: _share(side, "idle_ns", "window_ns"),
            "Host time submitting": lambda side: duration_ms(side.window.submission_ms),
        }
    return [(name, measure(comparison.before), measure(comparison.after)) for name, measure in measures.items()]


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
