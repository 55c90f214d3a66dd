"""Streams share a hardware queue.

Streams are mapped onto `CUDA_DEVICE_MAX_CONNECTIONS` queues, eight by default. A queue hands out work in order, so an
operation that waits for its own stream holds up the other streams behind it, although the GPU has room for them.

**Fix.** Raise the variable to the number of streams (32 at most) before CUDA starts, or use fewer streams. Issuing
breadth first, one operation to each stream in turn, also helps.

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
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, remedy_for
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.trace.kinds import Library

_TEXT = "Set `CUDA_DEVICE_MAX_CONNECTIONS` to the number of streams (at most 32), or issue to the streams in turn."
_PYTHON = Remedy(_TEXT, "os.environ['CUDA_DEVICE_MAX_CONNECTIONS'] = '32'  # before CUDA starts")
REMEDIES = dict.fromkeys(Library, _PYTHON) | {Library.CUDA: Remedy(_TEXT, "export CUDA_DEVICE_MAX_CONNECTIONS=32")}


def propose(model: Model) -> Iterator[Proposal]:
    ops, nodes = model.ops, model.nodes
    edges = model.edges_into(nodes.of_op[(ops.instance >= 0) & (ops.call >= 0)], Edge.QUEUE)
    if not len(edges):
        return
    behind = np.unique(nodes.op[model.edges.target[edges]])
    stalled = behind[is_any(model.starts.cause[behind], Cause.QUEUE)]
    shown = stalled if len(stalled) else behind
    streams = len(np.unique(ops.stream[ops.instance == ops.instance[shown[0]]]))
    named, limit = bool((model.activity.op_column("queue")[shown] >= 0).all()), connections(model.activity)
    queues = counted(limit, "hardware queue") if limit else "too few hardware queues (8 by default)"
    yield Proposal(
        f"{counted(streams, 'stream')} share {queues}, so work that is ready waits behind another stream's.",
        remedy_for(model.trace, REMEDIES),
        np.unique(ops.call[shown]),
        shown,
        Edit(drop=edges),
        confidence=Confidence.PROVEN if named or limit == 1 else Confidence.LIKELY,
        assumptions=("Kernels that fit on the GPU together do not slow each other.",),
    )


RULE = Rule(__name__, __doc__, Group.SERIALIZATION, propose=propose, lifts=Lifts.NOTHING)
