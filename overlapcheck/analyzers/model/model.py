"""The one model that explains, predicts and checks: guaranteed order, recorded timing and data flow in one graph."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import (
    Bools,
    Floats,
    Ints,
    is_any,
    largest_by,
    mask_of,
    pick,
    where,
)
from overlapcheck.analyzers.base.ids import CallIds, EdgeIds, NodeIds, OpIds
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.host.activity import HostActivity
from overlapcheck.analyzers.model.dataflow import DataFlow, trace_data_flow
from overlapcheck.analyzers.model.engines import Engines, assign_engines
from overlapcheck.analyzers.model.holds import Holds, find_holds
from overlapcheck.analyzers.model.host_returns import time_returns
from overlapcheck.analyzers.model.host_threads import time_threads
from overlapcheck.analyzers.model.host_waits import HostWaits, classify_waits
from overlapcheck.analyzers.model.ordering import Edge, Edges, Nodes, Ordering, build_ordering
from overlapcheck.analyzers.model.recorded import Recorded, TimedEdges, recorded_times
from overlapcheck.analyzers.model.siblings import Siblings, find_siblings
from overlapcheck.analyzers.model.starts import Starts, time_starts
from overlapcheck.analyzers.model.steps import StepClock, Steps
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.activity import KERNELS, TRANSFERS, Activity, Boundary, Calls, Ops
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace


@dataclass(frozen=True, eq=False)
class Model:
    activity: Activity
    ordering: Ordering
    holds: Holds
    siblings: Siblings
    engines: Engines
    starts: Starts
    flow: DataFlow
    recorded: Recorded
    timed: TimedEdges
    """What the replay follows: the guaranteed edges, those inferred from timing, and the data flow."""
    work: Floats
    """By node: its own time, with no waiting and no sharing."""

    @property
    def trace(self) -> Trace:
        return self.activity.trace

    @property
    def calls(self) -> Calls:
        return self.activity.calls

    @property
    def ops(self) -> Ops:
        return self.activity.ops

    @property
    def nodes(self) -> Nodes:
        return self.ordering.nodes

    @property
    def edges(self) -> Edges:
        return self.timed.edges

    @property
    def instances(self) -> int:
        return len(self.activity.selection.instances)

    @cached_property
    def waits(self) -> HostWaits:
        return classify_waits(self.activity, self.ordering, self.holds, self.siblings, self.flow)

    @cached_property
    def first_edge(self) -> EdgeIds:
        """Node n is the source of the edges from `first_edge[n]` up to `first_edge[n + 1]`."""
        return self.edges.first_of_each_node(len(self.nodes))

    @cached_property
    def host_gap_edges(self) -> EdgeIds:
        """The edges whose lag is the host's time before a call: from its thread's last call, or from its waking."""
        return self.edges_into(self.nodes.entry, Edge.THREAD, Edge.HANDOFF)

    @cached_property
    def host(self) -> HostActivity:
        calls, gaps = self.calls, self.host_gap_edges
        gaps = gaps[self.nodes.op[self.edges.target[gaps]] < 0]
        gap_ns = largest_by(
            self.nodes.call[self.edges.target[gaps]], self.timed.lag[gaps].astype(np.float64), len(calls)
        )
        # What comes before the first of a run of instances is outside the window.
        follows = pick(self.activity.selection.instances["follows"].to_numpy(), calls.instance, False)
        gap_ns[(calls.boundary == Boundary.BEGIN) & ~follows] = 0
        return HostActivity(self.activity, np.clip(gap_ns, 0, calls.start - pick(calls.end, calls.previous, -np.inf)))

    @cached_property
    def root_nodes(self) -> NodeIds:
        """Nodes that keep their recorded start, because nothing in the model sets them off."""
        has_cause = mask_of(self.edges.target, len(self.nodes))
        without_call = self.nodes.of_op[(self.ops.call < 0) & (self.starts.waited_for < 0)]
        has_cause[without_call] = False
        return where(~has_cause)

    @cached_property
    def lock_edges(self) -> EdgeIds:
        return where(self.edges.kind == Edge.LOCK)

    @cached_property
    def engine_order(self) -> Floats:
        """By operation: of those that wait for an engine, the lowest goes first. Priority, then recorded order."""
        priority = np.where(self.activity.ops_of(*KERNELS), self.activity.streams.priority[self.ops.stream], 0)
        return np.asarray(priority * float(len(self.ops)) + np.arange(len(self.ops)))

    @cached_property
    def boundaries(self) -> tuple[NodeIds, NodeIds]:
        """The nodes at which each instance begins and ends on its thread."""
        begins, ends = (where(self.calls.boundary == side) for side in (Boundary.BEGIN, Boundary.END))
        begins, ends = (calls[np.argsort(self.calls.instance[calls])] for calls in (begins, ends))
        return self.nodes.entry[begins], self.nodes.exit[ends]

    @cached_property
    def tracks(self) -> Ints:
        """By instance: equal for those that follow one another."""
        return self.activity.selection.tracks

    @cached_property
    def recorded_steps(self) -> Steps:
        return self.steps(self.recorded.start, self.recorded.end)

    @cached_property
    def window(self) -> Intervals:
        """The instances as recorded, and the time between them."""
        return self.recorded_steps.covered()

    @cached_property
    def usual(self) -> Bools:
        """By instance: it is no slow step."""
        elapsed_ns = self.recorded_steps.elapsed_ns
        return np.asarray(elapsed_ns <= tuning.window.SLOW_STEP_RATIO * np.median(elapsed_ns))

    @cached_property
    def recorded_ns(self) -> float:
        """All instances together, with the time between them."""
        return self.instances * self.recorded_steps.mean_ns

    @cached_property
    def computes_on_several_streams(self) -> bool:
        """NCCL's stream, or one for copies, does not count: nobody added it to run more kernels at once."""
        streams = self.ops.stream[self.ops_in_window(self.activity.ops_of(OpKind.KERNEL, OpKind.GRAPH))]
        return bool(len(streams)) and bool(streams.min() != streams.max())

    @cached_property
    def copies_both_ways(self) -> bool:
        """Uploads and downloads are both large enough to slow each other."""
        moved = [self.ops.bytes[self.activity.ops_of(kind)].sum() for kind in TRANSFERS]
        return bool(min(moved) > max(tuning.model.DUPLEX_TRAFFIC_SHARE * max(moved), tuning.model.DUPLEX_TRAFFIC_BYTES))

    @cached_property
    def overlaps(self) -> bool:
        """Operations of different streams run at the same time for more than a moment."""
        ops = self.ops
        beside = np.minimum(np.maximum.accumulate(ops.end)[:-1], ops.end[1:]) - ops.start[1:]
        beside[self.overtaking - 1] = 0
        return bool(np.maximum(beside, 0).sum() > tuning.model.OVERLAP_SHARE * self.recorded_ns)

    @property
    def call_overhead_ns(self) -> int:
        """What profiling added to each submission. Where the trace does not say, the usual cost under nsys."""
        return self.trace.info.call_overhead_ns or tuning.model.DEFAULT_CALL_OVERHEAD_NS

    @cached_property
    def overhead_ns(self) -> float:
        """The host time that profiling added to an instance."""
        return self.call_overhead_ns * len(self.calls_in_window(self.calls.op >= 0)) / self.instances

    @property
    def overtaking(self) -> OpIds:
        """Operations that start before the one ahead of them on their stream has ended."""
        return pick(self.nodes.op, self.edges.target[self.timed.from_start & (self.edges.kind == Edge.STREAM)])

    @property
    def closes_steps(self) -> bool:
        """Most instances end with all their work done."""
        return 2 * len(self.edges_into(self.boundaries[1], Edge.CLOSING)) > self.instances

    def steps(self, start: Floats, end: Floats) -> Steps:
        """The instances' times in a schedule of the nodes."""
        return self._clock.read(start, end)

    @cached_property
    def _clock(self) -> StepClock:
        return StepClock(self.activity, self.nodes, *self.boundaries)

    def edges_into(self, nodes: NodeIds, *kinds: Edge) -> EdgeIds:
        among = where(is_any(self.edges.kind, *kinds))
        return among[mask_of(nodes, len(self.nodes))[self.edges.target[among]]]

    def calls_in_window(self, mask: Bools) -> CallIds:
        return where(mask & (self.calls.instance >= 0))

    def ops_in_window(self, mask: Bools) -> OpIds:
        return where(mask & (self.ops.instance >= 0))


def build_model(activity: Activity, settings: Settings) -> Model:
    with ThreadPoolExecutor(1) as pool:  # NumPy releases the GIL, so independent parts use a second core
        return _build(activity, settings, pool)


def _build(activity: Activity, settings: Settings, pool: Executor) -> Model:
    finding_siblings, assigning = pool.submit(find_siblings, activity), pool.submit(assign_engines, activity, settings)
    holds = find_holds(activity)
    ordering = build_ordering(activity, holds.any)
    siblings, engines = finding_siblings.result(), assigning.result()
    tracing = pool.submit(trace_data_flow, activity, ordering, siblings)
    times = recorded_times(activity, ordering, holds)
    starts, into_ops = time_starts(activity, ordering, holds, engines, times)
    returns, into_returns = time_returns(activity, ordering, holds, times)
    into_calls = time_threads(activity, ordering, siblings, times)
    flow = tracing.result()
    timed = TimedEdges.joined([*into_ops, *into_returns, *into_calls, _data_edges(flow, times, starts)])
    del into_ops, into_returns, into_calls  # sorting needs room for a second copy of the edges

    work = times.end - times.start
    work[ordering.nodes.of_op], work[returns.nodes] = engines.work, returns.work
    times.start[returns.nodes] = returns.released
    return Model(activity, ordering, holds, siblings, engines, starts, flow, times, timed.by_source(), work)


def _data_edges(flow: DataFlow, times: Recorded, starts: Starts) -> TimedEdges:
    slack = times.start[flow.edges.target] - times.end[flow.edges.source]
    in_order = slack >= -tuning.model.TIMESTAMP_JITTER_NS  # what ran out of order was no dependency, or is a race
    return TimedEdges.from_end(flow.edges[in_order], np.minimum(slack[in_order], starts.chain_lag_ns))
