"""The trace's host samples as flat arrays on the model's clock."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, is_any
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.host.stacks import FrameIds
from overlapcheck.trace.kinds import ThreadState


@dataclass(frozen=True, eq=False)
class Samples:
    """Stretches of time in which a thread was at one frame. Those of one thread do not overlap."""

    pid: Ints
    tid: Ints
    start: Floats
    end: Floats
    frame: FrameIds
    state: Ints
    holds_gil: Bools

    def __len__(self) -> int:
        return len(self.pid)

    def __getitem__(self, chosen: Bools) -> "Samples":
        return Samples(*(array[chosen] for array in vars(self).values()))

    def in_state(self, *states: ThreadState) -> Bools:
        return is_any(self.state, *states)

    @property
    def time(self) -> Intervals:
        return Intervals.union(self.start, self.end)


def as_samples(table: pl.DataFrame, origin_ns: int) -> Samples:
    """From any table with a thread and times: samples, collections or ranges."""

    def column(name: str, missing: int) -> Ints:
        if name not in table.columns:
            return np.full(len(table), missing, np.int32)
        return table[name].to_physical().cast(pl.Int64).fill_null(missing).to_numpy()

    start, end = ((column(name, 0) - origin_ns).astype(np.float64) for name in ("start_ns", "end_ns"))
    holds_gil = column("holds_gil", 0) > 0
    return Samples(column("pid", 0), column("tid", 0), start, end, column("frame", -1), column("state", -1), holds_gil)


def with_holes_filled(samples: pl.DataFrame) -> pl.DataFrame:
    """A torn stack leaves a short hole, in which the thread most likely went on as before."""
    following = pl.col("start_ns").shift(-1).over("pid", "tid", order_by="start_ns")
    is_short = (following - pl.col("end_ns")).is_between(0, tuning.host.TORN_HOLE_NS)
    return samples.with_columns(end_ns=pl.when(is_short).then(following).otherwise("end_ns"))
