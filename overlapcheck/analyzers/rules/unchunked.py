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
from overlapcheck.analyzers.base.phrases import size
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role, remedy_for
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import KERNELS
from overlapcheck.trace.kinds import Library, OpKind

_SPLIT = "Split the data into about eight chunks on separate streams, or upload the next step's input during this one."
REMEDIES = {
    Library.PYCUDA: Remedy(
        _SPLIT, "for part, stream in zip(np.array_split(host, 8), streams):\n    submit(part, stream)"
    ),
    Library.CUPY: Remedy(
        _SPLIT, "for part, stream in zip(np.array_split(host, 8), streams):\n    with stream:\n        submit(part)"
    ),
    Library.PYTORCH: Remedy(
        _SPLIT,
        "for part, stream in zip(host.chunk(8), streams):\n    with torch.cuda.stream(stream):\n        submit(part)",
    ),
    Library.CUDA: Remedy(_SPLIT, "for (int i = 0; i < 8; i++) submit(host + i * n / 8, n / 8, streams[i]);"),
}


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
    link = model.engines.links[int(ops.device[copies[0]])]
    stages = (uploads, kernels, downloads)
    once_pinned_ns = (
        link.upload.pinned_ns(ops.bytes[uploads], Outlook.EXPECTED).sum(),
        model.engines.work[kernels].sum(),
        link.download.pinned_ns(ops.bytes[downloads], Outlook.EXPECTED).sum(),
    )
    hidden = np.concatenate([stage for n, stage in enumerate(stages) if n != np.argmax(once_pinned_ns)])
    moved = size(ops.bytes[copies].sum() / model.instances)
    yield Proposal(
        f"The data moves in one piece ({moved}), so no kernel runs meanwhile.",
        remedy_for(model.trace, REMEDIES),
        np.unique(ops.call[copies]),
        copies,
        Edit(scale=((model.nodes.of_op[hidden], 1 / tuning.rules.ADVISED_CHUNKS),)),
        Role.OPTION,
        assumptions=("The kernels can work on parts of the data, and both directions keep their speed side by side.",),
    )


RULE = Rule(__name__, __doc__, Group.SERIALIZATION, propose=propose, lifts=Lifts.NOTHING)
