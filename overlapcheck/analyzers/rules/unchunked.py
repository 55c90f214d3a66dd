"""One big upload, kernel and download: splitting them would let them overlap.

With a single chunk each stage needs the whole of the previous one, and streams have nothing to interleave.

**Fix.** If the kernel works on parts of the data independently, split it into about eight chunks on separate streams.
Otherwise overlap whole steps: upload the next step's input while this one computes.

**Prediction.** With eight chunks the longest stage takes as long as before, and an eighth of each other stage remains
exposed. Only you know whether the work can be split, so this is always a note and stays out of the predicted time.
"""

from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice.copies import each_used_once
from overlapcheck.analyzers.advice.scene import scene_of
from overlapcheck.analyzers.base.phrases import size
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import KERNELS
from overlapcheck.trace.kinds import OpKind

_SPLIT = (
    "If the kernels can work on parts of the data, split it into about eight pinned chunks on separate streams. "
    "Otherwise let the copies run beside the neighbouring step's kernels."
)


def propose(model: Model) -> Iterator[Proposal]:
    ops, activity = model.ops, model.activity
    if np.median(model.waits.chunks) != 1 or not model.closes_steps:
        return
    large = ops.bytes >= tuning.rules.SPLITTABLE_BYTES
    uploads, downloads = (
        model.ops_in_window(activity.ops_of(kind) & large) for kind in (OpKind.UPLOAD, OpKind.DOWNLOAD)
    )
    kernels, copies = model.ops_in_window(activity.ops_of(*KERNELS)), np.r_[uploads, downloads]
    if not len(copies) or not len(kernels) or (ops.call[copies] < 0).any():
        return
    if each_used_once(model, downloads[ops.pageable[downloads]]):
        return  # it cannot be pinned to advantage, and pageable chunks do not overlap
    link = model.engines.links[int(ops.device[copies[0]])]
    stages = (uploads, kernels, downloads)
    once_pinned_ns = (
        link.upload.pinned_ns(ops.bytes[uploads], Outlook.EXPECTED).sum(),
        model.engines.work[kernels].sum(),
        link.download.pinned_ns(ops.bytes[downloads], Outlook.EXPECTED).sum(),
    )
    hidden = np.concatenate([stage for n, stage in enumerate(stages) if n != np.argmax(once_pinned_ns)])
    moved = size(ops.bytes[copies].sum() / model.instances)
    scene = scene_of(model, ops.call[copies])
    yield Proposal(
        f"The data moves in one piece ({moved}), so no kernel runs meanwhile.",
        Remedy(_SPLIT, scene.example("stream-per-chunk") if len(uploads) and len(downloads) else None),
        np.unique(ops.call[copies]),
        copies,
        Edit(scale=((model.nodes.of_op[hidden], 1 / tuning.rules.ADVISED_CHUNKS),)),
        Role.OPTION,
        assumptions=("The kernels can work on parts of the data, and both directions keep their speed side by side.",),
    )


RULE = Rule(__name__, __doc__, Group.SERIALIZATION, propose=propose, lifts=Lifts.NOTHING)
