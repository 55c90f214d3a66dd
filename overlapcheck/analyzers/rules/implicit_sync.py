"""A free, an allocation or a module load stalls the pipeline.

Freeing device or pinned memory and loading a module wait for all work on the device, on non-blocking streams too.
Allocating does not wait, but pinning fresh memory takes a millisecond or more. A library call that makes its own
scratch memory does this unseen, and so does a temporary array that goes out of scope.

**Fix.** Allocate once and reuse, or use a pool or stream-ordered memory. Pin once and reuse. Load modules at start-up.

**Prediction.** The calls leave the loop, with the allocation that goes with each free. Calls before the first GPU
operation of the window, or after its last submission, count as set-up and are not reported.
"""

from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Neighbours, mask_of, where
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.diagnosis import Confidence
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.places import by_place
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, how_often, remedy_for
from overlapcheck.analyzers.proposals.wait_edits import held_up
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import MEMORY_CALLS
from overlapcheck.trace.kinds import CallKind, Library

DEVICE_REMEDIES = {
    Library.PYCUDA: Remedy(
        "Allocate once outside the loop, or from a pool. A pool ignores streams, so give each stream its own.",
        "pool = pycuda.tools.DeviceMemoryPool()\nscratch = gpuarray.empty(shape, np.float32, allocator=pool.allocate)",
    ),
    Library.CUPY: Remedy(
        "Keep the memory pool on and do not empty it in the loop, or use stream-ordered memory.",
        "cp.cuda.set_allocator(cp.cuda.MemoryAsyncPool().malloc)",
    ),
    Library.PYTORCH: Remedy(
        "Leave freed memory in the allocator's pool: drop `empty_cache()`, and keep tensor sizes steady.",
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True  # where sizes must vary",
    ),
    Library.CUDA: Remedy(
        "Allocate once outside the loop, or use a pool or stream-ordered memory.",
        "cudaMallocAsync(&scratch, bytes, stream);\ncudaFreeAsync(scratch, stream);",
    ),
}
_PIN_ONCE = "Pin once and reuse: keep a few pinned buffers, and refill one only after its copy has finished."
PINNED_REMEDIES = {
    Library.PYCUDA: Remedy(_PIN_ONCE, "staging = [cuda.pagelocked_empty(shape, np.float32) for _ in streams]"),
    Library.CUPY: Remedy(_PIN_ONCE, "staging = [cupyx.empty_pinned(shape, np.float32) for _ in streams]"),
    Library.PYTORCH: Remedy(_PIN_ONCE, "staging = [torch.empty(shape, pin_memory=True) for _ in range(2)]"),
    Library.CUDA: Remedy(_PIN_ONCE, "for (auto &buffer : staging) cudaMallocHost(&buffer, bytes);"),
}
MODULE_REMEDIES = {
    Library.CUDA: Remedy("Compile and load each kernel once, before the loop. Warm up every shape that the loop uses.")
}
_NOT_RELIED_ON = "The program does not rely on this wait. If it does, wait explicitly where the host reads results."
_FAMILIES = (
    (CallKind.FREE, CallKind.ALLOC, "Allocating and freeing device memory", DEVICE_REMEDIES),
    (CallKind.HOST_FREE, CallKind.HOST_ALLOC, "Pinning and releasing host memory", PINNED_REMEDIES),
    (CallKind.MODULE_LOAD, None, "Loading a module", MODULE_REMEDIES),
)


def propose(model: Model) -> Iterator[Proposal]:
    calls, nodes = model.calls, model.nodes
    inside = model.activity.calls_of(*MEMORY_CALLS) & (calls.instance >= 0)
    if model.instances == 1:
        submitting = where(calls.op >= 0)
        inside &= (np.arange(len(calls)) > submitting.min(initial=len(calls))) & (
            np.arange(len(calls)) < submitting.max(initial=0)
        )
    for release, acquire, what, remedies in _FAMILIES:
        releases = where(inside & model.activity.calls_of(release))
        acquires = where(inside & model.activity.calls_of(*filter(None, [acquire])))
        owner = Neighbours(releases, calls.thread[releases]).after(acquires, calls.thread[acquires])
        if len(releases):
            owner[owner < 0] = releases[-1]
        for group in by_place(model, releases if len(releases) else acquires):
            hoisted = np.union1d(group, acquires[mask_of(group, len(calls))[owner] & (owner >= 0)])
            waited = model.recorded.start[nodes.exit[hoisted]] > calls.start[hoisted]
            frees_and_waits = len(releases) and waited.any() and release != CallKind.MODULE_LOAD
            if len(group) < tuning.rules.REPEATED_MEMORY_CALLS and not frees_and_waits:
                continue
            held_ns = (calls.end - calls.start)[hoisted].sum() / len(np.unique(calls.instance[hoisted]))
            drains = model.edges_into(nodes.exit[hoisted], Edge.IMPLICIT)
            effect = ", mostly waiting for all work on the device" if waited.sum() * 2 >= len(group) else ""
            yield Proposal(
                f"{what} holds the host {how_often(model, group)}, {duration(held_ns)} in all{effect}.",
                remedy_for(model.trace, remedies),
                hoisted,
                held_up(model, group),
                Edit(drop=drains, scale=((nodes.exit[hoisted], 0.0),)),
                count=max(round(len(group) / len(np.unique(calls.instance[group]))), 1),
                confidence=Confidence.PROVEN,
                assumptions=(_NOT_RELIED_ON,) if waited.any() else (),
            )


RULE = Rule(__name__, __doc__, Group.EARLY_SYNCS, propose=propose, lifts=Lifts.NOTHING)
