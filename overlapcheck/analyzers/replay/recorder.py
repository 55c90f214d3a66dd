"""What the profiler added to a recording, as an edit that takes it out again.

The cost is measured where steps were also timed with tracing off, and estimated from the profiler's cost in a loop of
empty launches otherwise. It is spread over the host's dispatch: the submitting calls, and the short gaps between calls.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Floats, mask_of, pick, where
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.replay.replay import EdgeChanges, Edit
from overlapcheck.trace.kinds import CallKind, OpKind

_MEDIANS_ERROR = 1.86  # over n values, in their median deviation divided by the root of n, if they are normal


@dataclass(frozen=True, eq=False)
class RecorderCost:
    edit: Edit | None
    """None where the cost is too small to matter."""
    measured: bool

    @property
    def doubt_share(self) -> float:
        return tuning.recorder.MEASUREMENT_DOUBT_SHARE if self.measured else tuning.recorder.ESTIMATE_DOUBT_SHARE


def recorder_cost(model: Model) -> RecorderCost | None:
    """None where the trace does not say what recorded it."""
    calls, slowed_share = model.calls, _measured_share(model.trace.laps)
    if slowed_share is None and not model.trace.info.call_overhead_ns:
        return None
    submitting = model.calls_in_window(calls.op >= 0)
    gap_ns = np.minimum(model.host.other_ns, model.host.dispatch_limit_ns) * (calls.instance >= 0)
    entries = model.nodes.entry[submitting]
    # A call that lasts longer than dispatch does is busy with the program's own work, such as staging a copy.
    in_call_ns = np.minimum(model.work[entries], model.host.dispatch_limit_ns)
    dispatch_ns = gap_ns.sum() + in_call_ns.sum()
    nodes, timed_nodes = _without_node_timing(model)
    on_gpu_ns = timed_nodes * tuning.recorder.GRAPH_NODE_NS
    if slowed_share is None:
        cost_ns = _estimate_ns(model.trace.info.call_overhead_ns, len(submitting), dispatch_ns)
    else:
        cost_ns = max(slowed_share * model.instances * model.recorded_steps.median_ns - on_gpu_ns, 0)
    share = min(cost_ns / max(dispatch_ns, 1), tuning.recorder.MOST_DISPATCH_SHARE)
    if share * dispatch_ns + on_gpu_ns < tuning.recorder.NEGLIGIBLE_STEP_SHARE * model.recorded_ns:
        return RecorderCost(None, slowed_share is not None)
    after_gap, shorter = where(gap_ns > 0), 1 - share * in_call_ns / np.maximum(model.work[entries], 1)
    edit = Edit(scale=((entries, shorter),), cut_host=((after_gap, share * gap_ns[after_gap]),), shorten=nodes)
    return RecorderCost(edit, slowed_share is not None)


def _estimate_ns(call_overhead_ns: float, submissions: int, dispatch_ns: float) -> float:
    in_proportion_ns = dispatch_ns * call_overhead_ns / (call_overhead_ns + tuning.recorder.BARE_LAUNCH_NS)
    least_ns = call_overhead_ns * submissions
    return float(np.clip(in_proportion_ns, least_ns, tuning.recorder.COLDEST_CALL_RATIO * least_ns))


def _measured_share(laps: pl.DataFrame) -> float | None:
    """The share of a traced step that the untraced ones did without, if that stands clear of the noise."""
    traced, untraced = (
        laps.filter(traced=state).select(pl.col("end_ns") - pl.col("start_ns")).to_series().drop_nulls().to_numpy()
        for state in (True, False)
    )
    if min(len(traced), len(untraced)) < tuning.recorder.FEWEST_LAPS:
        return None
    step_ns = float(np.median(traced))
    added_ns = step_ns - float(np.median(untraced))
    error_ns = max(np.hypot(_error_ns(traced), _error_ns(untraced)), tuning.recorder.DRIFT_SHARE * step_ns)
    return added_ns / step_ns if added_ns > tuning.recorder.CLEAR_DIFFERENCE_ERRORS * error_ns else None


def _error_ns(times_ns: Floats) -> float:
    return float(_MEDIANS_ERROR * np.median(np.abs(times_ns - np.median(times_ns))) / np.sqrt(len(times_ns)))


def _without_node_timing(model: Model) -> tuple[EdgeChanges, int]:
    """Shortens the pause before each kernel of a graph. Also returns how many there are."""
    in_graph = pick(model.activity.calls_of(CallKind.GRAPH_LAUNCH), model.ops.call, False)
    kernels = model.ops_in_window(in_graph & model.activity.ops_of(OpKind.KERNEL))
    if not len(kernels):
        return (), 0
    edges = model.edges
    into = where(mask_of(model.nodes.of_op[kernels], len(model.nodes))[edges.target] & (model.timed.lag > 0))
    return ((into, np.maximum(model.timed.lag[into] - tuning.recorder.GRAPH_NODE_NS, 0)),), len(kernels)
