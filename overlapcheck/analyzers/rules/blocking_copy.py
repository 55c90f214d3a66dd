"""A synchronous copy holds the host while other work could be submitted.

`cudaMemcpy` and its relatives return only when the copy is done, and the copy itself waits for earlier work on the
default stream. The GPU runs out of work each time. PyTorch's `.to()`, `.cuda()` and `.cpu()`, CuPy's `.get()`, and
PyCUDA's `In`, `Out`, `get` and `set` all block in this way unless told otherwise.

**Fix.** Use the asynchronous form on a stream, and wait once where the results are used. The host buffer must be
pinned for the call to return early, and must stay untouched until that wait.

**Prediction.** The host goes on at once. Kernels keep their order, and each step still ends with its work done. A copy
whose data decides the next upload is left alone.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from overlapcheck.analyzers.base.arrays import Ints, mask_of, pick, where
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.places import by_place
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, how_often, remedy_for
from overlapcheck.analyzers.proposals.wait_edits import independence, lift, on_borrowed_stream, with_buffers
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.trace.kinds import CallKind, Library

REMEDIES = {
    Library.PYCUDA: Remedy(
        "Use the `_async` copy on a stream (`In`, `Out`, `get` and `set` block), and wait once, where it is used.",
        "cuda.memcpy_htod_async(device, host, stream)\ncuda.memcpy_dtoh_async(result, device, stream)",
    ),
    Library.CUPY: Remedy(
        "Copy on a stream without blocking, then wait once where the results are used.",
        "gpu.set(host, stream)\ngpu.get(stream, out=result, blocking=False)",
    ),
    Library.PYTORCH: Remedy(
        "Copy with `non_blocking=True`, and wait once before the host reads a result.",
        "batch = batch.to('cuda', non_blocking=True)\nresults[i].copy_(output, non_blocking=True)",
    ),
    Library.CUDA: Remedy(
        "Use the asynchronous copy on a stream, then wait once where the results are used.",
        "cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, stream);",
    ),
}


def propose(model: Model) -> Iterator[Proposal]:
    synchronous = model.activity.calls_of(CallKind.COPY_SYNC)
    for calls in by_place(model, where(model.waits.early & (synchronous | model.waits.completes_copy))):
        yield Proposal(
            f"A synchronous copy holds the host before it has submitted the next work, {how_often(model, calls)}.",
            with_buffers(model, remedy_for(model.trace, REMEDIES), calls),
            calls,
            _copies(model, calls),
            _made_asynchronous(model, calls),
            assumptions=independence(model, calls),
        )


def _copies(model: Model, calls: Ints) -> Ints:
    """A library's blocking copy is submitted by the call before its wait."""
    ops = model.calls.op[np.where(model.waits.completes_copy[calls], model.calls.previous[calls], calls)]
    return np.asarray(ops[ops >= 0])


def _made_asynchronous(model: Model, calls: Ints) -> Edit:
    """The wait goes. A copy that takes its chunk's stream also leaves the legacy stream, and that stream's barrier."""
    edit, edges = lift(model, calls), model.edges
    same_place = np.isin(model.calls.site, model.calls.site[calls])
    moved = on_borrowed_stream(model) & pick(same_place, model.ops.call, False) & (model.ops.instance >= 0)
    if not moved.any():
        return edit
    leaving = mask_of(model.nodes.of_op[moved], len(model.nodes))
    fences = (edges.kind == Edge.BARRIER) & (leaving[edges.source] | leaving[edges.target])
    turns = model.edges_into(model.nodes.of_op[moved & (model.flow.separable_from >= 0)], Edge.STREAM)
    return replace(edit, drop=np.concatenate([edit.drop, where(fences), turns]))


RULE = Rule(__name__, __doc__, Group.EARLY_SYNCS, propose=propose, lifts=Lifts.HOST_WAITS)
