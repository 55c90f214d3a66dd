"""A free, an allocation or a module load stalls the pipeline.

Freeing device or pinned memory and loading a module wait for all work on the device, on non-blocking streams too.
Allocating does not wait, but pinning fresh memory takes a millisecond or more. A library call that makes its own
scratch memory does this unseen, and so does a temporary array that goes out of scope.

**Fix.** Allocate once and reuse, or use a pool or stream-ordered memory. Pin once and reuse. Load modules at start-up.

**Prediction.** The calls leave the loop, with the allocation that goes with each free. Calls before the first GPU
operation of the window, or after its last submission, count as set-up and are not reported.
"""

import re
from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice import statements
from overlapcheck.analyzers.advice.scene import Scene, scene_of
from overlapcheck.analyzers.base.arrays import Neighbours, mask_of, where
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.diagnosis import Confidence
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.places import by_place
from overlapcheck.analyzers.proposals.lock_edits import with_interpreter_released
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, how_often
from overlapcheck.analyzers.proposals.wait_edits import held_up
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import MEMORY_CALLS
from overlapcheck.trace.kinds import CallKind, Library

_FROM_A_POOL = {
    Library.PYCUDA: "Allocate once outside the loop, or from a pool. A pool ignores streams, so give each its own.",
    Library.CUPY: "Keep CuPy's memory pool on, and do not call `free_all_blocks` in the loop.",
    Library.PYTORCH: (
        "Leave freed memory in PyTorch's pool: keep tensor sizes steady and call no `empty_cache()` in the loop. "
        "Where sizes must vary, set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
    ),
    Library.JAX: "Leave JAX's own allocator on: unset `XLA_PYTHON_CLIENT_ALLOCATOR`.",
    Library.CUDA: "Allocate once outside the loop, or from the stream-ordered pool.",
}
_NOT_RELIED_ON = "The program does not rely on this wait. If it does, wait explicitly where the host reads results."
_FAMILIES = (
    (CallKind.FREE, CallKind.ALLOC, "Allocating and freeing device memory"),
    (CallKind.HOST_FREE, CallKind.HOST_ALLOC, "Pinning and releasing host memory"),
    (CallKind.MODULE_LOAD, None, "Loading a module"),
)


def propose(model: Model) -> Iterator[Proposal]:
    calls, nodes = model.calls, model.nodes
    inside = model.activity.calls_of(*MEMORY_CALLS) & (calls.instance >= 0)
    if model.instances == 1:
        submitting = where(calls.op >= 0)
        inside &= (np.arange(len(calls)) > submitting.min(initial=len(calls))) & (
            np.arange(len(calls)) < submitting.max(initial=0)
        )
    for release, acquire, what in _FAMILIES:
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
                _remedy(release, scene_of(model, hoisted)),
                hoisted,
                held_up(model, group),
                with_interpreter_released(model, Edit(drop=drains, scale=((nodes.exit[hoisted], 0.0),)), hoisted),
                count=max(round(len(group) / len(np.unique(calls.instance[group]))), 1),
                confidence=Confidence.LIKELY if waited.any() else Confidence.PROVEN,
                assumptions=(_NOT_RELIED_ON,) if waited.any() else (),
            )


def _remedy(release: CallKind, scene: Scene) -> Remedy:
    if release == CallKind.MODULE_LOAD:
        return Remedy("Compile and load each kernel once, before the loop. Warm up every shape that the loop uses.")
    if release == CallKind.HOST_FREE:
        text = "Pin once and reuse: keep a few pinned buffers, and refill one only after its copy has finished."
        return Remedy(text, scene.example("upload-ring") if "pin_memory" in scene.code else None)
    if re.fullmatch(r"[\w.()]+\.(empty_cache|free_all_blocks)\(\)", statements.without_comment(scene.code)):
        text = "Delete this call. The pool reuses its free memory by itself; emptying it only helps other processes."
        return Remedy(text, suggestion=scene.suggest("pass"))
    return Remedy(_FROM_A_POOL[scene.library], scene.example("scratch-pool"))


RULE = Rule(__name__, __doc__, Group.EARLY_SYNCS, propose=propose, lifts=Lifts.NOTHING)
