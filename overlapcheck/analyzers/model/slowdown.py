"""Compares operations that ran in company with the same operations running alone."""

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, inverse, no_indices
from overlapcheck.analyzers.base.ids import OpIds
from overlapcheck.analyzers.base.intervals import Intervals, Level
from overlapcheck.analyzers.model.model import Model
from overlapcheck.trace.kinds import OpKind

_SAME_WORK = ["device", "name", "blocks", "block_threads", "bytes", "host_memory"]


def slowed_by_company(model: Model, kind: OpKind, company: pl.Expr) -> tuple[OpIds, Floats]:
    """The window's operations of this kind that run much slower beside `company`, and each one's time alone.

    `company` picks rows of `trace.ops`. The whole trace supplies the times alone.
    """
    if not model.overlaps:
        return no_indices(), np.empty(0)
    taken = pl.col("end_ns") - pl.col("start_ns")
    ops = model.trace.ops.with_columns(op=pl.Series(inverse(model.ops.row, len(model.trace.ops))), company=company)
    subject = (pl.col("kind") == kind) & (taken > tuning.model.SHORTEST_COMPARED_NS)
    ops = ops.select(*_SAME_WORK, "op", "start_ns", "end_ns", "company", subject=subject)
    parts = [
        part.filter("subject").with_columns(beside=_share_in_company(part))
        for part in ops.filter(pl.col("subject") | pl.col("company")).partition_by("device")
    ]
    if not parts:
        return no_indices(), np.empty(0)
    alone, crowded = pl.col("beside") < tuning.model.ALONE_SHARE, pl.col("beside") > tuning.model.BESIDE_OTHERS_SHARE
    slowed = (
        pl.concat(parts)
        .with_columns(
            alone_ns=taken.filter(alone).median().over(_SAME_WORK),
            crowded_ns=taken.filter(crowded).median().over(_SAME_WORK),
        )
        .filter(crowded, pl.col("op") >= 0, pl.col("crowded_ns") > tuning.model.SLOWED_RATIO * pl.col("alone_ns"))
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
