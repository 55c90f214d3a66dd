"""The chain of work and waits that sets the window's time, and the floor that no schedule can beat."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers.base import walks
from overlapcheck.analyzers.base.arrays import Floats, Ints, dense, pick, views, where
from overlapcheck.analyzers.base.ids import EdgeIds, NodeIds, OpIds
from overlapcheck.analyzers.diagnosis import Floor
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge, Node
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
    """What an instance spends on each resource. It sums to the mean step."""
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
    window = steps.covered()
    end, op = np.maximum.accumulate(times.end[path]), model.nodes.op[path]
    outside_ns = window.within(*_outside_calls(model, path, times.start, end)).sum()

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
    before_path_ns = so_far_ns[0]  # the first instance's gap
    totals[_HOST] += driver_ns.sum() + before_path_ns
    outside_share = (outside_ns + before_path_ns) / max(window.total_ns, 1)

    # Processes that run side by side share one path, so it gives each resource's share of their mean step.
    per_instance = totals * steps.mean_ns / max(totals.sum(), 1)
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


def floor_of(model: Model, work: Floats, share: Floats, dropped: EdgeIds) -> Floor | None:
    """The busiest engine's work in an instance: in a typical one, or on average where that is less.

    `work` is by node and `share` by operation. `dropped` are the edges that fixes lift.
    Each GPU's communication counts as an engine.
    """
    ops, communicates = model.ops, model.activity.ops_of(OpKind.COMMUNICATION)
    engine = np.where(communicates, len(model.engines.opposite) + dense(ops.device), model.engines.engine)
    counted = where((engine >= 0) & (ops.instance >= 0) & ~ops.between)
    if not len(counted):
        return None
    engines, own = int(engine.max()) + 1, work[model.nodes.of_op[counted]]
    cell = ops.instance[counted].astype(np.int64) * engines + engine[counted]
    load = np.bincount(cell, own * np.where(communicates, 0, share)[counted], model.instances * engines)
    # A stream's kernels run in turn however narrow they are, unless they overtake or a fix sets them side by side.
    freed = model.nodes.op[model.edges.target[dropped[model.edges.kind[dropped] == Edge.DATA]]]
    unordered = np.r_[model.overtaking, freed[(freed >= 0) & model.activity.ops_of(OpKind.KERNEL)[freed]]]
    track = model.flow.track[counted]
    is_kernel = model.activity.ops_of(OpKind.KERNEL, OpKind.COMMUNICATION)[counted]
    in_turn = is_kernel & ~np.isin(track, model.flow.track[unordered])
    chain = dense(cell[in_turn], track[in_turn])
    chain_ns = np.bincount(chain, own[in_turn])[chain]
    # Chains on different streams can belong to different instances and run side by side.
    stream_chain = dense(engine[counted][in_turn], track[in_turn])
    over_all_ns = load.reshape(model.instances, engines).sum(axis=0)
    np.maximum.at(over_all_ns, engine[counted][in_turn], np.bincount(stream_chain, own[in_turn])[stream_chain])
    np.maximum.at(load, cell[in_turn], chain_ns)
    typical_ns = np.quantile(load.reshape(model.instances, engines), 0.5, axis=0, method="lower")
    least_ns = np.minimum(typical_ns, over_all_ns / model.instances)
    busiest = counted[engine[counted] == np.argmax(least_ns)]
    if not least_ns.any():
        return None
    resource = np.argmax(np.bincount(_RESOURCE[ops.kind[busiest]], work[model.nodes.of_op[busiest]] + 1))
    return Floor(float(least_ns.max()) / 1e6, RESOURCES[resource])
