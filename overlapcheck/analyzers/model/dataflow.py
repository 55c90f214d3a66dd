"""The data flow that every fix must keep, as far as a trace shows it.

Kernels stay in order unless they are on sibling streams or threads. Only copies move: an upload stays before the
kernel that it feeds, and a download after the kernel that it reads.
"""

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
    pick,
    previous_in_group,
    run_ids,
    where,
)
from overlapcheck.analyzers.base.ids import NodeIds, OpIds
from overlapcheck.analyzers.base.tables import numbers
from overlapcheck.analyzers.model.ordering import Edge, Edges, Node, Ordering
from overlapcheck.analyzers.model.siblings import Siblings
from overlapcheck.analyzers.window.activity import KERNELS, TRANSFERS, Activity
from overlapcheck.trace.kinds import OpKind, StreamKind, UploadSource

_UPLOAD, _WORK, _DOWNLOAD = range(3)


@dataclass(frozen=True, eq=False)
class DataFlow:
    edges: Edges
    in_order: OpIds
    """The operations in the order of their submission."""
    track: Ints
    """By operation: equal for those of one stream and one worker."""
    consumer: OpIds
    """By operation: the work that an upload feeds."""
    producer: OpIds
    """By operation: the work that a download reads."""
    separable_from: OpIds
    """By operation: the one ahead of it on its stream, where only sharing the stream ties the two."""
    joins_streams: Bools
    """By operation: a legacy-stream kernel that several streams lead into, so its barrier carries data."""


@dataclass(frozen=True, eq=False)
class _Chunks:
    """By operation: the kernel that each copy belongs with."""

    consumer: OpIds
    producer: OpIds


_Pairs = list[tuple[OpIds, OpIds]]
"""Operations, and beside each the one that must follow it."""


def trace_data_flow(activity: Activity, ordering: Ordering, siblings: Siblings) -> DataFlow:
    ops, nodes = activity.ops, ordering.nodes
    in_order = nodes.op[nodes.op >= 0]
    track = dense(ops.stream, siblings.op_worker) if siblings.is_worker.any() else ops.stream
    ahead_on_stream = _ahead_in(ops.stream, in_order)
    stage = _stages(activity, ahead_on_stream)
    uploads, downloads = where(stage == _UPLOAD), where(stage == _DOWNLOAD)
    chunks = _paired_breadth_first(activity, in_order, track, stage, _nearest_work(ordering, track, stage))
    ahead_in_stage = _ahead_in(track * 3 + stage, in_order)
    pairs: _Pairs = [
        (np.where(ahead_in_stage != ahead_on_stream, ahead_in_stage, -1), np.arange(len(ops), dtype=np.int32)),
        (uploads, chunks.consumer[uploads]),
        (chunks.producer[downloads], downloads),
        _reloads(activity, ordering, uploads, downloads),
    ]
    joins_streams = np.zeros(len(ops), np.bool_)
    tracks, processes = (np.count_nonzero(np.bincount(ids[ops.instance >= 0])) for ids in (track, ops.process))
    if tracks > processes:
        chunks, across_streams = _copies_across_streams(activity, ordering, siblings, chunks)
        joins_streams, across_barriers = _kernels_across_barriers(activity, ordering, siblings, in_order)
        pairs += [*across_streams, *_kernels_across_waits(activity, ordering, siblings, in_order), *across_barriers]
    edges = Edges.joined(Edges.of(pick(nodes.of_op, a), pick(nodes.of_op, b), Edge.DATA) for a, b in pairs)
    separable_from = np.where(_separable(activity, siblings, stage, ahead_on_stream), ahead_on_stream, -1)
    return DataFlow(edges, in_order, track, chunks.consumer, chunks.producer, separable_from, joins_streams)


def _ahead_in(group: Ints, in_order: OpIds) -> OpIds:
    """By operation: the one of its group that was submitted before it."""
    ahead = np.full(len(group), -1, np.int32)
    ahead[in_order] = pick(in_order, previous_in_group(group[in_order]))
    return ahead


def _stages(activity: Activity, ahead_on_stream: OpIds) -> Ints:
    """By operation: upload, work or download. A host function right after a download consumes it, and goes with it."""
    stage = np.full(len(activity.ops), _WORK, np.int8)
    stage[activity.ops_of(OpKind.UPLOAD)], stage[activity.ops_of(OpKind.DOWNLOAD)] = _UPLOAD, _DOWNLOAD
    stage[activity.ops_of(OpKind.HOST_FUNCTION) & (pick(stage, ahead_on_stream) == _DOWNLOAD)] = _DOWNLOAD
    return stage


def _nearest_work(ordering: Ordering, track: Ints, stage: Ints) -> _Chunks:
    """An upload feeds the next work on its track, and a download reads the previous."""
    nodes = ordering.nodes
    uploads, downloads = where(stage == _UPLOAD), where(stage == _DOWNLOAD)
    work = Neighbours(nodes.of_op[stage == _WORK], track[stage == _WORK])
    consumer, producer = np.full((2, len(stage)), -1, np.int32)
    consumer[uploads] = pick(nodes.op, work.after(nodes.of_op[uploads], track[uploads]))
    producer[downloads] = pick(nodes.op, work.before(nodes.of_op[downloads], track[downloads]))
    return _Chunks(consumer, producer)


def _separable(activity: Activity, siblings: Siblings, stage: Ints, ahead: OpIds) -> Bools:
    """By operation: only sharing a stream ties it to the one `ahead` of it there."""
    ops, ahead_stage = activity.ops, pick(stage, ahead)
    other_worker = pick(siblings.op_worker, ahead) != siblings.op_worker
    between_workers = other_worker & siblings.from_worker & siblings.from_worker[ahead]
    round_trip = (ahead_stage == _UPLOAD) & (stage == _DOWNLOAD) & ~other_worker
    host_function = activity.ops_of(OpKind.HOST_FUNCTION) & (stage == _WORK)
    same_graph = pick(ops.call, ahead) == ops.call
    tied = round_trip | host_function | pick(host_function, ahead, False) | same_graph
    return np.asarray((ahead >= 0) & ((ahead_stage != stage) | between_workers) & ~tied)


def overlap_on_host(activity: Activity, uploads: OpIds, downloads: OpIds) -> Bools:
    """Whether each upload reads host memory that the download beside it wrote."""
    source, destination = activity.op_column("source", 0)[uploads], activity.op_column("destination", 0)[downloads]
    size = activity.ops.bytes.astype(np.uint64)
    known = (uploads >= 0) & (downloads >= 0) & (source > 0) & (destination > 0)
    return np.asarray(known & (source < destination + size[downloads]) & (destination < source + size[uploads]))


def upload_sources(activity: Activity, sites: Ints) -> Ints:
    """A code of `UploadSource` for each site."""
    return pick(numbers(activity.trace.sites["upload_source"]), sites)


def _reloads(activity: Activity, ordering: Ordering, uploads: OpIds, downloads: OpIds) -> tuple[OpIds, OpIds]:
    """An upload follows the latest download to the host address that it reads."""
    node, process = ordering.nodes.of_op, activity.ops.process
    both = np.r_[uploads, downloads]
    address = np.r_[activity.op_column("source", 0)[uploads], activity.op_column("destination", 0)[downloads]]
    buffer = dense(process[both], address)
    last = Neighbours(node[downloads], buffer[len(uploads) :]).before(node[uploads], buffer[: len(uploads)])
    site = pick(activity.calls.site, activity.ops.call[uploads])
    refilled = is_any(upload_sources(activity, site), UploadSource.REFILL)
    return np.where((address[: len(uploads)] > 0) & ~refilled, pick(ordering.nodes.op, last), -1), uploads


def _paired_breadth_first(activity: Activity, in_order: OpIds, track: Ints, stage: Ints, nearest: _Chunks) -> _Chunks:
    """All uploads, then as many equal kernels, then as many downloads: the n-th of each belong together."""
    order = in_order[group_order(track[in_order])]
    consumer, producer = nearest.consumer.copy(), nearest.producer.copy()
    first = where(changes(track[order], stage[order]))
    length, kind = np.diff(np.r_[first, len(order)]), stage[order[first]]
    middle = 1 + where((kind[:-2] == _UPLOAD) & (kind[1:-1] == _WORK) & (kind[2:] == _DOWNLOAD) & (length[1:-1] > 1))
    chunks = length[middle]
    whole = (length[middle - 1] % chunks == 0) & (length[middle + 1] % chunks == 0)
    middle = middle[whole & (track[order[first[middle - 1]]] == track[order[first[middle + 1]]])]
    names = activity.op_column("name") if len(middle) else track
    for run in middle:
        ups, kernels, downs = (order[first[n] : first[n] + length[n]] for n in (run - 1, run, run + 1))
        if (names[kernels] == names[kernels[0]]).all():
            consumer[ups] = np.repeat(kernels, len(ups) // len(kernels))
            producer[downs] = np.repeat(kernels, len(downs) // len(kernels))
    return _Chunks(consumer, producer)


def _copies_across_streams(
    activity: Activity, ordering: Ordering, siblings: Siblings, chunks: _Chunks
) -> tuple[_Chunks, _Pairs]:
    """A copy that is not part of a chunk goes with the nearest kernels that the program ordered it against."""
    ops, nodes = activity.ops, ordering.nodes
    is_kernel, is_upload = activity.ops_of(*KERNELS), activity.ops_of(OpKind.UPLOAD)
    is_download = activity.ops_of(OpKind.DOWNLOAD)
    in_chunk = siblings.is_chunk_stream[ops.stream] | siblings.from_worker
    paired = in_chunk & ((chunks.consumer >= 0) | (chunks.producer >= 0) | ~activity.ops_of(*TRANSFERS))
    unpaired = ~is_kernel & ~paired
    if not unpaired.any():
        return chunks, []
    kernels, writers = where(is_kernel), where(unpaired & ~is_download)
    readers = where(unpaired & ~is_upload & ~activity.ops_of(OpKind.MEMSET))

    def on_another_stream(nearest: NodeIds, of: OpIds) -> OpIds:
        found = pick(nodes.op, nearest[nodes.of_op[of]])
        return np.where(pick(ops.stream, found) == ops.stream[of], -1, found)

    next_kernel = on_another_stream(ordering.first_after(nodes.of_op[kernels]), writers)
    previous_kernel = on_another_stream(ordering.last_before(nodes.of_op[kernels]), readers)
    # Every stream that runs after a shared upload may read it, so each one's first kernel waits for it.
    previous_writer = on_another_stream(ordering.last_before(nodes.of_op[writers]), kernels)
    previous_writer[previous_in_group(dense(previous_writer, ops.stream[kernels])) >= 0] = -1
    consumer, producer = chunks.consumer.copy(), chunks.producer.copy()
    consumer[writers] = np.where((consumer[writers] < 0) & is_upload[writers], next_kernel, consumer[writers])
    producer[readers] = np.where((producer[readers] < 0) & is_download[readers], previous_kernel, producer[readers])
    return _Chunks(consumer, producer), [(writers, next_kernel), (previous_kernel, readers), (previous_writer, kernels)]


def _kernels_across_waits(activity: Activity, ordering: Ordering, siblings: Siblings, in_order: OpIds) -> _Pairs:
    """Kernels of streams with different roles keep the order that a host wait gave them.

    A run is a worker's consecutive kernels on sibling streams. Indices here are positions in `kernels`.
    """
    ops, nodes = activity.ops, ordering.nodes
    kernels = in_order[activity.ops_of(*KERNELS)[in_order]]
    kernels = kernels[group_order(siblings.op_worker[kernels])]
    worker, node, stream = siblings.op_worker[kernels], nodes.of_op[kernels], ops.stream[kernels]
    role = siblings.stream_class[stream]
    begins_run = changes(worker, role)
    if begins_run.sum() == len(np.unique(worker)):
        return []
    run, first_of_run = run_ids(begins_run), where(begins_run)
    awaited_at: NodeIds = ordering.first_after(where(nodes.kind == Node.RETURN))[node]

    # Each kernel precedes the first of another role that was submitted once the host had waited for it.
    following = pick(inverse(node, len(nodes)), Neighbours(node, worker).after(awaited_at, worker))
    following = np.where(role[following] == role, np.r_[first_of_run, -1][run[following] + 1], following)
    following[(awaited_at < 0) | (pick(worker, following) != worker)] = -1
    # And it follows the last kernel of the run before its own, if the host had waited for that one.
    ahead = first_of_run[run] - 1
    ahead_awaited_at = pick(awaited_at, ahead)
    ahead[(pick(worker, ahead) != worker) | (ahead_awaited_at < 0) | (ahead_awaited_at > node)] = -1
    # Stream order implies all but the last edge out of a stream, and all but the first into one.
    following[inverse(previous_in_group(dense(following, stream)), len(kernels)) >= 0] = -1
    ahead[previous_in_group(dense(ahead, stream)) >= 0] = -1
    return [(kernels, pick(kernels, following)), (pick(kernels, ahead), kernels)]


def _kernels_across_barriers(
    activity: Activity, ordering: Ordering, siblings: Siblings, in_order: OpIds
) -> tuple[Bools, _Pairs]:
    """A legacy-stream kernel between chunks belongs to the chunk before it. Other kernels keep their order."""
    ops, nodes = activity.ops, ordering.nodes
    is_kernel = activity.ops_of(*KERNELS)
    legacy = is_any(activity.streams.kind, StreamKind.LEGACY)[ops.stream]
    fences = where(legacy & is_kernel)
    if not (ordering.edges.kind == Edge.BARRIER).any() or not len(fences):
        return np.zeros(len(ops), np.bool_), []
    blocking = where(is_kernel & is_any(activity.streams.kind, StreamKind.BLOCKING)[ops.stream])
    context = activity.streams.context[ops.stream]
    gathered_by = Neighbours(nodes.of_op[fences], context[fences]).after(nodes.of_op[blocking], context[blocking])
    leading_in = distinct_by(gathered_by, ops.stream[blocking], len(nodes))
    joins_streams = legacy & is_kernel & (leading_in[nodes.of_op] > 1)
    others, at = nodes.of_op[is_kernel & ~legacy], nodes.of_op[fences]
    before, after = pick(nodes.op, ordering.last_before(others)[at]), pick(nodes.op, ordering.first_after(others)[at])
    stream = pick(ops.stream, before)
    resumed = pick(nodes.op, Neighbours(nodes.of_op[in_order], ops.stream[in_order]).after(at, stream))
    next_chunk = (before >= 0) & (siblings.stream_class[stream] == siblings.stream_class[ops.stream[after]])
    uploads = Neighbours(nodes.of_op[activity.ops_of(OpKind.UPLOAD)], ops.process[activity.ops_of(OpKind.UPLOAD)])
    upload = pick(nodes.op, uploads.before(at, ops.process[fences]))
    begins_chunk = pick(nodes.of_op, upload) > pick(nodes.of_op, before)
    return joins_streams, [
        (np.where(begins_chunk & next_chunk, -1, before), fences),
        (upload, fences),
        (fences, np.where(begins_chunk & next_chunk, -1, resumed)),
        (fences, np.where(next_chunk & ~begins_chunk, -1, after)),
    ]
