"""What the profiler added to a recording, as an edit that takes it out again.

The cost is measured where steps were also timed after CUPTI had left, and otherwise estimated from the profiler's cost
in a loop of empty launches. It is spread over the host's dispatch: the submitting calls, and the short gaps.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, no_indices, pick, where
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.host.activity import HostCause
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.replay.laps import slowed_share
from overlapcheck.analyzers.replay.replay import Edit, replay
from overlapcheck.trace.kinds import CallKind


@dataclass(frozen=True, eq=False)
class RecorderCost:
    edit: Edit | None
    """None where the cost is too small to matter."""
    measured: bool
    dispatch_left_ns: float
    """What dispatch takes in a step, without the cost."""
    unexplained_share: float | None
    """Of a step: how much shorter those after the capture were, where that is too much to be the cost."""

    @property
    def doubt_share(self) -> float:
        return tuning.recorder.MEASUREMENT_DOUBT_SHARE if self.measured else tuning.recorder.ESTIMATE_DOUBT_SHARE


@dataclass(frozen=True, eq=False)
class _Dispatch:
    """What lasts longer than dispatch does is the program's own work, such as staging a copy."""

    submitting: CallIds
    in_call_ns: Floats
    """For each of those."""
    gap_ns: Floats
    """By call."""

    @staticmethod
    def of(model: Model) -> "_Dispatch":
        calls, limit_ns = model.calls, model.host.dispatch_limit_ns
        submitting = model.calls_in_window((calls.op >= 0) & ~model.activity.calls_of(CallKind.GRAPH_LAUNCH))
        in_call_ns = np.minimum(model.work[model.nodes.entry[submitting]], limit_ns)
        return _Dispatch(submitting, in_call_ns, np.minimum(model.host.other_ns, limit_ns) * (calls.instance >= 0))

    @property
    def total_ns(self) -> float:
        return float(self.gap_ns.sum() + self.in_call_ns.sum())

    def holds_ns(self, cost_ns: float) -> float:
        return min(cost_ns, tuning.recorder.MOST_DISPATCH_SHARE * self.total_ns)


@dataclass(frozen=True, eq=False)
class _LockWaits:
    """The window's waits for the interpreter's lock. A thread that needs the lock less waits less, in proportion."""

    calls: CallIds
    waits_ns: Floats
    """Before each of those."""
    own_ns: float
    """The rest of the host's time."""

    @staticmethod
    def of(model: Model, dispatch: _Dispatch) -> "_LockWaits":
        if not model.host.was_seen(HostCause.GIL):
            return _LockWaits(no_indices(), np.zeros(0), 0)
        waits_ns = model.host.time_ns(HostCause.GIL)
        calls = model.calls_in_window(waits_ns > 0)
        host_ns = model.host.gap_ns[model.calls.instance >= 0].sum() + dispatch.in_call_ns.sum()
        return _LockWaits(calls, waits_ns[calls], host_ns - waits_ns[calls].sum())

    def spared_ns(self, less_dispatch_ns: float) -> Floats:
        """For each of `calls`."""
        return self.waits_ns * less_dispatch_ns / max(self.own_ns, 1)

    def make_the_slow_steps(self, model: Model) -> bool:
        """A slower host then runs into more of those, so the recorder adds to them."""
        elapsed_ns = model.recorded_steps.elapsed_ns
        in_slow_steps_ns = self.waits_ns[~model.usual[model.calls.instance[self.calls]]].sum()
        beyond_usual_ns = (elapsed_ns - np.median(elapsed_ns))[~model.usual].sum()
        is_much = self.waits_ns.sum() >= tuning.recorder.CONTENDED_SHARE * model.recorded_ns
        return bool(is_much and 2 * in_slow_steps_ns >= beyond_usual_ns)


@dataclass(frozen=True, eq=False)
class _Split:
    """What made the traced steps slower."""

    in_dispatch_ns: float
    """The recorder."""
    pace: float = 1.0
    """The host's own speed, which was lower during the capture than after it: a factor for its time before `paced`."""
    paced: CallIds = field(default_factory=no_indices)


def recorder_cost(model: Model) -> RecorderCost | None:
    """None where the trace does not say what recorded it."""
    if model.trace.laps.is_empty() and not model.trace.info.call_overhead_ns:
        return None
    dispatch = _Dispatch.of(model)
    estimate_ns = _estimate_ns(model, dispatch)
    locks = _LockWaits.of(model, dispatch)
    contended = locks.make_the_slow_steps(model)
    slowed = slowed_share(model.trace.laps, model.recorded_steps.elapsed_ns, with_slow_steps=contended)
    counted = model.usual | contended
    measured = _measured(model, dispatch, locks, estimate_ns, slowed, counted) if slowed else None
    if measured is None and not model.trace.info.call_overhead_ns:
        return None
    split = measured or _Split(dispatch.holds_ns(estimate_ns))
    left_ns = (dispatch.total_ns - split.in_dispatch_ns) / model.instances
    edit = _removal(model, dispatch, locks, split)
    return RecorderCost(edit, measured is not None, left_ns, None if measured else slowed)


def _removal(model: Model, dispatch: _Dispatch, locks: _LockWaits, split: _Split) -> Edit | None:
    in_graphs, in_graphs_ns = _without_node_timing(model)
    is_negligible = split.in_dispatch_ns + in_graphs_ns < tuning.recorder.NEGLIGIBLE_STEP_SHARE * model.recorded_ns
    if is_negligible and split.pace == 1:
        return None

    share = split.in_dispatch_ns / max(dispatch.total_ns, 1)
    entries, after_gap = model.nodes.entry[dispatch.submitting], where(dispatch.gap_ns > 0)
    from_call_ns = dispatch.in_call_ns * (1 - (1 - share) * split.pace)
    spared_share = locks.spared_ns(split.in_dispatch_ns) / model.host.gap_ns[locks.calls]
    return replace(
        in_graphs,
        scale=(*in_graphs.scale, (entries, 1 - from_call_ns / np.maximum(model.work[entries], 1))),
        cut_host=((after_gap, share * dispatch.gap_ns[after_gap]),),
        scale_host=((split.paced, split.pace), (locks.calls, 1 - spared_share)),
    )


def _measured(
    model: Model, dispatch: _Dispatch, locks: _LockWaits, estimate_ns: float, slowed: float, counted: Bools
) -> _Split | None:
    """A step grows only by the part of the cost that the GPU waits for. Replay tells how large that part is."""
    added_ns = slowed * model.recorded_steps.elapsed_ns[counted].mean() * model.instances

    def split_of(cost_ns: float) -> _Split | None:
        return _explained(model, dispatch, locks, estimate_ns, cost_ns, counted)

    def replayed_ns(split: _Split | None) -> float:
        edit = split and _removal(model, dispatch, locks, split)
        schedule = replay(model, [edit] if edit else [])
        return float(model.steps(schedule.start, schedule.end).elapsed_ns[counted].mean()) * model.instances

    if (least := split_of(added_ns)) is None:
        return None
    recorded_ns = replayed_ns(None)
    exposed_share = (recorded_ns - replayed_ns(least)) / added_ns
    if not tuning.recorder.LEAST_EXPOSED_SHARE <= exposed_share < 1:
        return least
    if (most := split_of(added_ns / exposed_share)) is None:
        return least
    # Beyond what dispatch holds, the cost comes off other host time, which may be more exposed.
    reached_share = (recorded_ns - replayed_ns(most)) / added_ns
    if reached_share <= 1:
        return most
    return split_of(added_ns * float(np.interp(1, [exposed_share, reached_share], [1, 1 / exposed_share])))


def _explained(
    model: Model, dispatch: _Dispatch, locks: _LockWaits, estimate_ns: float, added_ns: float, counted: Bools
) -> _Split | None:
    """None where the recorder and the host's own speed cannot have added that much to the host's time."""
    paced = where(pick(counted, model.calls.instance, False))
    # Each nanosecond that the recorder adds to dispatch brings its share of waiting for the lock with it.
    growth = 1 + locks.spared_ns(1.0)[np.isin(locks.calls, paced)].sum() / counted.mean()
    plausible_ns = tuning.recorder.MEASURED_OVER_ESTIMATE_RATIO * estimate_ns if estimate_ns else added_ns
    in_dispatch_ns = dispatch.holds_ns(min(added_ns / growth, plausible_ns))
    recorders_ns = growth * in_dispatch_ns
    host_ns = model.host.gap_ns[paced].sum() / counted.mean() + dispatch.in_call_ns.sum() - recorders_ns
    slower_share = (added_ns - recorders_ns) / max(host_ns, 1)
    if slower_share > tuning.recorder.MOST_SLOWER_HOST_SHARE:
        return None
    return _Split(in_dispatch_ns, 1 - slower_share, paced) if slower_share > 0 else _Split(in_dispatch_ns)


def _estimate_ns(model: Model, dispatch: _Dispatch) -> float:
    in_a_loop_ns, submitting = model.trace.info.call_overhead_ns, dispatch.submitting
    in_proportion_ns = dispatch.total_ns * in_a_loop_ns / (in_a_loop_ns + tuning.recorder.BARE_LAUNCH_NS)
    least_ns = float(in_a_loop_ns)
    if model.trace.sites["file"].str.ends_with(".py").any():
        launches = submitting[model.activity.calls_of(CallKind.LAUNCH)[submitting]]
        in_launch_ns = float(np.median(model.work[model.nodes.entry[launches]])) if len(launches) else 0
        least_ns = max(tuning.recorder.PYTHON_STACK_RATIO * least_ns, tuning.recorder.LAUNCH_CALL_RATIO * in_launch_ns)
    most_ns = tuning.recorder.COLDEST_CALL_RATIO * in_a_loop_ns
    return float(min(max(in_proportion_ns, least_ns * len(submitting)), most_ns * len(submitting)))


def _without_node_timing(model: Model) -> tuple[Edit, float]:
    """A graph's launch prepares a record for each node before the first can start. Also returns the time in all."""
    calls, nodes = model.calls, model.nodes
    in_graph = model.ops_in_window(pick(model.activity.calls_of(CallKind.GRAPH_LAUNCH), model.ops.call, False))
    if not len(in_graph):
        return Edit(), 0
    launches, first_nodes, sizes = np.unique(model.ops.call[in_graph], return_index=True, return_counts=True)
    timed_whole = model.activity.op_column("placed", 0)[in_graph[first_nodes]] > 0
    node_ns = np.where(timed_whole, tuning.recorder.WHOLE_GRAPH_NODE_NS, tuning.recorder.GRAPH_NODE_NS)
    spare_ns = np.maximum(calls.end[launches] - calls.start[launches] - model.holds.typical_cost_ns, 0)
    added_ns = np.minimum(sizes * node_ns, spare_ns)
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
