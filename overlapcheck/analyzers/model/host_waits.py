"""Sorts the host's waits into those that the program needs where they stand, and those that come too early."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers.base.arrays import (
    Bools,
    Ints,
    Neighbours,
    changes,
    dense,
    distinct_by,
    group_order,
    inverse,
    is_any,
    largest_by,
    mask_of,
    pick,
    previous_in_group,
    where,
)
from overlapcheck.analyzers.model.dataflow import DataFlow, overlap_on_host, upload_sources
from overlapcheck.analyzers.model.holds import Holds
from overlapcheck.analyzers.model.ordering import Edge, Ordering
from overlapcheck.analyzers.model.peers import Peers
from overlapcheck.analyzers.window.activity import KERNELS, TRANSFERS, WAITS, Activity
from overlapcheck.trace.kinds import CallKind, Library, OpKind, UploadSource

SCALAR_BYTES = 256
"""A download this small is a loss, a residual or a count, not a chunk of data."""
_PARAMETER_BYTES = 1024
_POOLED = (Library.PYTORCH, Library.CUPY, Library.JAX)
_AT_ONCE_NS = 30_000.0


@dataclass(frozen=True, eq=False)
class HostWaits:
    """By call, but for the last two."""

    early: Bools
    """It holds the host while there is more to submit, and nothing shows that the rest depends on it."""
    guards_ring: Bools
    """It waits for an older chunk while a newer one is in flight, as before reusing a slot in a ring of buffers."""
    feedback: Bools
    """What it waits for decides the next upload."""
    download: Ints
    """The latest download since the previous wait: the data that the host may go on to use."""
    completes_copy: Bools
    """A library's blocking copy, made of an asynchronous copy and this wait."""
    ends_step: Bools
    """It is the last wait of its instance, with nothing submitted after it."""
    chunks: Ints
    """By instance: how often an upload leads into a kernel, or a kernel into a download."""
    reuses_buffer: Bools
    """By operation: a copy to or from the same address as the previous chunk's."""


def classify_waits(activity: Activity, ordering: Ordering, holds: Holds, peers: Peers, flow: DataFlow) -> HostWaits:
    calls, ops = activity.calls, activity.ops
    waiting = where(activity.calls_of(*WAITS) | holds.by_copy)
    worker = peers.worker[waiting]

    def nearest(mask: Bools) -> Neighbours:
        among = where(mask & (ops.call >= 0))
        return Neighbours(ops.call[among], peers.op_worker[among])

    following = nearest(np.ones(len(ops), np.bool_)).after(waiting, worker)
    ends_step = pick(calls.instance, following) != calls.instance[waiting]
    # A wait that follows another with no submission between them shares its download.
    fetched = nearest(activity.ops_of(OpKind.DOWNLOAD)).before(waiting + 1, worker)
    stretch = dense(worker, following)
    first_of_stretch = waiting[inverse(stretch, len(waiting))[stretch]]
    earlier = Neighbours(waiting, worker).before(first_of_stretch, worker)
    download = pick(calls.op, np.where(fetched > earlier, fetched, -1))

    sent = nearest(activity.ops_of(OpKind.UPLOAD)).after(waiting, worker)
    launches = nearest(activity.ops_of(*KERNELS))
    kernel = launches.after(waiting, worker)
    upload = pick(calls.op, np.where((sent >= 0) & ((sent < kernel) | (kernel < 0)), sent, -1))
    scalar = (download >= 0) & (ops.bytes[download] <= SCALAR_BYTES)
    sent_so_far = np.cumsum(pick(ops.bytes * activity.ops_of(OpKind.UPLOAD), calls.op, 0))
    steers = scalar & (upload >= 0) & (sent_so_far[kernel] - sent_so_far[waiting] <= _PARAMETER_BYTES)
    source = upload_sources(activity, pick(calls.site, pick(ops.call, upload)))
    feedback = overlap_on_host(activity, upload, download) & ~is_any(source, UploadSource.REFILL)
    feedback |= steers & (source < 0)
    feedback |= (download >= 0) & is_any(source, UploadSource.DOWNLOAD)

    chunks, completes_copy = _chunks(activity, flow), _completes_copy(activity)
    open_ended = _open_ended(activity, waiting, ends_step, scalar, download, chunks, completes_copy)
    early = (calls.instance[waiting] >= 0) & (following >= 0) & (~ends_step | open_ended) & ~feedback
    early &= ~_joins_streams(activity, peers, waiting)
    awaited = np.full(len(calls), len(calls), np.int32)
    on_streams = ordering.edges[(ordering.edges.kind == Edge.WAIT)]
    on_streams = on_streams[ordering.nodes.stream[on_streams.source] >= 0]
    awaited[ordering.nodes.call[on_streams.target]] = ordering.nodes.call[on_streams.source]
    newest = nearest(activity.ops_of(*TRANSFERS)).before(waiting, worker), launches.before(waiting, worker)
    ring = early & (np.minimum(*newest) > awaited[waiting])
    by_call = np.full(len(calls), -1, np.int32)
    by_call[waiting] = download
    return HostWaits(
        early=mask_of(waiting[early & ~ring], len(calls)),
        guards_ring=mask_of(waiting[ring], len(calls)),
        feedback=mask_of(waiting[feedback], len(calls)),
        download=by_call,
        completes_copy=completes_copy,
        ends_step=mask_of(waiting[ends_step], len(calls)),
        chunks=chunks,
        reuses_buffer=_reuses_buffer(activity, peers, flow),
    )


def _chunks(activity: Activity, flow: DataFlow) -> Ints:
    ops, count = activity.ops, len(activity.selection.instances)
    chunks = np.zeros(count, np.int64)
    for partner in (flow.consumer, flow.producer):
        copies = where((partner >= 0) & (ops.instance >= 0))
        largest = largest_by(ops.instance[copies], ops.bytes[copies], count)[ops.instance[copies]]
        copies = copies[(ops.bytes[copies] > SCALAR_BYTES) & (4 * ops.bytes[copies] >= largest)]  # not labels or losses
        chunks = np.maximum(chunks, distinct_by(ops.instance[copies], partner[copies], count))
    return chunks


def _open_ended(
    activity: Activity,
    waiting: Ints,
    ends_step: Bools,
    scalar: Bools,
    download: Ints,
    chunks: Ints,
    completes_copy: Bools,
) -> Bools:
    """Whether a wait at an instance's end is only one more wait of a loop, rather than the intended end of a step."""
    calls, ops = activity.calls, activity.ops
    instance, count = calls.instance[waiting], len(chunks)
    single = pick(chunks <= 1, instance, False)
    if activity.selection.deliberate:
        at_once = calls.start[waiting] - calls.end[pick(ops.call, download)] < _AT_ONCE_NS
        uploads = where(activity.ops_of(OpKind.UPLOAD) & (ops.instance >= 0))
        batch_bytes = pick(np.bincount(ops.instance[uploads], ops.bytes[uploads], count), instance, 0)
        blocking = completes_copy[waiting] | activity.calls_of(CallKind.COPY_SYNC)[waiting]
        summary = blocking & (10 * pick(ops.bytes, download, np.inf) < batch_bytes)
        reads_value = single & ((scalar & at_once) | summary)
        submitting = where(calls.op >= 0)
        stream = pick(ops.stream, pick(calls.op, pick(submitting, np.searchsorted(submitting, waiting, "right") - 1)))
        last = where(ends_step & (instance >= 0))
        last = last[changes(instance[last])]
        rotating = (
            len(last) > 2 and bool(changes(stream[last])[1:].all()) and len(np.unique(calls.thread[waiting[last]])) == 1
        )
        open_ended = reads_value | (single & rotating)
    else:
        habit = dense(calls.kind[waiting], calls.site[waiting])
        open_ended = single | np.isin(habit, habit[~ends_step])
    closed = mask_of(instance[ends_step & ~open_ended], count)
    return np.asarray(~pick(closed, instance, True))


def _joins_streams(activity: Activity, peers: Peers, waiting: Ints) -> Bools:
    """A wait that gathers several peer streams with no copies of their own is a barrier between iterations."""
    ops, streams = activity.ops, len(activity.streams.id)
    fed = mask_of(ops.stream[activity.ops_of(*TRANSFERS) & (ops.instance >= 0)], streams)
    kernels = where(activity.ops_of(*KERNELS) & (peers.is_chunk_stream & ~fed)[ops.stream] & (ops.call >= 0))
    gathered_by = Neighbours(waiting, peers.worker[waiting]).after(ops.call[kernels], peers.op_worker[kernels])
    joins = distinct_by(gathered_by, ops.stream[kernels], len(activity.calls)) > 1
    # One wait for each stream in a row is one barrier.
    order = waiting[group_order(peers.worker[waiting])]
    row = np.cumsum(activity.calls.previous[order] != np.r_[-2, order[:-1]][: len(order)]) - 1
    joins[order] = (np.bincount(row, joins[order], len(order)) > 0)[row]
    return np.asarray(joins[waiting])


def _completes_copy(activity: Activity) -> Bools:
    calls, ops = activity.calls, activity.ops
    waits = where(activity.calls_of(CallKind.STREAM_SYNC) & (calls.previous >= 0))
    before = calls.previous[waits]
    copy = calls.op[before]
    data = activity.ops_of(OpKind.UPLOAD) | (activity.ops_of(OpKind.DOWNLOAD) & (ops.bytes > SCALAR_BYTES))
    library = activity.trace.info.library in (Library.PYTORCH, Library.CUPY)
    together = (calls.site[waits] == calls.site[before]) & (calls.start[waits] - calls.end[before] < _AT_ONCE_NS)
    if (calls.site >= 0).any():
        line = dense(*(activity.trace.sites[name].rank("dense").fill_null(0).to_numpy() for name in ("file", "line")))
        together = (calls.site[waits] >= 0) & (pick(line, calls.site[waits]) == pick(line, calls.site[before]))
    return mask_of(waits[pick(data, copy, False) & together & library], len(calls))


def _names_its_buffers(activity: Activity, copies: Ints) -> Bools:
    """A library's pool hands out the same address again by itself, and safely. Only a named destination is reuse."""
    if activity.trace.info.library not in _POOLED:
        return np.ones(len(copies), np.bool_)
    named = activity.trace.sites["code"].str.contains(r"copy_\(|\.set\(|out=|copy_(from|to)").fill_null(False)
    return pick(named.to_numpy(), pick(activity.calls.site, activity.ops.call[copies]), False)


def _reuses_buffer(activity: Activity, peers: Peers, flow: DataFlow) -> Bools:
    ops = activity.ops
    copies = flow.in_order[(activity.ops_of(*TRANSFERS) & (ops.bytes > SCALAR_BYTES))[flow.in_order]]
    partner = np.maximum(flow.consumer, flow.producer)[copies]
    chunk = dense(peers.op_worker[copies], ops.kind[copies], partner)
    previous_chunk = np.full(len(copies) + 1, -1, np.int32)
    firsts = where(previous_in_group(chunk) < 0)
    ahead = previous_in_group(dense(peers.op_worker[copies[firsts]], ops.kind[copies[firsts]]))
    previous_chunk[chunk[firsts]] = pick(chunk[firsts], ahead)
    reuses = np.zeros(len(ops), np.bool_)
    own_buffers = _names_its_buffers(activity, copies)
    pooled = activity.trace.info.library in _POOLED
    for column in ("source", "destination"):
        address = np.where(own_buffers, activity.op_column(column, 0)[copies], 0)
        last_use = previous_in_group(dense(peers.op_worker[copies], ops.kind[copies], address))
        fresh_result = activity.ops_of(OpKind.DOWNLOAD)[copies] & pooled & (column == "source")
        reuses[copies] |= (
            (address > 0) & ~fresh_result & (last_use >= 0) & (pick(chunk, last_use) == previous_chunk[chunk])
        )
    return reuses
