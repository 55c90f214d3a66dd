"""The data flow that every fix must keep, as far as a trace shows it.

Kernels stay in order unless they are on peer streams or peer threads. Only copies move: an upload stays before the
kernel that it feeds, and a download after the kernel that it reads.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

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
from overlapcheck.analyzers.model.ordering import Edge, Edges, Node, Ordering
from overlapcheck.analyzers.model.peers import Peers
from overlapcheck.analyzers.window.activity import KERNELS, TRANSFERS, Activity
from overlapcheck.trace.kinds import OpKind, StreamKind, UploadSource

_UPLOAD, _WORK, _DOWNLOAD = range(3)


@dataclass(frozen=True, eq=False)
class DataFlow:
    edges: Edges
    in_order: Ints
    """The operations in the order of their submission."""
    track: Ints
    """By operation: equal for those of one stream and one worker."""
    consumer: Ints
    """By operation: the work that an upload feeds."""
    producer: Ints
    """By operation: the work that a download reads."""
    separable_from: Ints
    """By operation: the one ahead of it on its stream, where only sharing the stream ties the two."""
    joins_streams: Bools
    """By operation: a legacy-stream kernel that several streams lead into, so its barrier carries data."""


def trace_data_flow(activity: Activity, ordering: Ordering, peers: Peers) -> DataFlow:
    ops, nodes = activity.ops, ordering.nodes
    in_order = nodes.op[nodes.op >= 0]
    stage = np.full(len(ops), _WORK, np.int8)
    stage[activity.ops_of(OpKind.UPLOAD)], stage[activity.ops_of(OpKind.DOWNLOAD)] = _UPLOAD, _DOWNLOAD
    track = dense(ops.stream, peers.op_worker) if peers.is_worker.any() else ops.stream

    def ahead_in(group: Ints) -> Ints:
        ahead = np.full(len(ops), -1, np.int32)
        ahead[in_order] = pick(in_order, previous_in_group(group[in_order]))
        return ahead

    on_stream, callback = ahead_in(ops.stream), activity.ops_of(OpKind.HOST_FUNCTION)
    stage[callback & (pick(stage, on_stream) == _DOWNLOAD)] = _DOWNLOAD  # it consumes the download
    callback &= stage == _WORK
    same_stage = ahead_in(track * 3 + stage)
    uploads, downloads = where(stage == _UPLOAD), where(stage == _DOWNLOAD)
    work = Neighbours(nodes.of_op[stage == _WORK], track[stage == _WORK])
    consumer, producer = np.full((2, len(ops)), -1, np.int32)
    consumer[uploads] = pick(nodes.op, work.after(nodes.of_op[uploads], track[uploads]))
    producer[downloads] = pick(nodes.op, work.before(nodes.of_op[downloads], track[downloads]))
    _pair_breadth_first(activity, in_order[group_order(track[in_order])], track, stage, consumer, producer)

    ahead_stage = pick(stage, on_stream)
    other_worker = pick(peers.op_worker, on_stream) != peers.op_worker
    between_workers = other_worker & peers.from_worker & peers.from_worker[on_stream]
    round_trip = (ahead_stage == _UPLOAD) & (stage == _DOWNLOAD) & ~other_worker
    tied = round_trip | callback | pick(callback, on_stream, False) | (pick(ops.call, on_stream) == ops.call)
    separable = (on_stream >= 0) & ((ahead_stage != stage) | between_workers) & ~tied

    everything = np.arange(len(ops), dtype=np.int32)
    pairs = [
        (np.where(same_stage != on_stream, same_stage, -1), everything),
        (uploads, consumer[uploads]),
        (producer[downloads], downloads),
        _reloads(activity, ordering, uploads, downloads),
    ]
    joins_streams = np.zeros(len(ops), np.bool_)
    tracks, processes = (np.count_nonzero(np.bincount(ids[ops.instance >= 0])) for ids in (track, ops.process))
    if tracks > processes:
        pairs += _copies_across_streams(activity, ordering, peers, consumer, producer)
        pairs += _kernels_across_waits(activity, ordering, peers, in_order)
        joins_streams, across_barrier = _kernels_across_barriers(activity, ordering, peers, in_order)
        pairs += across_barrier
    edges = Edges.joined(Edges.of(pick(nodes.of_op, a), pick(nodes.of_op, b), Edge.DATA) for a, b in pairs)
    return DataFlow(edges, in_order, track, consumer, producer, np.where(separable, on_stream, -1), joins_streams)


def overlap_on_host(activity: Activity, uploads: Ints, downloads: Ints) -> Bools:
    """Whether each upload reads host memory that the download beside it wrote."""
    source, destination = activity.op_column("source", 0)[uploads], activity.op_column("destination", 0)[downloads]
    size = activity.ops.bytes.astype(np.uint64)
    known = (uploads >= 0) & (downloads >= 0) & (source > 0) & (destination > 0)
    return np.asarray(known & (source < destination + size[downloads]) & (destination < source + size[uploads]))


def upload_sources(activity: Activity, sites: Ints) -> Ints:
    """A code of `UploadSource` for each site."""
    return pick(activity.trace.sites["upload_source"].to_physical().cast(pl.Int8).fill_null(-1).to_numpy(), sites)


def _reloads(activity: Activity, ordering: Ordering, uploads: Ints, downloads: Ints) -> tuple[Ints, Ints]:
    """An upload follows the latest download to the host address that it reads."""
    node, process = ordering.nodes.of_op, activity.ops.process
    both = np.r_[uploads, downloads]
    address = np.r_[activity.op_column("source", 0)[uploads], activity.op_column("destination", 0)[downloads]]
    buffer = dense(process[both], address)
    last = Neighbours(node[downloads], buffer[len(uploads) :]).before(node[uploads], buffer[: len(uploads)])
    site = pick(activity.calls.site, activity.ops.call[uploads])
    refilled = is_any(upload_sources(activity, site), UploadSource.REFILL)
    return np.where((address[: len(uploads)] > 0) & ~refilled, pick(ordering.nodes.op, last), -1), uploads


def _pair_breadth_first(
    activity: Activity, order: Ints, track: Ints, stage: Ints, consumer: Ints, producer: Ints
) -> None:
    """All uploads, then as many equal kernels, then as many downloads: the n-th of each belong together."""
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


def _copies_across_streams(
    activity: Activity, ordering: Ordering, peers: Peers, consumer: Ints, producer: Ints
) -> list[tuple[Ints, Ints]]:
    """A copy that is not part of a chunk goes with the nearest kernels that the program ordered it against."""
    ops, nodes = activity.ops, ordering.nodes
    is_kernel = activity.ops_of(*KERNELS)
    kernels = where(is_kernel)
    in_chunk = peers.is_chunk_stream[ops.stream] | peers.from_worker
    paired = in_chunk & ((consumer >= 0) | (producer >= 0) | ~activity.ops_of(*TRANSFERS))
    loose = ~is_kernel & ~paired
    if not loose.any():
        return []
    writers, readers = (
        where(loose & ~activity.ops_of(OpKind.DOWNLOAD)),
        where(loose & ~activity.ops_of(OpKind.UPLOAD, OpKind.MEMSET)),
    )
    fed = pick(nodes.op, ordering.first_after(nodes.of_op[kernels])[nodes.of_op[writers]])
    read = pick(nodes.op, ordering.last_before(nodes.of_op[kernels])[nodes.of_op[readers]])
    feeder = pick(nodes.op, ordering.last_before(nodes.of_op[writers])[nodes.of_op[kernels]])
    # Every stream that runs after a shared upload may read it, so each one's first kernel waits for it.
    first = previous_in_group(dense(feeder, ops.stream[kernels])) < 0
    fed[pick(ops.stream, fed) == ops.stream[writers]] = -1
    read[pick(ops.stream, read) == ops.stream[readers]] = -1
    feeder[~first | (pick(ops.stream, feeder) == ops.stream[kernels])] = -1
    consumer[writers] = np.where(
        (consumer[writers] < 0) & activity.ops_of(OpKind.UPLOAD)[writers], fed, consumer[writers]
    )
    producer[readers] = np.where(
        (producer[readers] < 0) & activity.ops_of(OpKind.DOWNLOAD)[readers], read, producer[readers]
    )
    return [(writers, fed), (read, readers), (feeder, kernels)]


def _kernels_across_waits(
    activity: Activity, ordering: Ordering, peers: Peers, in_order: Ints
) -> list[tuple[Ints, Ints]]:
    """Kernels of streams with different roles keep the order that a host wait gave them."""
    ops, nodes = activity.ops, ordering.nodes
    kernels = in_order[activity.ops_of(*KERNELS)[in_order]]
    kernels = kernels[group_order(peers.op_worker[kernels])]
    worker, node = peers.op_worker[kernels], nodes.of_op[kernels]
    begins = changes(worker, peers.stream_class[ops.stream[kernels]])
    if begins.sum() == len(np.unique(worker)):
        return []
    run, first = run_ids(begins), where(begins)
    released = ordering.first_after(where(nodes.kind == Node.RETURN))[node]
    place = inverse(node, len(nodes))

    following = pick(place, Neighbours(node, worker).after(released, worker))
    same_role = peers.stream_class[ops.stream[pick(kernels, following)]] == peers.stream_class[ops.stream[kernels]]
    following = np.where(same_role, np.r_[first, -1][run[following] + 1], following)
    following[(released < 0) | (pick(worker, following) != worker)] = -1
    ahead = first[run] - 1
    ahead[(pick(worker, ahead) != worker) | (pick(released, ahead) < 0) | (pick(released, ahead) > node)] = -1
    following[inverse(previous_in_group(dense(following, ops.stream[kernels])), len(kernels)) >= 0] = -1
    ahead[previous_in_group(dense(ahead, ops.stream[kernels])) >= 0] = -1
    return [(kernels, pick(kernels, following)), (pick(kernels, ahead), kernels)]


def _kernels_across_barriers(
    activity: Activity, ordering: Ordering, peers: Peers, in_order: Ints
) -> tuple[Bools, list[tuple[Ints, Ints]]]:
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
    next_chunk = (before >= 0) & (peers.stream_class[stream] == peers.stream_class[ops.stream[after]])
    fed = Neighbours(nodes.of_op[activity.ops_of(OpKind.UPLOAD)], ops.process[activity.ops_of(OpKind.UPLOAD)])
    upload = pick(nodes.op, fed.before(at, ops.process[fences]))
    fresh = pick(nodes.of_op, upload) > pick(nodes.of_op, before)  # it follows an upload, so it begins that chunk
    return joins_streams, [
        (np.where(fresh & next_chunk, -1, before), fences),
        (upload, fences),
        (fences, np.where(fresh & next_chunk, -1, resumed)),
        (fences, np.where(next_chunk & ~fresh, -1, after)),
    ]
