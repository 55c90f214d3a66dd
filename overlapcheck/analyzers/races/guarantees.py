"""What CUDA promises about a few rare calls. The timing model leaves these out, but races depend on them."""

import re

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Ints, Neighbours, is_any, mask_of, pick, where
from overlapcheck.analyzers.model.ordering import Edge, Edges, Nodes, Ordering
from overlapcheck.analyzers.window.activity import Activity
from overlapcheck.trace.kinds import CallKind, HostMemory, OpKind
from overlapcheck.trace.model import Trace

GREEN_CONTEXT_CALLS = r"GreenCtx|ExecutionCtx"
_SYNCHRONOUS_PEER_COPY = r"Memcpy(3D)?Peer$"
_NEVER_WAITS = r"BatchAsync$|WithAttributesAsync$"


def rows_named(trace: Trace, pattern: str) -> Bools:
    """By row of `trace.calls`."""
    names = trace.calls["name"]
    matching = [name for name in names.unique().drop_nulls() if re.search(pattern, name)]
    return names.is_in(matching).fill_null(False).to_numpy() if matching else np.zeros(len(names), np.bool_)


def calls_named(activity: Activity, pattern: str) -> Bools:
    return pick(rows_named(activity.trace, pattern), activity.calls.row, False)


def staged_downloads(activity: Activity) -> Ints:
    """Downloads into pageable memory have ended when their call returns, unless it takes attributes or a batch."""
    ops = activity.ops
    waits = pick(~calls_named(activity, _NEVER_WAITS), ops.call, False)
    return where(activity.ops_of(OpKind.DOWNLOAD) & ops.pageable & waits)


def pinned_memsets(activity: Activity) -> Ints:
    """Synchronous memsets of pinned memory, which hold the host."""
    ops, trace = activity.ops, activity.trace
    memsets = where(activity.ops_of(OpKind.MEMSET) & pick(~calls_named(activity, "Async$"), ops.call, False))
    if not len(memsets):
        return memsets
    pinned = trace.allocations.filter(memory="pinned").select(
        "pid", low="address", high=pl.col("address") + pl.col("bytes").cast(pl.UInt64)
    )
    correlations = (
        trace.ops[activity.ops.row[memsets]].select("pid", "correlation", "host_memory").with_columns(op=memsets)
    )
    targets = correlations.join(trace.accesses.select("pid", "correlation", "address"), ["pid", "correlation"])
    inside = targets.join(pinned.unique(), "pid").filter(pl.col("address").is_between("low", "high", closed="left"))
    return np.union1d(inside["op"].to_numpy(), correlations.filter(host_memory=HostMemory.PINNED)["op"].to_numpy())


def further_edges(activity: Activity, ordering: Ordering, memsets: Ints) -> list[Edges]:
    """`memsets` are the `pinned_memsets`, whose calls have return nodes."""
    nodes = ordering.nodes
    return [
        Edges.of(nodes.of_op[memsets], nodes.exit[activity.ops.call[memsets]], Edge.WAIT),
        _pageable_uploads(activity, ordering),
        *_peer_copies(activity, nodes),
        *_green_contexts(activity, nodes),
    ]


def _pageable_uploads(activity: Activity, ordering: Ordering) -> Edges:
    """A synchronous one may return before its data arrives, but not before its stream has come to it."""
    ops, nodes, edges = activity.ops, ordering.nodes, ordering.edges
    synchronous = pick(activity.calls_of(CallKind.COPY_SYNC), ops.call, False)
    uploads = mask_of(nodes.of_op[synchronous & activity.ops_of(OpKind.UPLOAD) & ops.pageable], len(nodes))
    awaited = edges[uploads[edges.target] & is_any(edges.kind, Edge.STREAM, Edge.BARRIER)]
    return Edges.of(awaited.source, nodes.exit[nodes.call[awaited.target]], Edge.WAIT)


def _with_each_stream(activity: Activity, calls: Ints) -> tuple[Ints, Ints]:
    """Pairs each call with each stream of its process."""
    index, stream = np.nonzero(activity.calls.process[calls][:, None] == activity.streams.process)
    return calls[index], stream


def _stream_items(nodes: Nodes) -> Neighbours:
    items = where(nodes.stream >= 0)
    return Neighbours(items, nodes.stream[items])


def _peer_copies(activity: Activity, nodes: Nodes) -> list[Edges]:
    """`cudaMemcpyPeer` follows all earlier work on the devices involved, and all later work follows it."""
    copying = where(calls_named(activity, _SYNCHRONOUS_PEER_COPY) & (activity.calls.op >= 0))
    if not len(copying):
        return []
    call, stream = _with_each_stream(activity, copying)
    copy, items = nodes.of_op[activity.calls.op[call]], _stream_items(nodes)
    return [
        Edges.of(items.before(copy, stream), copy, Edge.BARRIER),
        Edges.of(copy, items.after(copy, stream), Edge.BARRIER),
    ]


def _green_contexts(activity: Activity, nodes: Nodes) -> list[Edges]:
    """A wait for a primary context covers its green contexts. A trace does not name those, so it covers all."""
    if not rows_named(activity.trace, GREEN_CONTEXT_CALLS).any():
        return []
    call, stream = _with_each_stream(activity, where(activity.calls_of(CallKind.DEVICE_SYNC)))
    return [Edges.of(_stream_items(nodes).before(nodes.entry[call], stream), nodes.exit[call], Edge.WAIT)]
