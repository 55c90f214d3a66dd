"""How many chunks of data a step moves, and whether consecutive chunks share a buffer."""

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import (
    Bools,
    Ints,
    dense,
    distinct_by,
    largest_by,
    pick,
    previous_in_group,
    where,
)
from overlapcheck.analyzers.base.ids import OpIds
from overlapcheck.analyzers.model.dataflow import DataFlow
from overlapcheck.analyzers.model.siblings import Siblings
from overlapcheck.analyzers.window.activity import TRANSFERS, Activity
from overlapcheck.trace.kinds import Library, OpKind

_POOLED = (Library.PYTORCH, Library.CUPY, Library.JAX)


def count_chunks(activity: Activity, flow: DataFlow) -> Ints:
    """By instance: how often an upload leads into a kernel, or a kernel into a download."""
    ops, instances = activity.ops, len(activity.selection.instances)
    chunks = np.zeros(instances, np.int64)
    for kernel in (flow.consumer, flow.producer):
        copies = where((kernel >= 0) & (ops.instance >= 0))
        size, instance = ops.bytes[copies], ops.instance[copies]
        largest = largest_by(instance, size, instances)[instance]
        copies = copies[(size > tuning.model.SCALAR_BYTES) & (size >= tuning.model.CHUNK_SIZE_SHARE * largest)]
        chunks = np.maximum(chunks, distinct_by(ops.instance[copies], kernel[copies], instances))
    return chunks


def reuses_buffer(activity: Activity, siblings: Siblings, flow: DataFlow) -> Bools:
    """By operation: a copy to or from the same address as the previous chunk's."""
    ops = activity.ops
    copies = flow.in_order[(activity.ops_of(*TRANSFERS) & (ops.bytes > tuning.model.SCALAR_BYTES))[flow.in_order]]
    worker, direction = siblings.op_worker[copies], ops.kind[copies]
    chunk = dense(worker, direction, np.maximum(flow.consumer, flow.producer)[copies])
    previous_chunk = _previous_chunks(chunk, dense(worker, direction))
    own_buffers = _names_its_buffers(activity, copies)
    result_from_pool = activity.ops_of(OpKind.DOWNLOAD)[copies] & (activity.trace.info.library in _POOLED)
    reuses = np.zeros(len(ops), np.bool_)
    for column, named in (("source", ~result_from_pool), ("destination", True)):
        address = np.where(own_buffers, activity.op_column(column, 0)[copies], 0)
        last_use = previous_in_group(dense(worker, direction, address))
        reuses[copies] |= (address > 0) & named & (last_use >= 0) & (pick(chunk, last_use) == previous_chunk)
    return reuses


def _previous_chunks(chunk: Ints, series: Ints) -> Ints:
    """For each copy, the chunk that came before its own in its series."""
    firsts = where(previous_in_group(chunk) < 0)
    previous = np.full(len(chunk) + 1, -1, np.int32)
    previous[chunk[firsts]] = pick(chunk[firsts], previous_in_group(series[firsts]))
    return previous[chunk]


def _names_its_buffers(activity: Activity, copies: OpIds) -> Bools:
    """A library's pool hands out the same address again by itself, and safely. Only a named destination is reuse."""
    if activity.trace.info.library not in _POOLED:
        return np.ones(len(copies), np.bool_)
    named = activity.trace.sites["code"].str.contains(r"copy_\(|\.set\(|\bout=|copy_(from|to)").fill_null(False)
    return pick(named.to_numpy(), pick(activity.calls.site, activity.ops.call[copies]), False)
