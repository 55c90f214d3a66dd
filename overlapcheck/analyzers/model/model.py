"""The one model that explains, predicts and checks: guaranteed order, recorded timing and data flow in one graph."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from overlapcheck.analyzers.base.arrays import (
    Bools,
    Floats,
    Ints,
    changes,
    dense,
    is_any,
    mask_of,
    pick,
    previous_in_group,
    running_max,
    where,
)
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.model.dataflow import DataFlow, trace_data_flow
from overlapcheck.analyzers.model.engines import Engines, assign_engines
from overlapcheck.analyzers.model.holds import Holds, find_holds
from overlapcheck.analyzers.model.host_timing import time_returns, time_threads
from overlapcheck.analyzers.model.host_waits import HostWaits, classify_waits
from overlapcheck.analyzers.model.ordering import Edge, Edges, Nodes, Ordering, build_ordering
from overlapcheck.analyzers.model.peers import Peers, find_peers
from overlapcheck.analyzers.model.recorded import Recorded, TimedEdges, recorded_times
from overlapcheck.analyzers.model.starts import Starts, time_starts
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.activity import KERNELS, TRANSFERS, Activity, Boundary, Calls, Ops
from overlapcheck.trace.model import Trace


@dataclass(frozen=True, eq=False)
class Steps:
    """By instance."""

    begin: Floats
    finish: Floats
    """When its thread has left it and its GPU work is done."""
    counted_from: Floats
    """Its begin, or the previous instance's finish where they overlap."""

    @property
    def time_ns(self) -> Floats:
        return np.maximum(self.finish - self.counted_from, 0)

    @property
    def median_ns(self) -> float:
        return float(np.median(self.time_ns))


@dataclass(frozen=True, eq=False)
class Model:
    activity: Activity
    ordering: Ordering
    holds: Holds
    peers: Peers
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
        return classify_waits(self.activity, self.ordering, self.holds, self.peers, self.flow)

    @cached_property
    def first_edge(self) -> Ints:
        """Node n is the source of the edges from `first_edge[n]` up to `first_edge[n + 1]`."""
        first = np.zeros(len(self.nodes) + 1, np.int32)
        np.cumsum(np.bincount(self.edges.source, minlength=len(self.nodes)), out=first[1:])
        return first

    @cached_property
    def unprompted(self) -> Ints:
        """Nodes that keep their recorded start, because nothing in the model sets them off."""
        prompted = mask_of(self.edges.target, len(self.nodes))
        orphans = self.nodes.of_op[(self.ops.call < 0) & (self.starts.waited_for < 0)]
        prompted[orphans] = False
        return where(~prompted)

    @cached_property
    def lock_edges(self) -> Ints:
        return where(self.edges.kind == Edge.LOCK)

    @cached_property
    def rank(self) -> Floats:
        """By operation: of those that wait for an engine, the lowest goes first. Priority, then recorded order."""
        priority = np.where(self.activity.ops_of(*KERNELS), self.activity.streams.priority[self.ops.stream], 0)
        return np.asarray(priority * float(len(self.ops)) + np.arange(len(self.ops)))

    @cached_property
    def boundaries(self) -> tuple[Ints, Ints]:
        """The nodes at which each instance begins and ends on its thread."""
        begins, ends = (where(self.calls.boundary == side) for side in (Boundary.BEGIN, Boundary.END))
        begins, ends = (calls[np.argsort(self.calls.instance[calls])] for calls in (begins, ends))
        return self.nodes.entry[begins], self.nodes.exit[ends]

    @cached_property
    def tracks(self) -> Ints:
        """By instance: equal for those that follow one another."""
        selection = self.activity.selection
        keys = [selection.instances[owner].to_numpy() for owner in selection.owners]
        return dense(*keys) if keys else np.zeros(self.instances, np.int32)

    @cached_property
    def recorded_steps(self) -> Steps:
        return self.steps(self.recorded.start, self.recorded.end)

    @cached_property
    def window(self) -> Intervals:
        """The instances as recorded."""
        return Intervals.union(self.recorded_steps.begin, self.recorded_steps.finish)

    @cached_property
    def usual(self) -> Bools:
        """By instance: no outlier. The times reported are medians, so one slow instance must not set the rest."""
        return self.recorded_steps.time_ns <= 2 * self.recorded_steps.median_ns

    @cached_property
    def recorded_ns(self) -> float:
        """All instances together, each taken at the median."""
        return self.instances * self.recorded_steps.median_ns

    @cached_property
    def copies_both_ways(self) -> bool:
        """Uploads and downloads are both large enough to slow each other."""
        moved = [self.ops.bytes[self.activity.ops_of(kind)].sum() for kind in TRANSFERS]
        return bool(min(moved) > 0.01 * max(moved) and min(moved) > 1 << 20)

    @cached_property
    def overlaps(self) -> bool:
        """Operations of different streams run at the same time for more than a moment."""
        ops = self.ops
        beside = np.minimum(np.maximum.accumulate(ops.end)[:-1], ops.end[1:]) - ops.start[1:]
        beside[self.overtaking - 1] = 0
        return bool(np.maximum(beside, 0).sum() > 0.001 * self.recorded_ns)

    @property
    def call_overhead_ns(self) -> int:
        """What profiling added to each submission. Where the trace does not say, the usual cost under nsys."""
        return self.trace.info.call_overhead_ns or 4_000

    @cached_property
    def overhead_ns(self) -> float:
        """The host time that profiling added to an instance."""
        return self.call_overhead_ns * len(self.calls_in_window(self.calls.op >= 0)) / self.instances

    @property
    def overtaking(self) -> Ints:
        """Operations that start before the one ahead of them on their stream has ended."""
        return pick(self.nodes.op, self.edges.target[self.timed.from_start & (self.edges.kind == Edge.STREAM)])

    @property
    def closes_steps(self) -> bool:
        """Most instances end with all their work done."""
        return 2 * len(self.edges_into(self.boundaries[1], Edge.CLOSING)) > self.instances

    def steps(self, start: Floats, end: Floats) -> Steps:
        """The instances' times in a schedule of the nodes."""
        begins, ends = self.boundaries
        finish = np.r_[end[ends], 0]  # the extra slot takes the work between instances
        runs, instance = self._instance_runs
        np.maximum.at(finish, instance, np.maximum.reduceat(end.take(self.nodes.of_op), runs))
        finish = finish[:-1].round()
        so_far = running_max(finish.astype(np.int64), self.tracks).astype(np.float64)
        previous = pick(so_far, previous_in_group(self.tracks), -np.inf)
        return Steps(start[begins], finish, np.maximum(start[begins], previous))

    @cached_property
    def _instance_runs(self) -> tuple[Ints, Ints]:
        """Where the operations change from one instance to another, and to which."""
        runs = where(changes(self.ops.instance))
        return runs, self.ops.instance[runs]

    def edges_into(self, nodes: Ints, *kinds: Edge) -> Ints:
        among = where(is_any(self.edges.kind, *kinds))
        return among[mask_of(nodes, len(self.nodes))[self.edges.target[among]]]

    def calls_in_window(self, mask: Bools) -> Ints:
        return where(mask & (self.calls.instance >= 0))

    def ops_in_window(self, mask: Bools) -> Ints:
        return where(mask & (self.ops.instance >= 0))


def build_model(activity: Activity, settings: Settings) -> Model:
    with ThreadPoolExecutor(1) as pool:  # NumPy releases the GIL, so independent parts use a second core
        return _build(activity, settings, pool)


def _build(activity: Activity, settings: Settings, pool: Executor) -> Model:
    finding_peers, assigning = pool.submit(find_peers, activity), pool.submit(assign_engines, activity, settings)
    holds = find_holds(activity)
    ordering = build_ordering(activity, holds.any)
    peers, engines = finding_peers.result(), assigning.result()
    tracing = pool.submit(trace_data_flow, activity, ordering, peers)
    times = recorded_times(activity, ordering, holds)
    work = times.end - times.start
    work[ordering.nodes.of_op] = engines.work
    starts, parts = time_starts(activity, ordering, holds, engines, times)
    parts += time_returns(activity, ordering, holds, times, work)
    parts += time_threads(activity, ordering, peers, times)
    flow = tracing.result()
    slack = times.start[flow.edges.target] - times.end[flow.edges.source]
    kept = slack >= -2_000  # what ran out of order was no dependency, or is a race
    lag = np.minimum(slack[kept], starts.chain_lag_ns)
    parts.append(TimedEdges(flow.edges[kept], lag, np.zeros(len(lag), np.bool_)))
    return Model(activity, ordering, holds, peers, engines, starts, flow, times, TimedEdges.in_order(parts), work)
