"""Copies wait for each other because of the order in which they were issued.

Copies in one direction take turns, so a small upload that a kernel needs can sit behind another stream's large one.
Some cards have one copy engine for both directions and serve it in issue order. There a download that waits for its
kernel blocks the next chunk's upload, and a textbook pipeline overlaps nothing.

**Fix.** Issue small, urgent copies before large ones, or split the large ones. With one copy engine, issue breadth
first: all uploads, then all kernels, then all downloads.

**Prediction.** A small copy no longer queues, and an engine takes whichever copy is ready.
"""

from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import is_any, pick
from overlapcheck.analyzers.base.phrases import duration, size
from overlapcheck.analyzers.diagnosis import Cause, Confidence
from overlapcheck.analyzers.model.engines import device_property
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, how_often
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import TRANSFERS

_BREADTH_FIRST = Remedy(
    "Issue breadth first: every chunk's upload, then every kernel, then every download. Each stays on its chunk's "
    "stream, and each chunk needs buffers of its own."
)
_SMALL_FIRST = Remedy(
    "Issue the small copy before the large one, or split the large one into pieces. Leave each on the stream that "
    "it is on, so that what uses its data still waits for it."
)


def propose(model: Model) -> Iterator[Proposal]:
    ops, nodes, starts = model.ops, model.nodes, model.starts
    copy = model.activity.ops_of(*TRANSFERS) & (ops.call >= 0)
    edges = model.edges_into(nodes.of_op[model.ops_in_window(copy)], Edge.COPY_ORDER)
    if len(edges):
        held = np.unique(nodes.op[model.edges.target[edges]])
        one_engine = (device_property(model.activity, "copy_engines")[held] == 1).all()
        yield Proposal(
            f"{'The only copy engine serves' if one_engine else 'The driver serves'} copies in issue order, so one "
            f"that is ready waits behind another stream's that is not, {how_often(model, ops.call[held])}.",
            _BREADTH_FIRST,
            np.unique(ops.call[held]),
            held,
            Edit(drop=edges),
        )
    ahead = starts.waited_for
    behind_large = pick(ops.bytes, ahead, 0) >= tuning.rules.LARGER_COPY_RATIO * np.maximum(ops.bytes, 1)
    elsewhere = pick(copy, ahead, False) & (pick(ops.stream, ahead) != ops.stream)
    small = model.ops_in_window(copy & is_any(starts.cause, Cause.ENGINE) & behind_large & elsewhere)
    if len(small):
        yield Proposal(
            f"A copy of {size(float(np.median(ops.bytes[small])))} waits "
            f"{duration(float(np.median((ops.start - starts.ready)[small])))} behind another stream's copy of "
            f"{size(float(np.median(ops.bytes[ahead[small]])))}, {how_often(model, ops.call[small])}.",
            _SMALL_FIRST,
            np.unique(ops.call[small]),
            np.union1d(small, ahead[small]),
            Edit(go_first=small),
            confidence=Confidence.PROVEN
            if (starts.ready[small] <= starts.submitted[small]).all()
            else Confidence.LIKELY,
        )


RULE = Rule(__name__, __doc__, Group.SERIALIZATION, propose=propose, lifts=Lifts.NOTHING)
