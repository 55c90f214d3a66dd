"""The times that the user's own clock will show, with no profiler: before the fixes and after them."""

from collections.abc import Iterator
from dataclasses import replace

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.diagnosis import Window
from overlapcheck.analyzers.pricing.outcome import Outcome
from overlapcheck.analyzers.pricing.pricing import Pricer
from overlapcheck.analyzers.replay.recorder import RecorderCost


def with_unrecorded_times(window: Window, pricer: Pricer, outcome: Outcome) -> Window:
    cost, recorded_ms = pricer.cost, outcome.predicted_mean_ms
    if cost is None or recorded_ms is None:
        return window
    predicted_ms = pricer.time_ns(outcome.warnings) / 1e6
    best_ms, worst_ms = outcome.predicted_mean_range_ms or (recorded_ms, recorded_ms)
    doubt_ms = _variation_share(outcome) * predicted_ms + cost.doubt_share * abs(recorded_ms - predicted_ms)
    floor_ms = min(outcome.floor.time_ms if outcome.floor else 0, predicted_ms)
    least_ms = max(predicted_ms - (recorded_ms - best_ms) - doubt_ms, floor_ms)
    return replace(
        window,
        unrecorded_ms=pricer.unedited_ns / 1e6,
        predicted_unrecorded_ms=predicted_ms,
        predicted_unrecorded_range_ms=(least_ms, predicted_ms + (worst_ms - recorded_ms) + doubt_ms),
        recording_cost_measured=cost.measured,
    )


def _variation_share(outcome: Outcome) -> float:
    """How much runs of the fixed program will differ. A host's speed varies most, and a GPU's least."""
    shares, path_ns = tuning.recorder, outcome.path.mean_ns
    own = {"host": shares.HOST_VARIATION_SHARE, "h2d": shares.LINK_VARIATION_SHARE, "d2h": shares.LINK_VARIATION_SHARE}
    varying_ns = sum(time_ns * own.get(resource, shares.GPU_VARIATION_SHARE) for resource, time_ns in path_ns.items())
    return varying_ns / max(sum(path_ns.values()), 1)


def recording_caveats(window: Window, cost: RecorderCost | None) -> Iterator[str]:
    if cost and cost.unexplained_share:
        yield (
            f"Steps after the capture were {cost.unexplained_share:.0%} shorter, which is more than recording costs. "
            "Unless they did less work, the gains here are overstated. Record again, later or for more steps."
        )
    if window.unrecorded_ms is None or window.mean_ms is None:
        return
    added_ms = window.mean_ms - window.unrecorded_ms
    if added_ms < tuning.pricing.RECORDING_COST_SHARE * window.mean_ms:
        return
    added = f"{duration(added_ms * 1e6)} ({added_ms / window.unrecorded_ms:.0%})"
    rest = "Headlines and savings leave that out; timelines show the recording."
    if window.recording_cost_measured:
        yield f"Recorded steps took {added} longer than those after the capture, with tracing off. {rest}"
    else:
        doubt = "If it was more, fewer launches win less."
        yield f"Profiling added an estimated {added}. {rest} {doubt} `overlapcheck run --steps N` can measure it."
