"""Streams share a hardware queue.

Streams are mapped onto `CUDA_DEVICE_MAX_CONNECTIONS` queues, eight by default. A queue hands out work in order, so an
operation that waits for its own stream holds up the other streams behind it, although the GPU has room for them.

**Fix.** Raise the variable to the number of streams (32 at most) before CUDA starts, or use fewer streams. Issuing
breadth first, one operation to each stream in turn, also helps. Where the variable is 1 beside communication, as
Megatron requires, this is only a note.

**Prediction.** Each stream gets its own queue. The cupti recorder sees the queues. In other traces they are inferred
from operations that waited with nothing in their way, and then started together with another stream's.
"""

from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers.base.arrays import is_any
from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.diagnosis import Cause, Confidence
from overlapcheck.analyzers.model.hardware_queues import connections
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.trace.kinds import OpKind

_MOST_QUEUES = 32
_IN_TURN = "issue to the streams in turn, one operation each"


def propose(model: Model) -> Iterator[Proposal]:
    ops, nodes = model.ops, model.nodes
    on_gpu = ~model.activity.ops_of(OpKind.HOST_FUNCTION)  # host functions share a thread, not a queue
    edges = model.edges_into(nodes.of_op[on_gpu & (ops.instance >= 0) & (ops.call >= 0)], Edge.QUEUE)
    if not len(edges):
        return
    behind = np.unique(nodes.op[model.edges.target[edges]])
    stalled = behind[is_any(model.starts.cause[behind], Cause.QUEUE)]
    shown = stalled if len(stalled) else behind
    streams = len(np.unique(ops.stream[ops.instance == ops.instance[shown[0]]]))
    named, limit = bool((model.activity.op_column("queue")[shown] >= 0).all()), connections(model.activity)
    queues = counted(limit, "hardware queue") if limit else "too few hardware queues (8 by default)"
    on_purpose = limit == 1 and bool(model.activity.ops_of(OpKind.COMMUNICATION).any())
    yield Proposal(
        f"{counted(streams, 'stream')} share {queues}, so work that is ready waits behind another stream's.",
        _remedy(limit, on_purpose),
        np.unique(ops.call[shown]),
        shown,
        Edit(drop=edges),
        Role.OPTION if on_purpose else Role.FIX,
        confidence=Confidence.PROVEN if named or limit == 1 else Confidence.LIKELY,
        assumptions=("Kernels that fit on the GPU together do not slow each other.",),
    )


def _remedy(limit: int | None, on_purpose: bool) -> Remedy:
    if on_purpose:
        return Remedy(
            "`CUDA_DEVICE_MAX_CONNECTIONS=1` beside communication is usually meant: Megatron requires it for tensor "
            f"parallelism, to keep launches in order. Unless you know that nothing needs it, leave it and {_IN_TURN}."
        )
    if limit and limit >= _MOST_QUEUES:
        return Remedy(f"`CUDA_DEVICE_MAX_CONNECTIONS` is at its maximum, so use fewer streams, or {_IN_TURN}.")
    return Remedy(f"Set `CUDA_DEVICE_MAX_CONNECTIONS={_MOST_QUEUES}` before CUDA starts, or {_IN_TURN}.")


RULE = Rule(__name__, __doc__, Group.SERIALIZATION, propose=propose, lifts=Lifts.NOTHING)
