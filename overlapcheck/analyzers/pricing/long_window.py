"""Lets a stretch of a long window be modelled and priced for all of it.

Every step's time is still read from the trace, and every operation is still listed.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Floats, Ints, mask_of, pick, where
from overlapcheck.analyzers.diagnosis import DeviceSummary, Diagnosis, Lane, PlanStep, Prediction, Timeline, Window
from overlapcheck.analyzers.model.engines import LANES
from overlapcheck.analyzers.model.model import Model, build_model
from overlapcheck.analyzers.pricing.timeline import spans_ns
from overlapcheck.analyzers.replay.usage import COPIES
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.activity import KERNELS, gather_activity
from overlapcheck.analyzers.window.owners import Owners
from overlapcheck.analyzers.window.selection import Selection
from overlapcheck.analyzers.window.stretches import is_long, representative_stretches
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace

_FEWEST_STEPS = 4  # a stretch has two steps or more, and is at most half of the window


@dataclass(frozen=True, eq=False)
class LongWindow:
    stretch: Selection
    """The steps to model."""
    priced: range
    """Their places among all steps."""
    _instance_of_op: Ints
    _all: Model
    """Of the trace's outline, which is good for the steps' times and nothing else."""
    _median_ratio: float
    _mean_ratio: float
    """All steps against the stretch."""

    def widen_window(self, window: Window) -> Window:
        """The recorded times become those of all steps. The others keep their proportion to them."""
        steps = self._all.recorded_steps
        assert window.typical is not None
        return replace(
            window,
            description=self._all.activity.selection.description,
            instance_ms=_in_ms(steps.time_ns),
            elapsed_ms=_in_ms(steps.elapsed_ns),
            spans_ns=spans_ns(self._all, steps),
            typical=self.priced.start + window.typical,
            measured_ms=steps.median_ns / 1e6,
            mean_ms=steps.mean_ns / 1e6,
            replayed_ms=_scaled(window.replayed_ms, self._median_ratio),
            predicted_ms=_scaled(window.predicted_ms, self._median_ratio),
            predicted_range_ms=_scaled_range(window.predicted_range_ms, self._median_ratio),
            predicted_mean_ms=_scaled(window.predicted_mean_ms, self._mean_ratio),
            predicted_mean_range_ms=_scaled_range(window.predicted_mean_range_ms, self._mean_ratio),
            unrecorded_ms=_scaled(window.unrecorded_ms, self._mean_ratio),
            predicted_unrecorded_ms=_scaled(window.predicted_unrecorded_ms, self._mean_ratio),
            predicted_unrecorded_range_ms=_scaled_range(window.predicted_unrecorded_range_ms, self._mean_ratio),
            predicted_without_slow_steps_ms=_scaled(window.predicted_without_slow_steps_ms, self._mean_ratio),
            priced=(self.priced.start, self.priced.stop),
        )

    def widen(self, diagnosis: Diagnosis) -> Diagnosis:
        """Does the same for what lies outside the window's own figures."""
        assert diagnosis.timeline is not None
        first, last, count = self.priced.start + 1, self.priced.stop, self._all.instances
        caveat = (
            f"Steps {first:,} to {last:,} were priced for all {count:,}, and are like them to within "
            f"{tuning.window.STRETCH_ERROR_SHARE:.0%} of a step. Only they have causes in the timeline; `--all-steps` "
            "prices every step."
        )
        floor, least_ratio = diagnosis.floor, min(self._mean_ratio, self._median_ratio)
        return replace(
            diagnosis,
            floor=floor and replace(floor, time_ms=floor.time_ms * least_ratio),
            critical_path_ms={part: ms * self._mean_ratio for part, ms in diagnosis.critical_path_ms.items()},
            devices=tuple(self._device(diagnosis.trace, device) for device in diagnosis.devices),
            plan=tuple(map(self._plan_step, diagnosis.plan)),
            timeline=self._timeline(diagnosis.trace, diagnosis.timeline),
            caveats=(caveat, *diagnosis.caveats),
        )

    def _plan_step(self, step: PlanStep) -> PlanStep:
        means_ms = (_scaled(ms, self._mean_ratio) for ms in (step.predicted_mean_ms, step.predicted_unrecorded_ms))
        return PlanStep(step.fix_ids, step.predicted_ms * self._median_ratio, *means_ms)

    def _device(self, trace: Trace, device: DeviceSummary) -> DeviceSummary:
        def grown(time_ns: int) -> int:
            return round(time_ns * self._mean_ratio * self._all.instances / len(self.priced))

        def count(kinds: tuple[OpKind, ...]) -> int:
            mine = trace.ops["kind"].is_in(kinds) & (trace.ops["device"].fill_null(0) == device.device)
            return int(np.count_nonzero(mine.to_numpy() & (self._instance_of_op >= 0)))

        engines = []
        for engine in device.engines:
            idle_ns = {cause: grown(time_ns) for cause, time_ns in engine.idle_ns.items()}
            engines.append(replace(engine, busy_ns=grown(device.window_ns) - sum(idle_ns.values()), idle_ns=idle_ns))
        return replace(
            device,
            kernels=count(KERNELS),
            copies=count(COPIES),
            kernel_busy_ns=grown(device.kernel_busy_ns),
            copy_busy_ns=grown(device.copy_busy_ns),
            overlap_ns=grown(device.overlap_ns),
            window_ns=grown(device.window_ns),
            idle_ns=grown(device.idle_ns),
            communication_ns=grown(device.communication_ns),
            exposed_communication_ns=grown(device.exposed_communication_ns),
            engines=tuple(engines),
        )

    def _timeline(self, trace: Trace, timeline: Timeline) -> Timeline:
        first, median_ratio, mean_ratio = self.priced.start, self._median_ratio, self._mean_ratio
        own = timeline.ops["instance"].to_numpy()
        instance = np.where(own >= 0, own + first, pick(self._instance_of_op, timeline.ops["op"].to_numpy()))
        rest = where((self._instance_of_op >= 0) & ~mask_of(timeline.ops["op"].to_numpy(), len(trace.ops)))
        lanes = pl.Series([LANES[kind].value for kind in OpKind], dtype=pl.Enum(Lane))
        lane = lanes.gather(trace.ops["kind"].to_physical().gather(rest))
        unpriced = pl.DataFrame({"op": rest, "lane": lane, "instance": self._instance_of_op[rest]})
        ops = pl.concat([timeline.ops.with_columns(instance=instance), unpriced], how="diagonal", rechunk=False)

        def replay(fix_ids: Collection[int]) -> Prediction:
            found = timeline.replay(fix_ids)
            mean_ms, unrecorded_ms = (_scaled(ms, mean_ratio) for ms in (found.mean_ms, found.unrecorded_ms))
            return replace(found, time_ms=found.time_ms * median_ratio, mean_ms=mean_ms, unrecorded_ms=unrecorded_ms)

        return replace(timeline, ops=ops, replay=replay)


def find_long_window(trace: Trace, selection: Selection, settings: Settings) -> LongWindow | None:
    """None where the window is short, or no stretch is like the whole of it."""
    if settings.all_steps or not is_long(len(trace.ops)) or len(selection) < _FEWEST_STEPS or trace.calls.is_empty():
        return None
    owners = Owners.of(trace, selection)
    if not is_long(int(np.count_nonzero(owners.of_op >= 0))):
        return None
    outline = owners.outline()
    whole = build_model(gather_activity(outline, selection), settings)
    steps = whole.recorded_steps
    for priced in representative_stretches(owners, steps.elapsed_ns):
        stretch = selection.only(mask_of(np.arange(priced.start, priced.stop), len(selection)))
        # Cut out of the window, its first step has lost the time before it.
        alone = build_model(gather_activity(outline, stretch), settings).recorded_steps
        if abs(alone.mean_ns - steps.mean_ns) <= tuning.window.STRETCH_ERROR_SHARE * steps.mean_ns:
            ratios = steps.median_ns / max(alone.median_ns, 1), steps.mean_ns / max(alone.mean_ns, 1)
            return LongWindow(stretch, priced, owners.of_op, whole, *ratios)
    return None


def _in_ms(times_ns: Floats) -> tuple[float, ...]:
    return tuple((times_ns / 1e6).tolist())


def _scaled(time_ms: float | None, ratio: float) -> float | None:
    return None if time_ms is None else time_ms * ratio


def _scaled_range(range_ms: tuple[float, float] | None, ratio: float) -> tuple[float, float] | None:
    return None if range_ms is None else (range_ms[0] * ratio, range_ms[1] * ratio)
