"""Splits a job's time in collectives into waiting for a late rank and transferring."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Floats, where
from overlapcheck.analyzers.jobs.job import CollectiveUse, ShownStep
from overlapcheck.analyzers.jobs.rank import KINDS
from overlapcheck.analyzers.jobs.replay import JobReplay

_NAMES = pl.Series([kind.value if kind else "collective" for kind in KINDS])


def per_step_ms(job: JobReplay, ns: Floats) -> Floats:
    """By rank: the sum of a figure of its collectives, for a mean step of those that all ranks have."""
    counted, ranks = (job.step_of >= 0) & job.whole_steps[job.step_of], len(job.outlines)
    steps = np.bincount(job.rank_of_step, job.whole_steps, ranks)
    return np.asarray(np.bincount(job.rank_of[counted], ns[counted], ranks) / np.maximum(steps, 1) / 1e6)


def collective_uses(job: JobReplay) -> tuple[CollectiveUse, ...]:
    """The longest first."""
    member, steps = job.matching.member, np.bincount(job.rank_of_step, job.whole_steps)
    parts = pl.DataFrame(
        {
            "collective": member,
            "rank": job.rank_of[member],
            "kind": _NAMES.gather(job.joined("kind")[member].astype(np.int64)),
            "ranks": job.matching.size[job.matching.meeting],
            "bytes": job.joined("bytes")[member],
            "wait_ns": job.wait_ns[member],
            "transfer_ns": job.transfer_ns[member],
            "weight": 1 / np.maximum(steps, 1)[job.rank_of[member]],
        }
    ).filter((job.step_of[member] >= 0) & job.whole_steps[job.step_of[member]])
    weight, sized = pl.col("weight") / pl.col("rank").n_unique(), pl.col("bytes") > 0
    transfer_ns = pl.col("transfer_ns").filter(sized).sum()
    uses = (
        parts.unique("collective", maintain_order=True)
        .group_by("kind", "ranks", maintain_order=True)
        .agg(
            count=weight.sum(),
            bytes=pl.col("bytes").filter(sized).mean(),
            wait_ms=(pl.col("wait_ns") * weight).sum() / 1e6,
            transfer_ms=(pl.col("transfer_ns") * weight).sum() / 1e6,
            gb_s=pl.when(transfer_ns > 0).then(pl.col("bytes").sum() / transfer_ns),
        )
        .sort(pl.col("wait_ms") + pl.col("transfer_ms"), descending=True)
    )
    return tuple(CollectiveUse(**row) for row in uses.to_dicts())


def shown_step(job: JobReplay, step: int, positions: Sequence[int], ranks: int) -> ShownStep:
    """`positions` gives each replayed rank's place among the job's `ranks`."""
    end_ns = float(job.recorded.end_ns[step])
    start_ns = end_ns - float(job.elapsed_ns(job.recorded)[step])
    inside = where((job.left_ns > start_ns) & (job.recorded.arrival_ns < end_ns))
    meeting = np.full(len(job.rank_of), -1)
    meeting[job.matching.member] = job.matching.meeting
    collectives = pl.DataFrame(
        {
            "rank": np.array(positions)[job.rank_of[inside]],
            "meeting": meeting[inside],
            "kind": _NAMES.gather(job.joined("kind")[inside].astype(np.int64)),
            "start_ns": job.recorded.arrival_ns[inside],
            "transfer_ns": (job.left_ns - job.transfer_ns)[inside],
            "end_ns": job.left_ns[inside],
        }
    )
    offsets: list[float | None] = [None] * ranks
    for position, outline, offset in zip(positions, job.outlines, job.matching.offset_ns, strict=True):
        offsets[position] = float(offset) - outline.origin_ns
    return ShownStep(start_ns, end_ns, tuple(offsets), collectives)
