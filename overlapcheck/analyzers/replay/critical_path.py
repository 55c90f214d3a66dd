"""The chain of work and waits that sets the window's time, and the floor that no schedule can beat."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers.base import walks
from overlapcheck.analyzers.base.arrays import Floats, Ints, dense, pick, views, where
from overlapcheck.analyzers.base.ids import NodeIds, OpIds
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.diagnosis import Floor
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Node
from overlapcheck.analyzers.replay.dispatch import dispatch_gaps
from overlapcheck.analyzers.replay.replay import Schedule
from overlapcheck.trace.kinds import OpKind

RESOURCES = ("compute", "h2d", "d2h", "communication", "host")
_BY_KIND = {
    OpKind.UPLOAD: "h2d",
    OpKind.MIGRATION: "h2d",
    OpKind.DOWNLOAD: "d2h",
    OpKind.COMMUNICATION: "communication",
    OpKind.PEER_COPY: "communication",
    OpKind.HOST_COPY: "host",
    OpKind.HOST_FUNCTION: "host",
}
_RESOURCE = np.array([RESOURCES.index(_BY_KIND.get(kind, "compute")) for kind in OpKind], np.int8)
_HOST = RESOURCES.index("host")


@dataclass(frozen=True, eq=False)
class CriticalPath:
    """Back-to-back stretches in time order. The lag before a node counts as that node's."""

    start: Floats
    end: Floats
    resource: Ints
    op: OpIds
    mean_ns: dict[str, float]
    """What an instance spends on each resource."""
    outside_share: float
    """The part of it in which the host is not in a CUDA call."""

    @property
    def bottleneck(self) -> str:
        return max(self.mean_ns, key=lambda resource: self.mean_ns[resource])


def critical_path(model: Model, schedule: Schedule, as_recorded: bool = False) -> CriticalPath:
    """Follows each node's last constraint back from the end. `as_recorded` puts the chain on the recorded times."""
    path = _last_constraints(model, schedule)
    times = model.recorded if as_recorded else schedule
    steps = model.steps(times.start, times.end)
    window = Intervals.union(steps.counted_from[model.usual], (steps.counted_from + steps.time_ns)[model.usual])
    end, op = np.maximum.accumulate(times.end[path]), model.nodes.op[path]
    outside_share = window.within(*_outside_calls(model, path, times.start, end)).sum() / max(window.total_ns, 1)

    ends_stretch = (op >= 0) | np.r_[op[1:] >= 0, True]  # neighbouring nodes on the host are one stretch
    end, op = end[ends_stretch], op[ends_stretch]
    start = np.r_[min(times.start[path[0]], end[0]), end[:-1]]
    resource = pick(_RESOURCE[model.ops.kind], op, _HOST)
    op_started = np.clip(pick(times.start[model.nodes.of_op], op, np.inf), start, end)
    # The lag between a submission and its start is the driver's, so it counts for the host.
    after_host = (op >= 0) & np.r_[False, op[:-1] < 0]
    so_far_ns = window.until(np.r_[start[:1], end])
    driver_ns = np.where(after_host, window.until(op_started) - so_far_ns[:-1], 0)
    totals = np.bincount(resource, np.diff(so_far_ns) - driver_ns, len(RESOURCES))
    totals[_HOST] += driver_ns.sum()

    per_instance = totals * len(np.unique(model.tracks)) / np.count_nonzero(model.usual)
    mean_ns = {name: float(ns) for name, ns in zip(RESOURCES, per_instance, strict=True) if ns > 0} or {"host": 0.0}
    kept = (end > start) & (end > steps.begin.min())
    return CriticalPath(start[kept], end[kept], resource[kept], op[kept], mean_ns, float(outside_share))


def _last_constraints(model: Model, schedule: Schedule) -> NodeIds:
    """The chain that ends in the window's last node, in time order."""
    last = np.r_[model.boundaries[1], model.nodes.of_op[model.ops.instance >= 0]]
    path: NodeIds = np.empty(len(model.nodes), np.int32)
    links, chain = views(schedule.because, path)
    return path[: walks.follow(links, int(last[np.argmax(schedule.end[last])]), chain)][::-1]


def _outside_calls(model: Model, path: NodeIds, node_start: Floats, path_end: Floats) -> tuple[Floats, Floats]:
    """The starts and ends of the stretches of a path in which the host is between two CUDA calls."""
    nodes = model.nodes
    entering = where((nodes.kind[path[1:]] == Node.ENTRY) & (nodes.op[path[:-1]] < 0)) + 1
    entered = node_start[path[entering]]
    gap = np.minimum(entered - path_end[entering - 1], dispatch_gaps(model)[nodes.call[path[entering]]])
    return entered - np.maximum(gap, 0), entered


def floor_of(model: Model, work: Floats, share: Floats) -> Floor | None:
    """The busiest engine's work in a typical instance. `work` is by node and `share` by operation."""
    ops, engine = model.ops, model.engines.engine
    counted = np.flatnonzero((engine >= 0) & (ops.instance >= 0))
    if not len(counted):
        return None
    engines, own = len(model.engines.opposite), work[model.nodes.of_op[counted]]
    cell = ops.instance[counted].astype(np.int64) * engines + engine[counted]
    load = np.bincount(cell, own * share[counted], model.instances * engines)
    # A stream's kernels run in turn however narrow they are, and no fix reorders them.
    track = model.flow.track[counted]
    in_turn = model.activity.ops_of(OpKind.KERNEL)[counted] & ~np.isin(track, model.flow.track[model.overtaking])
    chain = dense(cell[in_turn], track[in_turn])
    np.maximum.at(load, cell[in_turn], np.bincount(chain, own[in_turn])[chain])
    load = load.reshape(model.instances, engines)
    typical = int(np.argsort(load.max(axis=1))[(model.instances - 1) // 2])
    busiest = counted[(engine[counted] == np.argmax(load[typical])) & (ops.instance[counted] == typical)]
    if not len(busiest):
        return None
    resource = np.argmax(np.bincount(_RESOURCE[ops.kind[busiest]], work[model.nodes.of_op[busiest]] + 1))
    return Floor(float(load[typical].max()) / 1e6, RESOURCES[resource])
