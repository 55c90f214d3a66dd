"""The same operation runs slower when it overlaps with others.

Overlap only wins while something is idle. Two kernels that are both limited by memory bandwidth or by the SMs share
that limit, and each takes longer. Uploads and downloads slow each other on the link too.

**Fix.** Usually none: the shared resource is the limit, and more streams cannot raise it. Pair work with different
limits, or move less data.

**Prediction.** None is promised. This is a warning only where running the kernels in turn, at the speed they have
alone, replays faster than overlapping them. The comparison needs the same kernel both alone and overlapped somewhere
in the trace; a warm-up counts.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Floats, Ints
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.slowdown import slowed_by_company
from overlapcheck.analyzers.model.sync_domains import find_interference
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.trace.kinds import OpKind


def propose(model: Model) -> Iterator[Proposal]:
    ops = model.ops
    at_fences = [op for found in find_interference(model) for op in found.slowed.tolist()]  # sync-domain's
    for kind, company in (
        (OpKind.KERNEL, OpKind.KERNEL),
        (OpKind.UPLOAD, OpKind.DOWNLOAD),
        (OpKind.DOWNLOAD, OpKind.UPLOAD),
    ):
        slowed, alone_ns = slowed_by_company(model, kind, pl.col("kind") == company)
        unexplained = ~np.isin(slowed, at_fences)
        slowed, alone_ns = slowed[unexplained], alone_ns[unexplained]
        taken_ns = (ops.end - ops.start)[slowed]
        if (taken_ns - alone_ns).sum() < tuning.rules.CONTENTION_SHARE * model.recorded_ns:
            continue
        calls = np.unique(ops.call[slowed])
        change = f"take {duration(float(taken_ns.mean()))}, against {duration(float(alone_ns.mean()))} alone"
        if kind != OpKind.KERNEL:
            what = "Uploads beside a download" if kind == OpKind.UPLOAD else "Downloads beside an upload"
            remedy = Remedy("The link is the limit, and more streams cannot raise it. Move less data.")
            yield Proposal(f"{what} {change}.", remedy, calls[calls >= 0], slowed, role=Role.FACT)
            continue
        message = f"Kernels that overlap {change}: they share the SMs or the memory bandwidth."
        remedy = Remedy(
            "Expect no gain from overlapping these kernels. Run them in turn, or beside work with another limit."
        )
        yield Proposal(
            message, remedy, calls[calls >= 0], slowed, _in_turn(model, slowed, alone_ns), always_reported=True
        )


def _in_turn(model: Model, slowed: Ints, alone_ns: Floats) -> Edit:
    nodes = model.nodes.of_op[slowed]
    return Edit(scale=((nodes, alone_ns / np.maximum(model.work[nodes], 1)),), fill_engine=slowed)


RULE = Rule(__name__, __doc__, Group.SLOWER, propose=propose, lifts=Lifts.NOTHING, explains_slowdown=True)
