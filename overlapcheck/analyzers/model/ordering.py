"""What CUDA guarantees about the order of work, as a graph. It alone decides whether two accesses race.

Every edge runs from a lower node to a higher one, and edges are sorted by source, so one pass in either direction
visits the graph in a topological order. An edge says that its target begins after its source has ended.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from overlapcheck.analyzers.base import walks
from overlapcheck.analyzers.base.arrays import (
    Bools,
    Floats,
    Ints,
    Neighbours,
    inverse,
    is_any,
    mask_of,
    pick,
    previous_in_group,
    running_max,
    views,
    where,
)
from overlapcheck.analyzers.base.ids import CallIds, EdgeIds, NodeIds, OpIds
from overlapcheck.analyzers.window.activity import MEMORY_CALLS, QUERIES, TRANSFERS, WAITS, Activity, Boundary
from overlapcheck.trace.kinds import CallKind, OpKind, StreamKind


class Node(IntEnum):
    ENTRY = 0  # a host thread enters a call
    OP = 1
    MARKER = 2  # a place in a stream that takes no time: a record, a wait, the end of a graph
    DRAIN = 3  # all work submitted so far to a context, or to its blocking streams, is done
    RETURN = 4  # a call that can wait returns


class Edge(IntEnum):
    THREAD = 0  # one call to the thread's next
    CALL = 1  # a call's entry to its return
    SUBMIT = 2
    STREAM = 3
    EVENT = 4
    BARRIER = 5
    DRAIN = 6
    WAIT = 7  # what a call waits for, to its return
    # The rest are no guarantee. Only the timing model has them.
    STAGING = 8  # a pageable copy holds its call
    BLOCKING_LAUNCH = 9
    IMPLICIT = 10  # a free, an allocation or a module load drains the device
    BACKPRESSURE = 11  # the driver's queue is full
    HANDOFF = 12  # one host thread waits for another
    QUEUE = 13
    COPY_ORDER = 14
    ENGINE = 15
    CLOSING = 16  # an instance ends with all its work done
    LOCK = 17  # a thread is locked out by another's long call
    DATA = 18  # data flow, which every fix must keep


@dataclass(frozen=True, eq=False)
class Edges:
    source: NodeIds
    target: NodeIds
    kind: Ints

    @staticmethod
    def of(source: NodeIds, target: NodeIds, kind: Edge) -> "Edges":
        """Keeps the pairs that have a source and run forwards."""
        valid = (source >= 0) & (source < target)
        return Edges(
            source[valid].astype(np.int32), target[valid].astype(np.int32), np.full(valid.sum(), kind, np.int8)
        )

    @staticmethod
    def joined(parts: Iterable["Edges"]) -> "Edges":
        fields = zip(*((part.source, part.target, part.kind) for part in parts), strict=True)
        return Edges(*(np.concatenate(field) for field in fields))

    def __getitem__(self, index: EdgeIds | Bools) -> "Edges":
        return Edges(self.source[index], self.target[index], self.kind[index])

    def __len__(self) -> int:
        return len(self.kind)

    def first_of_each_node(self, nodes: int) -> EdgeIds:
        """Once the edges are sorted by source, where each node's edges begin, and where the last node's end."""
        first = np.zeros(nodes + 1, np.int32)
        np.cumsum(np.bincount(self.source, minlength=nodes), out=first[1:])
        return first

    def latest_before(self, own: Floats) -> Floats:
        """For each node, the largest value among the nearest nodes before it that have one; NaN is none."""
        seen = np.full(len(own), -np.inf)
        walks.carry_forward(*views(self.source, self.target, own, seen))
        return seen

    def earliest_after(self, own: Floats) -> Floats:
        seen = np.full(len(own), np.inf)
        walks.carry_backward(*views(self.source, self.target, own, seen))
        return seen


@dataclass(frozen=True, eq=False)
class Nodes:
    """The first four arrays are by node."""

    kind: Ints
    call: CallIds
    op: OpIds
    stream: Ints
    entry: NodeIds
    """By call."""
    exit: NodeIds
    """By call: its return, or its entry where it cannot wait."""
    marker: NodeIds
    """By call."""
    of_op: NodeIds
    """By operation."""

    def __len__(self) -> int:
        return len(self.kind)


@dataclass(frozen=True, eq=False)
class Ordering:
    nodes: Nodes
    edges: Edges
    unresolved: CallIds
    """Calls that wait for something that the trace does not name. Each is an unknown edge, never a missing one."""

    def last_before(self, among: NodeIds) -> NodeIds:
        """For each node, the last of these nodes that is guaranteed to end before it."""
        return _as_nodes(self.edges.latest_before(self._own(among)))

    def first_after(self, among: NodeIds) -> NodeIds:
        """For each node, the first of these nodes that is guaranteed to begin after it."""
        return _as_nodes(self.edges.earliest_after(self._own(among)))

    def _own(self, among: NodeIds) -> Floats:
        own = np.full(len(self.nodes), np.nan)
        own[among] = among
        return own


_MARKED = (
    CallKind.EVENT_RECORD,
    CallKind.STREAM_WAIT,
    CallKind.VALUE_WAIT,
    CallKind.ALLOC_ASYNC,
    CallKind.FREE_ASYNC,
    CallKind.HOST_FUNCTION,
)
_STREAM_WAITS = (CallKind.STREAM_SYNC, CallKind.STREAM_QUERY)


def build_ordering(activity: Activity, also_return: Bools | None = None) -> Ordering:
    """`also_return` marks further calls that need a return node, because they were seen to hold the host."""
    calls, streams = activity.calls, activity.streams
    on_legacy = activity.calls_of(*_STREAM_WAITS) & is_any(pick(streams.kind, calls.stream), StreamKind.LEGACY)
    draining = activity.calls_of(CallKind.DEVICE_SYNC, *MEMORY_CALLS) | (calls.boundary == Boundary.END) | on_legacy
    drain_call, drain_context = _drain_scopes(activity, where(draining))
    returning = draining | activity.calls_of(*WAITS, *QUERIES, CallKind.COPY_SYNC)
    nodes, drains = _lay_out(activity, returning if also_return is None else returning | also_return, drain_call)

    items = where(nodes.stream >= 0)
    stream = nodes.stream[items]
    previous = pick(items, previous_in_group(stream))
    fenced = is_any(streams.kind, StreamKind.LEGACY, StreamKind.BLOCKING)[stream]
    narrow, context = on_legacy[drain_call], streams.context[stream]
    syncing = (activity.calls_of(CallKind.DEVICE_SYNC) | on_legacy)[drain_call]
    records, unresolved = _bind_events(activity, nodes)
    device_side = activity.calls_of(CallKind.STREAM_WAIT)
    edges = Edges.joined(
        [
            Edges.of(pick(nodes.exit, calls.previous), nodes.entry, Edge.THREAD),
            Edges.of(nodes.entry, nodes.exit, Edge.CALL),
            Edges.of(pick(nodes.entry, nodes.call[items]), items, Edge.SUBMIT),
            Edges.of(previous, items, Edge.STREAM),
            _graph_joins(activity, nodes),
            Edges.of(records[device_side], nodes.marker[device_side], Edge.EVENT),
            *_barriers(activity, nodes, items[fenced], previous[fenced]),
            *_drains(items, stream, context, drains[~narrow], drain_context[~narrow]),
            *_drains(items[fenced], stream[fenced], context[fenced], drains[narrow], drain_context[narrow]),
            Edges.of(drains[syncing], nodes.exit[drain_call[syncing]], Edge.WAIT),
            Edges.of(records[~device_side], nodes.exit[~device_side], Edge.WAIT),
            _stream_waits(activity, nodes, items, where(activity.calls_of(*_STREAM_WAITS) & ~on_legacy)),
            _synchronous_copies(activity, nodes),
        ]
    )
    return Ordering(nodes, edges[np.argsort(edges.source, kind="stable")], unresolved)


def _drain_scopes(activity: Activity, draining: CallIds) -> tuple[CallIds, Ints]:
    """Pairs each call with its context, or with every context of its process where the trace names none."""
    calls, streams = activity.calls, activity.streams
    named = np.where(
        calls.stream[draining] >= 0, pick(streams.context, calls.stream[draining]), calls.context[draining]
    )
    pairs = [(draining[named >= 0], named[named >= 0])]
    for context, first in zip(*np.unique(streams.context, return_index=True), strict=True):
        unnamed = draining[(named < 0) & (calls.process[draining] == streams.process[first])]
        pairs.append((unnamed, np.full(len(unnamed), context, np.int32)))
    return np.concatenate([call for call, _ in pairs]), np.concatenate([context for _, context in pairs])


def _submission_places(activity: Activity) -> CallIds:
    """The call after which each operation joins its stream. The GPU's own order overrules the calls' start times."""
    ops, count = activity.ops, len(activity.calls)
    place = ops.call
    if (place < 0).any():
        by_time = (np.searchsorted(activity.calls.start, ops.start, "right") - 1).astype(np.int32)
        next_known = -running_max(-np.where(place < 0, count, place)[::-1], ops.stream[::-1])[::-1]
        place = np.where(place < 0, np.minimum(by_time, next_known - 1), place)
    return running_max(place, ops.stream)


def _lay_out(activity: Activity, returning: Bools, drain_call: CallIds) -> tuple[Nodes, NodeIds]:
    calls, ops = activity.calls, activity.ops
    place = _submission_places(activity)
    several = np.bincount(ops.call[ops.call >= 0], minlength=len(calls)) > 1
    marked = where(several | (activity.calls_of(*_MARKED) & (calls.stream >= 0) & (calls.op < 0)))
    marker_place = np.arange(len(calls), dtype=np.int32)
    np.maximum.at(marker_place, ops.call[ops.call >= 0], place[ops.call >= 0])
    returns = where(returning)
    return_place = np.maximum(np.searchsorted(calls.start, calls.end[returns], "left") - 1, returns)
    groups = [  # the place among the calls and the call, for each kind of node in turn
        (np.arange(len(calls), dtype=np.int32), np.arange(len(calls), dtype=np.int32)),
        (place, ops.call),
        (marker_place[marked], marked),
        (drain_call, drain_call),
        (return_place.astype(np.int32), returns),
    ]
    sizes = [len(call) for _, call in groups]
    order = np.argsort(np.concatenate([at for at, _ in groups]), kind="stable").astype(np.int32)
    entry, of_op, markers, drains, return_nodes = np.split(inverse(order, len(order)), np.cumsum(sizes)[:-1])
    stream = np.full(len(order), -1, np.int32)
    stream[of_op] = ops.stream
    stream[markers] = np.where(several[marked], pick(ops.stream, calls.op[marked]), calls.stream[marked])
    exit_, marker = entry.copy(), np.full(len(calls), -1, np.int32)
    exit_[returns], marker[marked] = return_nodes, markers
    nodes = Nodes(
        kind=np.repeat(np.arange(len(groups), dtype=np.int8), sizes)[order],
        call=np.concatenate([call for _, call in groups])[order],
        op=inverse(of_op, len(order)),
        stream=stream,
        entry=entry,
        exit=exit_,
        marker=marker,
        of_op=of_op,
    )
    return nodes, drains


def _graph_joins(activity: Activity, nodes: Nodes) -> Edges:
    """A graph ends when all its branches have."""
    return Edges.of(nodes.of_op, pick(nodes.marker, activity.ops.call), Edge.DRAIN)


def _bind_events(activity: Activity, nodes: Nodes) -> tuple[NodeIds, CallIds]:
    """The record that each call waits for: its event's latest. An event never recorded counts as complete."""
    calls = activity.calls
    recording = where(activity.calls_of(CallKind.EVENT_RECORD) & (calls.event >= 0))
    waiting = where(activity.calls_of(CallKind.STREAM_WAIT, CallKind.EVENT_SYNC, CallKind.EVENT_QUERY))
    record = Neighbours(recording, calls.event[recording]).before(waiting, calls.event[waiting])
    bound = np.full(len(calls), -1, np.int32)
    bound[waiting] = pick(nodes.marker, record)
    unknown = mask_of(waiting[(calls.event[waiting] < 0) | ((record >= 0) & (bound[waiting] < 0))], len(calls))
    unknown |= activity.calls_of(CallKind.STREAM_WAIT, *_STREAM_WAITS) & (calls.stream < 0)
    return bound, where(unknown | activity.calls_of(CallKind.VALUE_WAIT))


def _last_before_each(items: NodeIds, stream: Ints, following: NodeIds) -> NodeIds:
    """Of the items of a stream that share one following node, only the last needs an edge to it."""
    next_item = inverse(previous_in_group(stream), len(items))
    return np.where(pick(following, next_item) != following, items, -1)


def _barriers(activity: Activity, nodes: Nodes, items: NodeIds, previous: NodeIds) -> list[Edges]:
    """The legacy stream waits for the blocking streams of its context, and they wait for it."""
    streams = activity.streams
    legacy = is_any(streams.kind, StreamKind.LEGACY)[nodes.stream[items]]
    if legacy.all() or not legacy.any():
        return []
    fences = Neighbours(items[legacy], streams.context[nodes.stream[items[legacy]]])
    items, previous = items[~legacy], previous[~legacy]
    stream = nodes.stream[items]
    before, after = fences.before(items, streams.context[stream]), fences.after(items, streams.context[stream])
    return [
        Edges.of(np.where(before > previous, before, -1), items, Edge.BARRIER),
        Edges.of(_last_before_each(items, stream, after), after, Edge.BARRIER),
    ]


def _drains(items: NodeIds, stream: Ints, context: Ints, drains: NodeIds, drain_context: Ints) -> list[Edges]:
    """Each drain follows the one before it, and the last item that each stream was given since."""
    if not len(drains):
        return []
    lookup = Neighbours(drains, drain_context)
    after = lookup.after(items, context)
    return [
        Edges.of(_last_before_each(items, stream, after), after, Edge.DRAIN),
        Edges.of(lookup.before(drains, drain_context), drains, Edge.DRAIN),
    ]


def _stream_waits(activity: Activity, nodes: Nodes, items: NodeIds, waiting: CallIds) -> Edges:
    items = items[np.isin(nodes.stream[items], activity.calls.stream[waiting])]
    last = Neighbours(items, nodes.stream[items]).before(nodes.entry[waiting], activity.calls.stream[waiting])
    return Edges.of(last, nodes.exit[waiting], Edge.WAIT)


def _synchronous_copies(activity: Activity, nodes: Nodes) -> Edges:
    """A synchronous upload from pageable memory may return before its data arrives, and a device copy never waits."""
    ops = activity.ops
    synchronous = pick(activity.calls_of(CallKind.COPY_SYNC), ops.call, False)
    awaited = activity.ops_of(*TRANSFERS, OpKind.HOST_COPY) & ~(activity.ops_of(OpKind.UPLOAD) & ops.pageable)
    copies = where(synchronous & awaited)
    return Edges.of(nodes.of_op[copies], nodes.exit[ops.call[copies]], Edge.WAIT)


def _as_nodes(values: Floats) -> NodeIds:
    return np.where(np.isfinite(values), values, -1).astype(np.int32)
