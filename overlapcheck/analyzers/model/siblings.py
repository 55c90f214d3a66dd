"""Finds siblings: streams, or threads, that run the same kernels.

Siblings work on separate chunks, so their kernels need no order among them. Any other stream has a role of its own,
such as copying or communicating, and its kernels keep their order against the rest.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Ints, dense, pick, where
from overlapcheck.analyzers.window.activity import KERNELS, Activity


@dataclass(frozen=True, eq=False)
class Siblings:
    stream_class: Ints
    """By stream: equal for siblings."""
    is_chunk_stream: Bools
    """By stream: it has a sibling."""
    is_worker: Bools
    """By thread: it has a sibling."""
    worker: Ints
    """By call: its thread if that has a sibling. The other threads of a process count as one."""
    op_worker: Ints
    """By operation: the `worker` of its call."""
    from_worker: Bools
    """By operation: a thread with a sibling submitted it."""


def find_siblings(activity: Activity) -> Siblings:
    calls, ops = activity.calls, activity.ops
    kernels = where(activity.ops_of(*KERNELS) & (ops.instance >= 0))
    names = activity.op_column("name")[kernels]
    thread_process = np.zeros(int(calls.thread.max()) + 1, np.int32)
    thread_process[calls.thread] = calls.process
    stream_class, is_chunk_stream = _by_kernel_names(ops.stream[kernels], names, activity.streams.process)
    _, is_worker = _by_kernel_names(pick(calls.thread, ops.call[kernels]), names, thread_process)
    processes = int(calls.process.max(initial=0)) + int(ops.process.max(initial=0)) + 1
    worker = np.where(is_worker, processes + np.arange(len(is_worker), dtype=np.int32), thread_process)[calls.thread]
    op_worker = np.where(ops.call >= 0, worker[ops.call], ops.process)
    return Siblings(stream_class, is_chunk_stream, is_worker, worker, op_worker, op_worker >= processes)


def _by_kernel_names(member: Ints, names: Ints, process: Ints) -> tuple[Ints, Bools]:
    """For each stream or thread, a class that it shares with its siblings, and whether it has any."""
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
