"""A synchronous copy holds the host while other work could be submitted.

`cudaMemcpy` and its relatives return only when the copy is done, and the copy itself waits for earlier work on the
default stream. The GPU runs out of work each time. PyTorch's `.to()`, `.cuda()` and `.cpu()`, CuPy's `.get()`, and
PyCUDA's `In`, `Out`, `get` and `set` all block in this way unless told otherwise.

**Fix.** Use the asynchronous form on a stream, and wait once where the results are used. The host buffer must be
pinned for the call to return early, and must stay untouched until that wait. A constant, such as
`torch.tensor([0.5], device="cuda")`, is uploaded in this way each time: make it once.

**Prediction.** The host goes on at once. Kernels keep their order, and each step still ends with its work done. A copy
whose data decides the next upload is left alone, and one whose data is sent or gives a size is `early-sync`'s note.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from overlapcheck.analyzers.advice.copies import copy_remedy, is_tiny
from overlapcheck.analyzers.advice.waits import liftable, reads_values, wait_remedy
from overlapcheck.analyzers.base.arrays import Ints, mask_of, pick, where
from overlapcheck.analyzers.base.ids import OpIds
from overlapcheck.analyzers.base.phrases import size
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.places import by_place
from overlapcheck.analyzers.proposals.lock_edits import with_lock_released
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, how_often
from overlapcheck.analyzers.proposals.wait_edits import (
    completes_value_read,
    independence,
    lift,
    on_borrowed_stream,
)
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.trace.kinds import CallKind, OpKind


def propose(model: Model) -> Iterator[Proposal]:
    ops, synchronous = model.ops, model.activity.calls_of(CallKind.COPY_SYNC)
    copy = np.where(synchronous, model.calls.op, pick(model.calls.op, model.calls.previous))
    blocking = liftable(model) & (synchronous | model.waits.completes_copy) & ~completes_value_read(model)
    downloads = pick(model.activity.ops_of(OpKind.DOWNLOAD), copy, False)
    for direction, noun in ((~downloads, "upload"), (downloads, "download")):
        for calls in by_place(model, where(blocking & direction & (copy >= 0))):
            copies, edit = copy[calls], _made_asynchronous(model, calls)
            if noun == "upload" and is_tiny(model, copies):
                edit = _with_no_staging(model, edit, copies)
            only_values = noun == "download" and reads_values(model, calls)
            yield Proposal(
                f"A synchronous {noun} of {size(float(ops.bytes[copies].mean()))} holds the host before it has "
                f"submitted the next work, {how_often(model, calls)}.",
                wait_remedy(model, calls) if only_values else copy_remedy(model, copies),
                calls,
                copies,
                edit,
                assumptions=independence(model, calls),
            )


def _with_no_staging(model: Model, edit: Edit, uploads: OpIds) -> Edit:
    """A value that is made once, or that the driver takes at the call, holds the host for nothing."""
    staging = model.edges_into(model.nodes.exit[model.ops.call[uploads]], Edge.STAGING)
    return replace(edit, drop=np.r_[edit.drop, staging])


def _made_asynchronous(model: Model, calls: Ints) -> Edit:
    """The wait goes. A copy that takes its chunk's stream also leaves the legacy stream, and that stream's barrier."""
    edges, same_place = model.edges, np.isin(model.calls.site, model.calls.site[calls])
    holders = where(same_place & model.activity.calls_of(CallKind.COPY_SYNC))
    edit = with_lock_released(model, lift(model, calls), holders)
    moved = on_borrowed_stream(model) & pick(same_place, model.ops.call, False) & (model.ops.instance >= 0)
    if not moved.any():
        return edit
    leaving = mask_of(model.nodes.of_op[moved], len(model.nodes))
    fences = (edges.kind == Edge.BARRIER) & (leaving[edges.source] | leaving[edges.target])
    turns = model.edges_into(model.nodes.of_op[moved & (model.flow.separable_from >= 0)], Edge.STREAM)
    return replace(edit, drop=np.concatenate([edit.drop, where(fences), turns]))


RULE = Rule(__name__, __doc__, Group.EARLY_SYNCS, propose=propose, lifts=Lifts.HOST_WAITS)
