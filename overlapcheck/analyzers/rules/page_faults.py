"""Managed memory migrates on demand.

A kernel that touches a page which is still on the host stalls until the driver has moved it. These migrations look
like copies that overlap with the kernel, but they are the kernel waiting. They never count as hidden copy time.

**Fix.** Prefetch the memory to the GPU before the kernel, or use device memory and explicit copies.

**Prediction.** The stretch from a kernel's first migration to its last is replaced by one transfer of the same bytes
at the pinned rate. The kernel also computed during that stretch, so the range is wide.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.phrases import counted, size
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.trace.kinds import OpKind

_PREFETCH = Remedy(
    "Prefetch the managed memory with `cudaMemPrefetchAsync` on the kernel's stream, after the host has written it. "
    "Or use device memory and explicit copies."
)


def propose(model: Model) -> Iterator[Proposal]:
    ops, origin_ns = model.ops, model.activity.origin_ns
    faults = model.trace.ops.filter(pl.col("kind") == OpKind.MIGRATION, pl.col("call").is_null())
    if faults.is_empty():
        return
    running = model.ops_in_window(model.activity.ops_of(OpKind.KERNEL, OpKind.GRAPH))
    kernels = pl.DataFrame(
        {"op": running, "device": ops.device[running], "start": ops.start[running], "stop": ops.end[running]}
    )
    stalls = (
        faults.select(
            "device", "bytes", start=(pl.col("start_ns") - origin_ns).cast(pl.Float64), end=pl.col("end_ns") - origin_ns
        )
        .join_asof(kernels, on="start", by="device", check_sortedness=False)
        .filter(pl.col("start") < pl.col("stop"))
        .group_by("op")
        .agg(pl.len(), pl.col("bytes").sum(), span=pl.min_horizontal("end", "stop").max() - pl.col("start").min())
        .sort("op")
    )
    if stalls.is_empty():
        return
    stalled, moved, span_ns = (stalls[name].to_numpy() for name in ("op", "bytes", "span"))
    link, nodes = model.engines.links[int(ops.device[stalled[0]])].upload, model.nodes.of_op[stalled]

    def edit(outlook: Outlook) -> Edit:
        won_ns = np.maximum(tuning.rules.STALLED_SHARE[outlook] * span_ns - link.pinned_ns(moved, outlook), 0)
        return Edit(scale=((nodes, np.maximum(1 - won_ns / np.maximum(model.work[nodes], 1), 0)),))

    steps, calls = len(np.unique(ops.instance[stalled])), np.unique(ops.call[stalled])
    migrations = counted(max(stalls["len"].to_numpy().sum() / steps, 1), "page migration")
    yield Proposal(
        f"Kernels stall on {migrations}, {size(moved.sum() / steps)} in all.",
        _PREFETCH,
        calls[calls >= 0],
        stalled,
        edit,
        assumptions=tuple(filter(None, ["The kernels mostly wait while their pages arrive.", link.assumption])),
    )


RULE = Rule(__name__, __doc__, Group.SLOWER, propose=propose, lifts=Lifts.NOTHING)
