"""Finds streams and threads that run the same kernels. Such peers work on separate chunks; others have roles."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Ints, dense, pick, where
from overlapcheck.analyzers.window.activity import KERNELS, Activity


@dataclass(frozen=True, eq=False)
class Peers:
    stream_class: Ints
    """By stream: equal for peers."""
    is_chunk_stream: Bools
    """By stream: it has a peer."""
    is_worker: Bools
    """By thread: it has a peer."""
    worker: Ints
    """By call: its thread if that has a peer. The other threads of a process count as one."""
    op_worker: Ints
    from_worker: Bools
    """By operation: a thread with a peer submitted it."""


def find_peers(activity: Activity) -> Peers:
    calls, ops = activity.calls, activity.ops
    kernels = where(activity.ops_of(*KERNELS) & (ops.instance >= 0))
    names = activity.op_column("name")[kernels]
    thread_process = np.zeros(int(calls.thread.max()) + 1, np.int32)
    thread_process[calls.thread] = calls.process
    stream_class, is_chunk_stream = _classes(ops.stream[kernels], names, activity.streams.process)
    _, is_worker = _classes(pick(calls.thread, ops.call[kernels]), names, thread_process)
    processes = int(calls.process.max(initial=0)) + int(ops.process.max(initial=0)) + 1
    worker = np.where(is_worker, processes + np.arange(len(is_worker), dtype=np.int32), thread_process)[calls.thread]
    op_worker = np.where(ops.call >= 0, worker[ops.call], ops.process)
    return Peers(stream_class, is_chunk_stream, is_worker, worker, op_worker, op_worker >= processes)


def _classes(member: Ints, names: Ints, process: Ints) -> tuple[Ints, Bools]:
    sets = (
        pl.DataFrame({"member": member, "name": names})
        .filter(pl.col("member") >= 0)
        .unique()
        .group_by("member")
        .agg((pl.col("name").hash() // 2**24).sum().cast(pl.Int64))
    )
    signature = -1 - np.arange(len(process), dtype=np.int64)
    signature[sets["member"].to_numpy()] = sets["name"].to_numpy()
    classes = dense(process, signature)
    return classes, np.bincount(classes)[classes] > 1
