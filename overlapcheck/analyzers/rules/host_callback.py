"""Host functions of different streams run one at a time.

The driver runs every stream's host functions (`cudaLaunchHostFunc`, `cudaStreamAddCallback`) on one thread. A stream
whose function is ready therefore waits for the other streams' functions, and so does all the work behind it.

**Fix.** Record an event in place of the host function, and let a thread of your own wait for it and do the work. That
thread also submits whatever must follow. Or keep the host function, and let it only hand the work to a thread pool.

**Prediction.** Each function starts when its own stream is ready, and takes as long as it did. That needs a free core
for each, and in Python, work that releases the interpreter's lock.
"""

from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice.scene import scene_of
from overlapcheck.analyzers.base.arrays import is_any, pick
from overlapcheck.analyzers.base.phrases import counted, duration
from overlapcheck.analyzers.diagnosis import Cause
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, how_often
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.trace.kinds import OpKind

_THREADS = (
    "Record an event in place of each host function, and let a thread of your own wait for it, do the work and submit "
    "what must follow. More hardware queues cannot help."
)


def propose(model: Model) -> Iterator[Proposal]:
    ops = model.ops
    functions = model.ops_in_window(model.activity.ops_of(OpKind.HOST_FUNCTION) & (ops.call >= 0))
    behind_another = pick(model.activity.ops_of(OpKind.HOST_FUNCTION), model.starts.waited_for[functions], False)
    held = functions[behind_another & is_any(model.starts.cause[functions], Cause.ENGINE)]
    if not len(held):
        return
    nodes, calls = model.nodes.of_op[held], np.unique(ops.call[held])
    own_waits = model.edges_into(nodes, Edge.SUBMIT, Edge.STREAM, Edge.EVENT, Edge.BARRIER, Edge.DATA)
    streams = len(np.unique(ops.stream[functions]))
    yield Proposal(
        f"The host functions of {counted(streams, 'stream')} take {duration(float(np.mean(model.engines.work[held])))} "
        f"each, on the driver's one thread. One that is ready waits for another's, {how_often(model, calls)}.",
        Remedy(_THREADS, scene_of(model, calls).example("host-threads")),
        calls,
        held,
        Edit(
            drop=model.edges_into(nodes, Edge.ENGINE),
            shorten=((own_waits, tuning.model.HOST_FUNCTION_HANDOVER_NS),),
        ),
        assumptions=("The functions are independent, and each gets a core of its own.",),
    )


RULE = Rule(__name__, __doc__, Group.SERIALIZATION, propose=propose, lifts=Lifts.NOTHING)
