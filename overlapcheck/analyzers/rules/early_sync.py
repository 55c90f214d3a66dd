"""The host waits before it has submitted independent work.

While the host waits for a stream or an event, it submits nothing, so the other engines run dry and every stream still
forms one line. Reading a single value waits too: `.item()`, `float(x)`, `if x > 0`, printing a tensor, and indexing
with a boolean mask, which must learn the size of its result.

**Fix.** Submit everything first, and wait once where the results are used. If the host needs each result, wait for the
previous chunk after submitting the current one. Keep a loss or a residual on the GPU, and read it every few steps.

**Prediction.** The waits go and the data flow stays: kernels keep their order unless they are the same kernels on
separate streams. A wait at the end of a marked step is kept, unless it only reads a value. A wait whose download
decides the next upload is never reported. That is so where the Python source computes the upload from the download,
where the two share host memory that nothing refills, and where both are tiny. A wait for an older chunk, as in a ring
of buffers, gets only a note.
"""

from collections.abc import Iterator

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import pick, where
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.places import by_place
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role, how_often, remedy_for
from overlapcheck.analyzers.proposals.wait_edits import (
    EDGE_REMEDIES,
    covers_several_streams,
    held_up,
    independence,
    lift,
    orders_streams,
    value_reads,
    with_buffers,
)
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import WAITS
from overlapcheck.trace.kinds import CallKind, Library

_DEFER = "Submit every chunk first, then wait once where the results are used."
REMEDIES = {
    Library.PYCUDA: Remedy(
        _DEFER, "for chunk in chunks:\n    submit(chunk)\nfor stream in streams:\n    stream.synchronize()"
    ),
    Library.CUPY: Remedy(
        _DEFER, "for chunk, stream in work:\n    with stream:\n        submit(chunk)\ncp.cuda.Device().synchronize()"
    ),
    Library.PYTORCH: Remedy(_DEFER, "for batch in batches:\n    submit(batch)\ntorch.cuda.synchronize()"),
    Library.CUDA: Remedy(
        _DEFER, "for (int i = 0; i < chunks; i++) submit(i, streams[i % n]);\ncudaDeviceSynchronize();"
    ),
}
_KEEP_ON_GPU = "Keep the value on the GPU and read it later: after the loop, or every few iterations."
VALUE_REMEDIES = {
    Library.PYCUDA: Remedy(
        _KEEP_ON_GPU, "cuda.memcpy_dtoh_async(pinned_values[i : i + 1], value, stream)  # read after the loop"
    ),
    Library.CUPY: Remedy(_KEEP_ON_GPU, "history.append(value)  # not float(value)\nvalues = cp.stack(history).get()"),
    Library.PYTORCH: Remedy(
        f"{_KEEP_ON_GPU} Replace boolean-mask indexing with `torch.where`.",
        "total += loss.detach()  # not loss.item()\nkept = torch.where(mask, x, 0)  # not x[mask]",
    ),
    Library.CUDA: Remedy(_KEEP_ON_GPU, "cudaMemcpyAsync(&pinned[i], value, size, cudaMemcpyDeviceToHost, stream);"),
}


def propose(model: Model) -> Iterator[Proposal]:
    waits = model.activity.calls_of(*WAITS) & ~covers_several_streams(model) & ~model.waits.completes_copy
    reads = value_reads(model) & model.activity.calls_of(CallKind.COPY_ASYNC)
    for calls in by_place(model, where(model.waits.early & (waits | reads))):
        fetched = pick(model.ops.bytes, model.waits.download[calls], float("inf"))
        counted = calls[waits[calls]] if waits[calls].any() else calls
        if (fetched <= tuning.model.SCALAR_BYTES).mean() > 0.5:
            what, remedy = "reads a value back from the GPU", remedy_for(model.trace, VALUE_REMEDIES)
        else:
            remedy = remedy_for(model.trace, EDGE_REMEDIES if orders_streams(model, counted) else REMEDIES)
            what, remedy = "waits for the GPU", with_buffers(model, remedy, calls)
        yield Proposal(
            f"The host {what} before it submits the next work, {how_often(model, counted)}.",
            remedy,
            counted,
            held_up(model, counted),
            lift(model, calls),
            assumptions=independence(model, calls),
        )
    guards = where(model.waits.guards_ring)
    if len(guards):
        yield Proposal(
            f"The host waits for an older chunk before it submits the next, {how_often(model, guards)}.",
            Remedy("Keep the wait, which protects a buffer, and add buffers so that more chunks are in flight."),
            guards,
            held_up(model, guards),
            lift(model, guards),
            Role.OPTION,
        )


RULE = Rule(__name__, __doc__, Group.EARLY_SYNCS, propose=propose, lifts=Lifts.HOST_WAITS)
