"""What the rules about early waits share: the edit that lifts a wait, and what must be said with it."""

from dataclasses import replace

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Neighbours, is_any, mask_of, pick, where
from overlapcheck.analyzers.base.ids import CallIds, OpIds
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge, Node
from overlapcheck.analyzers.model.recorded import TimedEdges
from overlapcheck.analyzers.proposals.proposals import Remedy
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.window.activity import KERNELS, WAITS
from overlapcheck.trace.kinds import CallKind, OpKind, StreamKind

_DOUBLE_BUFFER = "Double-buffer first: consecutive chunks use the same buffer, so alternate between two or three."


def lift(model: Model, waits: CallIds) -> Edit:
    """The waits go. An instance still ends with all its work done, unless its last wait is among them."""
    reopened = model.calls.instance[waits[model.waits.ends_step[waits] & ~model.waits.guards_ring[waits]]]
    returns = model.nodes.exit[waits]
    reads = model.nodes.exit[waits[value_reads(model)[waits]]]
    alike = np.isin(model.calls.site, model.calls.site[waits[model.calls.op[waits] >= 0]]) & ~model.waits.feedback
    copies = pick(alike, model.ops.call, False)  # the step's last copy changes with the others on its line
    dropped = (
        model.edges_into(np.r_[returns, model.nodes.of_op[copies]], Edge.WAIT),
        model.edges_into(reads, Edge.STAGING),
        model.edges_into(model.boundaries[1][reopened], Edge.CLOSING),
    )
    return Edit(drop=np.concatenate(dropped), scale=((returns[model.calls.op[waits] < 0], 0.0),))


def value_reads(model: Model) -> Bools:
    """By call: a small download that the program waits for. It is a wait, whatever the memory."""
    ops = model.ops
    small = model.activity.ops_of(OpKind.DOWNLOAD) & (ops.bytes <= tuning.rules.SMALL_COPY_BYTES)
    awaited = mask_of(model.calls.previous[model.activity.calls_of(*WAITS)], len(model.calls))
    by_library = mask_of(model.calls.previous[model.waits.completes_copy], len(model.calls))
    scalar = pick(ops.bytes, model.calls.op, np.inf) <= tuning.model.SCALAR_BYTES
    meant_to_wait = (awaited & scalar) | by_library | model.activity.calls_of(CallKind.COPY_SYNC)
    return mask_of(ops.call[small], len(model.calls)) & model.holds.by_copy & meant_to_wait


def completes_value_read(model: Model) -> Bools:
    """By call: the wait with which a library ends one of the `value_reads`."""
    return np.asarray(model.waits.completes_copy & pick(value_reads(model), model.calls.previous, False))


def tiny_blocking_uploads(model: Model) -> Bools:
    """By operation: an upload of a few values that the program waits for. It too is a wait, whatever the memory."""
    blocks = mask_of(model.calls.previous[model.waits.completes_copy], len(model.calls))
    blocks |= model.activity.calls_of(CallKind.COPY_SYNC)
    tiny = model.activity.ops_of(OpKind.UPLOAD) & (model.ops.bytes <= tuning.model.PARAMETER_BYTES)
    return np.asarray(tiny & pick(blocks, model.ops.call, False))


def on_borrowed_stream(model: Model) -> Bools:
    """By operation: a synchronous copy on the legacy stream whose kernels run elsewhere. Its fix moves it to them."""
    activity, ops = model.activity, model.ops
    computes = mask_of(ops.stream[activity.ops_of(*KERNELS) & (ops.instance >= 0)], len(activity.streams.id))
    borrowed = is_any(activity.streams.kind, StreamKind.LEGACY) & ~computes
    synchronous = activity.calls_of(CallKind.COPY_SYNC) & model.holds.by_copy
    return np.asarray(borrowed[ops.stream] & pick(synchronous & ~model.waits.feedback, ops.call, False))


def covers_several_streams(model: Model) -> Bools:
    """By call: a device-wide wait in a process that uses more than one stream in the window."""
    used = np.unique(model.ops.stream[model.ops.instance >= 0])
    streams = np.bincount(model.activity.streams.process[used], minlength=int(model.calls.process.max()) + 1)
    return model.activity.calls_of(CallKind.DEVICE_SYNC) & (streams > 1)[model.calls.process]


def orders_streams(model: Model, waits: CallIds) -> bool:
    """Most of these waits stand between a producer and a consumer on another stream: an event must replace them."""
    nodes, edges = model.nodes, model.edges[model.edges.kind == Edge.DATA]
    edges = edges[nodes.stream[edges.source] != nodes.stream[edges.target]]
    returns = nodes.exit[waits]
    spanning = np.searchsorted(edges.source, returns) - np.searchsorted(np.sort(edges.target), returns)
    return bool((spanning > 0).mean() > 0.5)


def narrow(model: Model, waits: CallIds) -> Edit:
    """These device-wide waits become waits for the latest operation that their own thread submitted."""
    calls, nodes = model.calls, model.nodes
    edges = model.edges_into(nodes.exit[waits], Edge.WAIT)
    submitting = where(calls.op >= 0)
    latest = pick(calls.op, Neighbours(submitting, calls.thread[submitting]).before(waits, calls.thread[waits]))
    latest[pick(model.ops.end, latest) > calls.end[waits]] = -1  # it ran on a device that the wait did not include
    return Edit(
        drop=edges[nodes.kind[model.edges.source[edges]] == Node.DRAIN],
        add=(TimedEdges.of(pick(nodes.of_op, latest), nodes.exit[waits], Edge.WAIT),),
    )


def held_up(model: Model, waits: CallIds) -> OpIds:
    """The operations that were submitted right after these waits."""
    submitting = where(model.calls.op >= 0)
    following = np.searchsorted(submitting, waits, "right")
    return model.calls.op[submitting[following[following < len(submitting)]]]


def with_buffers(model: Model, remedy: Remedy, calls: CallIds) -> Remedy:
    """Puts double buffering first where the chunks around these calls share a buffer."""
    reusing = model.ops.instance[model.waits.reuses_buffer & (model.ops.instance >= 0)]
    affected = pick(mask_of(reusing, model.instances), model.calls.instance[calls], False)
    return replace(remedy, buffering=_DOUBLE_BUFFER) if affected.mean() > 0.5 else remedy


def independence(model: Model, waits: CallIds) -> tuple[str, ...]:
    """What lifting these waits takes for granted."""
    if (model.waits.download[waits] >= 0).any():
        return ("What is submitted next does not depend on the downloaded data, so the host can use it later.",)
    return ("The host does not touch the buffers of the unfinished work before its next wait.",)
