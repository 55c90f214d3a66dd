"""Sorts the host's waits into those that the program needs where they are, and those that come too early."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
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
    mask_of,
    pick,
    where,
)
from overlapcheck.analyzers.base.ids import CallIds, OpIds
from overlapcheck.analyzers.model.chunks import count_chunks, reuses_buffer
from overlapcheck.analyzers.model.dataflow import DataFlow, overlap_on_host, upload_sources
from overlapcheck.analyzers.model.holds import Holds
from overlapcheck.analyzers.model.ordering import Edge, Ordering
from overlapcheck.analyzers.model.siblings import Siblings
from overlapcheck.analyzers.window.activity import KERNELS, TRANSFERS, WAITS, Activity
from overlapcheck.trace.kinds import CallKind, Library, OpKind, UploadSource


@dataclass(frozen=True, eq=False)
class HostWaits:
    """By call, but for the last two."""

    early: Bools
    """It holds the host while there is more to submit, and nothing shows that the rest depends on it."""
    guards_ring: Bools
    """It waits for an older chunk while a newer one is in flight, as before reusing a slot in a ring of buffers."""
    feedback: Bools
    """What it waits for decides the next upload."""
    download: OpIds
    """The latest download since the previous wait: the data that the host may go on to use."""
    completes_copy: Bools
    """A library's blocking copy, made of an asynchronous copy and this wait."""
    ends_step: Bools
    """It is the last wait of its instance, with nothing submitted after it."""
    chunks: Ints
    """By instance: how often an upload leads into a kernel, or a kernel into a download."""
    reuses_buffer: Bools
    """By operation: a copy to or from the same address as the previous chunk's."""


@dataclass(frozen=True, eq=False)
class _Waits:
    """The calls that wait, and what the same worker submits around each. The arrays are by wait."""

    call: CallIds
    worker: Ints
    instance: Ints
    next_submission: CallIds
    next_launch: CallIds
    previous_launch: CallIds
    previous_transfer: CallIds
    download: OpIds
    """The latest one since the previous wait."""
    upload: OpIds
    """The next one, if it comes before the next kernel."""
    ends_step: Bools
    reads_scalar: Bools


def classify_waits(
    activity: Activity, ordering: Ordering, holds: Holds, siblings: Siblings, flow: DataFlow
) -> HostWaits:
    waits = _find_waits(activity, holds, siblings)
    chunks, completes_copy = count_chunks(activity, flow), _completes_copy(activity)
    feedback = _decides_next_upload(activity, waits)
    more_to_submit = (waits.instance >= 0) & (waits.next_submission >= 0)
    meant_as_end = waits.ends_step & _step_is_meant_to_end(activity, waits, chunks, completes_copy)
    avoidable = more_to_submit & ~meant_as_end & ~feedback & ~_joins_streams(activity, siblings, waits)
    for_older_chunk = _leaves_newer_work_running(activity, ordering, waits)

    def by_call(mask: Bools) -> Bools:
        return mask_of(waits.call[mask], len(activity.calls))

    download = np.full(len(activity.calls), -1, np.int32)
    download[waits.call] = waits.download
    return HostWaits(
        early=by_call(avoidable & ~for_older_chunk),
        guards_ring=by_call(avoidable & for_older_chunk),
        feedback=by_call(feedback),
        download=download,
        completes_copy=completes_copy,
        ends_step=by_call(waits.ends_step),
        chunks=chunks,
        reuses_buffer=reuses_buffer(activity, siblings, flow),
    )


def _find_waits(activity: Activity, holds: Holds, siblings: Siblings) -> _Waits:
    calls, ops = activity.calls, activity.ops
    waiting: CallIds = where(activity.calls_of(*WAITS) | holds.by_copy)
    worker = siblings.worker[waiting]

    def submissions(*kinds: OpKind) -> Neighbours:
        submitted = where((ops.call >= 0) & (activity.ops_of(*kinds) if kinds else True))
        return Neighbours(ops.call[submitted], siblings.op_worker[submitted])

    next_submission = submissions().after(waiting, worker)
    # Waits with no submission between them share one download.
    in_a_row = dense(worker, next_submission)
    first_of_row = waiting[inverse(in_a_row, len(waiting))[in_a_row]]
    wait_before_row = Neighbours(waiting, worker).before(first_of_row, worker)
    download_call = submissions(OpKind.DOWNLOAD).before(waiting + 1, worker)  # a blocking copy is its own download
    download = pick(calls.op, np.where(download_call > wait_before_row, download_call, -1))

    launches = submissions(*KERNELS)
    next_launch, upload_call = launches.after(waiting, worker), submissions(OpKind.UPLOAD).after(waiting, worker)
    uploads_first = (upload_call >= 0) & ((upload_call < next_launch) | (next_launch < 0))
    return _Waits(
        call=waiting,
        worker=worker,
        instance=calls.instance[waiting],
        next_submission=next_submission,
        next_launch=next_launch,
        previous_launch=launches.before(waiting, worker),
        previous_transfer=submissions(*TRANSFERS).before(waiting, worker),
        download=download,
        upload=pick(calls.op, np.where(uploads_first, upload_call, -1)),
        ends_step=pick(calls.instance, next_submission) != calls.instance[waiting],
        reads_scalar=(download >= 0) & (ops.bytes[download] <= tuning.model.SCALAR_BYTES),
    )


def _decides_next_upload(activity: Activity, waits: _Waits) -> Bools:
    """By wait. The program's source says so, or else shared host memory or the sizes of the two copies do."""
    calls, ops = activity.calls, activity.ops
    source = upload_sources(activity, pick(calls.site, pick(ops.call, waits.upload)))
    computed_from_download = (waits.download >= 0) & is_any(source, UploadSource.DOWNLOAD)
    same_memory = overlap_on_host(activity, waits.upload, waits.download) & ~is_any(source, UploadSource.REFILL)
    uploaded_so_far = np.cumsum(pick(ops.bytes * activity.ops_of(OpKind.UPLOAD), calls.op, 0))
    until_next_kernel = uploaded_so_far[waits.next_launch] - uploaded_so_far[waits.call]
    both_tiny = waits.reads_scalar & (waits.upload >= 0) & (until_next_kernel <= tuning.model.PARAMETER_BYTES)
    return np.asarray(computed_from_download | same_memory | (both_tiny & (source < 0)))


def _step_is_meant_to_end(activity: Activity, waits: _Waits, chunks: Ints, completes_copy: Bools) -> Bools:
    """By wait: its instance ends with a wait that is intended, and is not just one more wait of a loop."""
    one_chunk = pick(chunks <= 1, waits.instance, False)
    if activity.selection.deliberate:
        incidental = one_chunk & (_reads_a_value(activity, waits, completes_copy) | _steps_rotate(activity, waits))
    else:
        place = dense(activity.calls.kind[waits.call], activity.calls.site[waits.call])
        also_waits_mid_step = np.isin(place, place[~waits.ends_step])
        incidental = one_chunk | also_waits_mid_step
    meant_to_end = mask_of(waits.instance[waits.ends_step & ~incidental], len(chunks))
    return pick(meant_to_end, waits.instance, True)


def _reads_a_value(activity: Activity, waits: _Waits, completes_copy: Bools) -> Bools:
    """By wait: it only fetches a number, as `.item()` does, or a result that is small beside the batch."""
    calls, ops = activity.calls, activity.ops
    since_download = calls.start[waits.call] - calls.end[pick(ops.call, waits.download)]
    fetches_number = waits.reads_scalar & (since_download < tuning.model.SAME_STATEMENT_NS)
    uploads = where(activity.ops_of(OpKind.UPLOAD) & (ops.instance >= 0))
    uploaded = np.bincount(ops.instance[uploads], ops.bytes[uploads], len(activity.selection.instances))
    small = pick(ops.bytes, waits.download, np.inf) < tuning.model.SUMMARY_SIZE_SHARE * pick(
        uploaded, waits.instance, 0
    )
    blocking_copy = (completes_copy | activity.calls_of(CallKind.COPY_SYNC))[waits.call]
    return np.asarray(fetches_number | (blocking_copy & small))


def _steps_rotate(activity: Activity, waits: _Waits) -> bool:
    """One thread gives each step another stream than the last, so the steps are chunks that were meant to overlap."""
    calls = activity.calls
    closing = waits.call[waits.ends_step & (waits.instance >= 0)]
    closing = closing[changes(calls.instance[closing])]
    submitting = where(calls.op >= 0)
    last_submission = pick(submitting, np.searchsorted(submitting, closing, "right") - 1)
    stream = pick(activity.ops.stream, pick(calls.op, last_submission))
    return len(closing) > 2 and bool(changes(stream).all()) and len(np.unique(calls.thread[closing])) == 1


def _leaves_newer_work_running(activity: Activity, ordering: Ordering, waits: _Waits) -> Bools:
    """By wait: a copy and a kernel have both been submitted since the work that it waits for."""
    nodes, calls = ordering.nodes, len(activity.calls)
    edges = ordering.edges[ordering.edges.kind == Edge.WAIT]
    edges = edges[nodes.stream[edges.source] >= 0]
    awaited_call = np.full(calls, calls, np.int32)
    awaited_call[nodes.call[edges.target]] = nodes.call[edges.source]
    return np.asarray(np.minimum(waits.previous_transfer, waits.previous_launch) > awaited_call[waits.call])


def _joins_streams(activity: Activity, siblings: Siblings, waits: _Waits) -> Bools:
    """By wait: it gathers several sibling streams with no copies of their own, as a barrier between iterations does."""
    ops = activity.ops
    has_copies = mask_of(ops.stream[activity.ops_of(*TRANSFERS) & (ops.instance >= 0)], len(activity.streams.id))
    only_computes = siblings.is_chunk_stream & ~has_copies
    kernels = where(activity.ops_of(*KERNELS) & only_computes[ops.stream] & (ops.call >= 0))
    next_wait = Neighbours(waits.call, waits.worker).after(ops.call[kernels], siblings.op_worker[kernels])
    joins = distinct_by(next_wait, ops.stream[kernels], len(activity.calls)) > 1
    # One wait for each stream in a row is one barrier.
    by_worker = waits.call[group_order(waits.worker)]
    follows_a_wait = activity.calls.previous[by_worker] == np.r_[-2, by_worker[:-1]][: len(by_worker)]
    row = np.cumsum(~follows_a_wait) - 1
    joins[by_worker] = (np.bincount(row, joins[by_worker], len(by_worker)) > 0)[row]
    return np.asarray(joins[waits.call])


def _completes_copy(activity: Activity) -> Bools:
    """By call: the wait with which PyTorch or CuPy makes a copy of data blocking."""
    calls, ops = activity.calls, activity.ops
    if activity.trace.info.library not in (Library.PYTORCH, Library.CUPY):
        return np.zeros(len(calls), np.bool_)
    waits = where(activity.calls_of(CallKind.STREAM_SYNC) & (calls.previous >= 0))
    before = calls.previous[waits]
    large_download = activity.ops_of(OpKind.DOWNLOAD) & (ops.bytes > tuning.model.SCALAR_BYTES)
    after_copy = pick(activity.ops_of(OpKind.UPLOAD) | large_download, calls.op[before], False)
    if (calls.site >= 0).any():
        line = dense(*(activity.trace.sites[name].rank("dense").fill_null(0).to_numpy() for name in ("file", "line")))
        one_statement = (calls.site[waits] >= 0) & (pick(line, calls.site[waits]) == pick(line, calls.site[before]))
    else:
        one_statement = calls.start[waits] - calls.end[before] < tuning.model.SAME_STATEMENT_NS
    return mask_of(waits[after_copy & one_statement], len(calls))
