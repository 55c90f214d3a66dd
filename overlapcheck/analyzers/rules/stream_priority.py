"""A short kernel that later work needs waits behind one that fills the GPU.

At equal priority the GPU starts every block of a running kernel before any block of the next. A request, a copy's
packing kernel or a step's first small kernel then waits for nearly all of a long kernel on another stream.

**Fix.** Create the urgent stream with a higher priority. Its blocks then take each SM as it comes free. Priority
changes who waits, not how much work there is, so it wins only where something waits for the short kernel.

**Prediction.** The short kernel starts once a running block of the long one has ended, and runs at its own speed.
Running blocks are never interrupted, so a kernel whose blocks all run at once is left alone. Where the host waits
for the short kernel but the step gains nothing, it is a note.
"""

from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice.scene import Scene, scene_of
from overlapcheck.analyzers.base.arrays import is_any, pick
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.diagnosis import Cause
from overlapcheck.analyzers.model.engines import waves
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, how_often
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.trace.kinds import CallKind, Library, OpKind

_WAVE_WAITED = (0.0, 0.5, 1.0)
"""The part of a running block that is still to go, by outlook."""


def propose(model: Model) -> Iterator[Proposal]:
    ops, work, ahead = model.ops, model.engines.work, model.starts.waited_for
    kernel, priority = model.activity.ops_of(OpKind.KERNEL), model.activity.streams.priority[ops.stream]
    queued = kernel & (ops.call >= 0) & is_any(model.starts.cause, Cause.ENGINE) & pick(kernel, ahead, False)
    queued &= (ops.stream != ops.stream[ahead]) & (ops.process == ops.process[ahead]) & (priority >= priority[ahead])
    held = model.ops_in_window(queued)
    if not len(held):
        return
    # Priority belongs to a stream, so one that has long kernels of its own would only swap who waits.
    longest_ns = np.zeros(len(model.activity.streams.id))
    np.maximum.at(longest_ns, ops.stream[kernel & (ops.instance >= 0)], work[kernel & (ops.instance >= 0)])
    rounds = waves(model.activity)[ahead[held]]
    urgent = (work[ahead[held]] >= tuning.rules.LONGER_KERNEL_RATIO * longest_ns[ops.stream[held]]) & (rounds >= 2)
    held, wave_ns = held[urgent], (work[ahead[held]] / rounds)[urgent]
    if not len(held):
        return
    nodes, calls = model.nodes.of_op[held], np.unique(ops.call[held])
    on_urgent_streams = model.ops_in_window(kernel & np.isin(ops.stream, ops.stream[held]))

    # A step that waits for its own stream does not wait for a long kernel that was launched outside it.
    outside = ops.instance[ahead[held]] != ops.instance[held]
    closing = model.edges_into(model.boundaries[1][ops.instance[held[outside]]], Edge.CLOSING)
    dropped = np.r_[closing, model.edges_into(nodes, Edge.ENGINE)]

    def edit(outlook: Outlook) -> Edit:
        own_ns = np.maximum(model.work[nodes], 1)
        taken_ns = own_ns + _WAVE_WAITED[outlook] * wave_ns
        # The replay would slow it for sharing the GPU, but its blocks go first.
        unshared = taken_ns / own_ns / (1 + model.engines.share[held])
        return Edit(drop=dropped, go_first=on_urgent_streams, scale=((nodes, unshared),))

    waited_ns = float(np.median((ops.start - model.starts.ready)[held]))
    # Where the host waits for that stream alone, the delay is a request's latency, even if the step gains nothing.
    awaited = np.isin(model.calls.stream[model.activity.calls_of(CallKind.STREAM_SYNC)], ops.stream[held]).any()
    long_delay = waited_ns * len(held) >= tuning.pricing.WARNING_SHARE * model.recorded_ns
    yield Proposal(
        f"A kernel of {duration(float(np.median(work[held])))} waits {duration(waited_ns)} behind another stream's, "
        f"which fills the GPU, {how_often(model, calls)}.",
        _remedy(scene_of(model, calls)),
        calls,
        np.union1d(held, ahead[held]),
        edit,
        always_reported=bool(awaited and long_delay),
        assumptions=("The long kernel may end a little later.",),
    )


def _remedy(scene: Scene) -> Remedy:
    text = "Create this kernel's stream with a higher priority than the other's."
    if scene.library == Library.PYCUDA:
        text += " PyCUDA cannot: set CU_LAUNCH_ATTRIBUTE_PRIORITY on `stream.handle` with cuda-bindings."
    return Remedy(text, scene.example("priority"))


RULE = Rule(__name__, __doc__, Group.SERIALIZATION, propose=propose, lifts=Lifts.NOTHING)
