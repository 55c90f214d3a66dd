"""What each call waited for before it returned."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, largest_by, mask_of, pick, where
from overlapcheck.analyzers.base.ids import CallIds, NodeIds
from overlapcheck.analyzers.model.holds import Holds
from overlapcheck.analyzers.model.ordering import Edge, Edges, Node, Ordering
from overlapcheck.analyzers.model.recorded import Recorded, TimedEdges, last_to_end
from overlapcheck.analyzers.window.activity import MEMORY_CALLS, QUERIES, WAITS, Activity, Boundary
from overlapcheck.trace.kinds import CallKind


@dataclass(frozen=True, eq=False)
class Returns:
    """The returns of the calls that can wait. The arrays are by return."""

    nodes: NodeIds
    released: Floats
    """When all that it waited for was done."""
    work: Floats
    """What the call cost from then on."""


def time_returns(
    activity: Activity, ordering: Ordering, holds: Holds, times: Recorded
) -> tuple[Returns, list[TimedEdges]]:
    """When each call was free to return, and the edges into its return."""
    calls, nodes = activity.calls, ordering.nodes
    edges = Edges.joined([_guaranteed_waits(activity, ordering), *_device_drains(activity, ordering, holds, times)])
    ended_in_time = times.end[edges.source] <= times.end[edges.target] + tuning.model.CLOCK_SKEW_NS
    edges = Edges.joined([edges[ended_in_time], *_own_operations(activity, ordering, holds)])
    edges = Edges.joined([edges, *_unnamed_waits(activity, ordering, holds, times, edges)])

    returning: CallIds = where(nodes.exit != nodes.entry)
    released = _released(activity, ordering, times, edges)[returning]
    cost = calls.end[returning] - released
    work = np.where(activity.calls_of(*WAITS)[returning], np.minimum(cost, tuning.model.SLOWEST_RETURN_NS), cost)
    clock_skew = np.minimum(times.end[edges.target] - times.end[edges.source], 0)
    return Returns(nodes.exit[returning], released, work), [
        TimedEdges.from_end(edges, clock_skew),
        TimedEdges.of(nodes.entry[returning], nodes.exit[returning], Edge.CALL),
    ]


def _released(activity: Activity, ordering: Ordering, times: Recorded, edges: Edges) -> Floats:
    """By call: when the last of these edges let it go."""
    nodes = ordering.nodes
    last_end = largest_by(nodes.call[edges.target], times.end[edges.source], len(activity.calls))
    return np.clip(last_end, times.end[nodes.entry], activity.calls.end)


def _guaranteed_waits(activity: Activity, ordering: Ordering) -> Edges:
    """A query that happens to succeed orders like a wait, but would not have held the host."""
    waits = ordering.edges[ordering.edges.kind == Edge.WAIT]
    return waits[~activity.calls_of(*QUERIES)[ordering.nodes.call[waits.target]]]


def _own_operations(activity: Activity, ordering: Ordering, holds: Holds) -> list[Edges]:
    """Calls that were held until the operation that they submitted had run."""
    ops, nodes = activity.ops, ordering.nodes

    def held_by(held_calls: Bools, kind: Edge) -> Edges:
        holding_ops = where(pick(held_calls, ops.call, False))
        return Edges.of(nodes.of_op[holding_ops], nodes.exit[ops.call[holding_ops]], kind)

    return [
        held_by(holds.staged, Edge.STAGING),
        held_by(holds.staged & activity.calls_of(CallKind.COPY_SYNC), Edge.WAIT),  # it would wait even if pinned
        held_by(holds.launch_blocking, Edge.BLOCKING_LAUNCH),
    ]


def _unnamed_waits(activity: Activity, ordering: Ordering, holds: Holds, times: Recorded, known: Edges) -> list[Edges]:
    """A call that returned later than the `known` edges explain waited for the last operation to end before that."""
    calls, nodes = activity.calls, ordering.nodes
    released = _released(activity, ordering, times, known)
    unexplained = (calls.end - released > tuning.model.SLOW_RETURN_NS) | mask_of(ordering.unresolved, len(calls))

    def until_last_op(stalled: CallIds, kind: Edge) -> Edges:
        op = last_to_end(activity, calls.process[stalled], calls.end[stalled])
        op[pick(activity.ops.end, op, -np.inf) <= released[stalled]] = -1
        return Edges.of(pick(nodes.of_op, op), nodes.exit[stalled], kind)

    return [
        until_last_op(where(activity.calls_of(*WAITS) & unexplained), Edge.WAIT),
        until_last_op(where(holds.backpressure), Edge.BACKPRESSURE),
    ]


def _device_drains(activity: Activity, ordering: Ordering, holds: Holds, times: Recorded) -> list[Edges]:
    """Memory calls that waited for the whole device, and the ends of instances that wait for all their work."""
    calls, nodes = activity.calls, ordering.nodes
    drains: NodeIds = where(nodes.kind == Node.DRAIN)
    call, drained = nodes.call[drains], times.end[drains]
    always_waits = activity.calls_of(CallKind.FREE, CallKind.HOST_FREE, CallKind.MODULE_LOAD)[call]
    mostly_waited = drained - calls.start[call] > np.maximum(tuning.model.CLOCK_SKEW_NS, calls.end[call] - drained)
    implicit = always_waits | (activity.calls_of(*MEMORY_CALLS)[call] & mostly_waited)
    at_end = calls.boundary[call] == Boundary.END
    closing = at_end & pick(_ends_with_a_wait(activity, holds), calls.instance[call], False)
    return [
        Edges.of(drains[implicit], nodes.exit[call[implicit]], Edge.IMPLICIT),
        Edges.of(drains[closing], nodes.exit[call[closing]], Edge.CLOSING),
    ]


def _ends_with_a_wait(activity: Activity, holds: Holds) -> Bools:
    """By instance: it submits nothing after its last wait."""
    calls = activity.calls

    def last_call(mask: Bools) -> Floats:
        among = where(mask & (calls.instance >= 0) & ~calls.between)
        return largest_by(calls.instance[among], among.astype(np.float64), len(activity.selection.instances))

    waits = activity.calls_of(*WAITS, CallKind.FREE, CallKind.HOST_FREE) | holds.by_copy
    return last_call(waits) >= last_call(calls.op >= 0)
