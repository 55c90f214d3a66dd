"""Compares operations that ran in company with the same operations running alone."""

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, inverse, no_indices
from overlapcheck.analyzers.base.intervals import Intervals, Level
from overlapcheck.analyzers.model.model import Model
from overlapcheck.trace.kinds import OpKind

_SLOWER = 1.2
_SHORTEST_NS = 10_000
_SAME_WORK = ["device", "name", "blocks", "block_threads", "bytes", "host_memory"]


def slowed_by_company(model: Model, kind: OpKind, company: pl.Expr) -> tuple[Ints, Floats]:
    """The window's operations of this kind that run much slower beside `company`, and each one's time alone.

    `company` picks rows of `trace.ops`. The whole trace supplies the times alone.
    """
    if not model.overlaps:
        return no_indices(), np.empty(0)
    taken = pl.col("end_ns") - pl.col("start_ns")
    ops = model.trace.ops.with_columns(op=pl.Series(inverse(model.ops.row, len(model.trace.ops))), company=company)
    ops = ops.select(
        *_SAME_WORK, "op", "start_ns", "end_ns", "company", subject=(pl.col("kind") == kind) & (taken > _SHORTEST_NS)
    )
    parts = [
        part.filter("subject").with_columns(beside=_share_in_company(part))
        for part in ops.filter(pl.col("subject") | pl.col("company")).partition_by("device")
    ]
    if not parts:
        return no_indices(), np.empty(0)
    alone, crowded = pl.col("beside") < 0.1, pl.col("beside") > 0.5
    slowed = (
        pl.concat(parts)
        .with_columns(
            alone_ns=taken.filter(alone).median().over(_SAME_WORK),
            crowded_ns=taken.filter(crowded).median().over(_SAME_WORK),
        )
        .filter(crowded, pl.col("op") >= 0, pl.col("crowded_ns") > _SLOWER * pl.col("alone_ns"))
        .sort("op")
    )
    op = slowed["op"].to_numpy()
    in_window = model.ops.instance[op] >= 0
    return op[in_window], slowed["alone_ns"].to_numpy()[in_window]


def _share_in_company(ops: pl.DataFrame) -> Floats:
    """For each subject, the part of its time in which company other than itself ran."""
    start, end = ((ops[name] - ops["start_ns"][0]).cast(pl.Float64).to_numpy() for name in ("start_ns", "end_ns"))
    company: Bools = ops["company"].fill_null(False).to_numpy()
    subject: Bools = ops["subject"].to_numpy()
    if not company.any():
        return np.zeros(subject.sum())
    beside = Intervals.union(start[company], end[company]).within(start[subject], end[subject])
    if (company & subject).any():
        level = Level.of(start[company], end[company], np.ones(company.sum()))
        crowded = level.integrate((level.value > 1).astype(np.float64), start[subject], end[subject])
        beside = np.where(company[subject], crowded, beside)
    return np.asarray(beside / (end - start)[subject])
