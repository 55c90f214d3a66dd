"""An operation on the legacy default stream fences the blocking streams.

The legacy stream waits for all blocking streams, and they wait for it. One memset, copy or library kernel without a
stream therefore ends all overlap at that point. Streams are blocking unless created otherwise, and PyCUDA's `gpuarray`
arithmetic always runs on the legacy stream.

**Fix.** Put the operation on the stream of the chunk that it belongs to. Non-blocking streams lift the barrier too,
but also any ordering that the program relied on, so add an event wherever data crosses.

**Prediction.** The barrier goes. A legacy kernel stays in order with the chunk beside it, and one that several streams
lead into may be a real join, so it gets only a note. Synchronous copies are `blocking-copy`'s.
"""

from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers.advice.scene import scene_of
from overlapcheck.analyzers.base.arrays import Ints, is_any, pick, where
from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role, how_often
from overlapcheck.analyzers.proposals.wait_edits import on_borrowed_stream
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.trace.kinds import CallKind, StreamKind


def propose(model: Model) -> Iterator[Proposal]:
    nodes, edges, streams = model.nodes, model.edges, model.activity.streams
    barriers = where(edges.kind == Edge.BARRIER)
    into_fence = is_any(streams.kind, StreamKind.LEGACY)[nodes.stream[edges.target[barriers]]]
    fence = np.where(into_fence, edges.target[barriers], edges.source[barriers])
    other = np.where(into_fence, edges.source[barriers], edges.target[barriers])
    liftable = pick(model.calls.instance, nodes.call[fence]) >= 0
    liftable &= ~pick(on_borrowed_stream(model), nodes.op[fence], False)
    joins = pick(model.flow.joins_streams, nodes.op[fence], False)
    for among, role in ((liftable & ~joins, Role.FIX), (liftable & joins, Role.OPTION)):
        if among.any():
            yield _lifted(model, barriers[among], fence[among], other[among], role)


def _lifted(model: Model, barriers: Ints, fence: Ints, other: Ints, role: Role) -> Proposal:
    nodes = model.nodes
    calls = np.unique(nodes.call[fence])
    fenced = counted(len(np.unique(nodes.stream[other])), "blocking stream")
    shown = np.unique(nodes.op[np.r_[fence, other]])
    return Proposal(
        f"Work on the legacy default stream fences {fenced}, {how_often(model, calls)}.",
        _remedy(model, calls),
        calls,
        shown[shown >= 0],
        Edit(drop=barriers),
        role,
        assumptions=("The default-stream work concerns only the chunk beside it.",),
    )


def _remedy(model: Model, calls: Ints) -> Remedy:
    scene = scene_of(model, calls)
    text = "Put this operation on the stream that its chunk's other work is on. A new stream would race with that work."
    if "gpuarray" in (scene.place.library_frame or ""):
        return Remedy(f"{text} For `gpuarray` arithmetic, use an `ElementwiseKernel`, which takes a stream.")
    memsets = model.activity.calls_of(CallKind.MEMSET)[calls].all()
    return Remedy(text, scene.example("own-stream-memset" if memsets else "own-stream"))


RULE = Rule(__name__, __doc__, Group.SERIALIZATION, propose=propose, lifts=Lifts.DEFAULT_STREAM_BARRIER)
