"""What the profiler added to a recording, as an edit that takes it out again.

The cost is measured where steps were also timed with tracing off, and estimated from the profiler's cost in a loop of
empty launches otherwise. It is spread over the host's dispatch: the submitting calls, and the short gaps between calls.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Floats, pick, where
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.trace.kinds import CallKind
from overlapcheck.trace.model import Trace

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
    submitting = model.calls_in_window((calls.op >= 0) & ~model.activity.calls_of(CallKind.GRAPH_LAUNCH))
    entries = model.nodes.entry[submitting]
    # What lasts longer than dispatch does is the program's own work, such as staging a copy.
    gap_ns = np.minimum(model.host.other_ns, model.host.dispatch_limit_ns) * (calls.instance >= 0)
    in_call_ns = np.minimum(model.work[entries], model.host.dispatch_limit_ns)
    dispatch_ns = gap_ns.sum() + in_call_ns.sum()
    graphs, in_graphs_ns = _without_node_timing(model)
    if slowed_share is None:
        cost_ns = _estimate_ns(model.trace, len(submitting), dispatch_ns)
    else:
        cost_ns = max(slowed_share * model.instances * model.recorded_steps.median_ns - in_graphs_ns, 0)
    share = min(cost_ns / max(dispatch_ns, 1), tuning.recorder.MOST_DISPATCH_SHARE)
    if share * dispatch_ns + in_graphs_ns < tuning.recorder.NEGLIGIBLE_STEP_SHARE * model.recorded_ns:
        return RecorderCost(None, slowed_share is not None)
    after_gap, shorter = where(gap_ns > 0), 1 - share * in_call_ns / np.maximum(model.work[entries], 1)
    edit = replace(
        graphs, scale=(*graphs.scale, (entries, shorter)), cut_host=((after_gap, share * gap_ns[after_gap]),)
    )
    return RecorderCost(edit, slowed_share is not None)


def _estimate_ns(trace: Trace, submissions: int, dispatch_ns: float) -> float:
    in_a_loop_ns = trace.info.call_overhead_ns
    in_proportion_ns = dispatch_ns * in_a_loop_ns / (in_a_loop_ns + tuning.recorder.BARE_LAUNCH_NS)
    has_python_stacks = trace.sites["file"].str.ends_with(".py").any()
    least_ratio = tuning.recorder.PYTHON_STACK_RATIO if has_python_stacks else 1
    warm_ns = in_a_loop_ns * submissions
    return float(np.clip(in_proportion_ns, least_ratio * warm_ns, tuning.recorder.COLDEST_CALL_RATIO * warm_ns))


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


def _without_node_timing(model: Model) -> tuple[Edit, float]:
    """A graph's launch prepares a record for each node before the first can start. Also returns the time in all."""
    calls, nodes = model.calls, model.nodes
    in_graph = model.ops_in_window(pick(model.activity.calls_of(CallKind.GRAPH_LAUNCH), model.ops.call, False))
    if not len(in_graph):
        return Edit(), 0
    launches, sizes = np.unique(model.ops.call[in_graph], return_counts=True)
    spare_ns = np.maximum(calls.end[launches] - calls.start[launches] - model.holds.typical_cost_ns, 0)
    added_ns = np.minimum(sizes * tuning.recorder.GRAPH_NODE_NS, spare_ns)
    entries = nodes.entry[launches]
    in_call_ns = np.minimum(added_ns, model.work[entries])
    after_call_ns = np.zeros(len(nodes))
    after_call_ns[entries] = added_ns - in_call_ns
    onwards = where(after_call_ns[model.edges.source] > 0)
    lag_ns = model.timed.lag[onwards]
    edit = Edit(
        scale=((entries, 1 - in_call_ns / np.maximum(model.work[entries], 1)),),
        shorten=((onwards, np.maximum(lag_ns - after_call_ns[model.edges.source[onwards]], np.minimum(lag_ns, 0))),),
    )
    return edit, float(added_ns.sum())
