"""The instances of a window, and which of them owns each call."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Ints, dense, pick
from overlapcheck.analyzers.diagnosis import Margins
from overlapcheck.trace.model import Trace

SPAN = ["pid", "tid", "start_ns", "end_ns"]


@dataclass(frozen=True, eq=False)
class Selection:
    """An instance owns the GPU work submitted inside it, and since the end of the instance that it follows."""

    range: str | None
    name: str
    """What the instances are, in words: 'range "step"'."""
    instances: pl.DataFrame
    """pid, tid, start_ns, end_ns and follows, sorted by start. An instance follows the one before it on its track,
    unless it is the first or a step of another kind lies between them."""
    owners: tuple[str, ...] = ("pid",)
    """The columns on which a call must agree with an instance to belong to it. Each combination is a track."""
    deliberate: bool = True
    """The program itself marks these boundaries, so a wait at one is taken as intended."""
    inferred: bool = False
    """Nothing but the repetition of its calls shows these boundaries."""
    remarks: tuple[str, ...] = ()
    step: str | None = None
    """What one instance is in the user's terms, where the name does not say."""
    margins: Margins | None = None
    other_kinds: tuple["Selection", ...] = ()
    kind: int = 1
    """Its place among the kinds of step, by the time that they take."""

    @property
    def description(self) -> str:
        return ", ".join([f"{self.name} × {len(self)}" if self.owners else self.name, *self.remarks])

    def __len__(self) -> int:
        return len(self.instances)

    @property
    def repeats(self) -> int:
        """Instances on each track."""
        return len(self) // self.instances.select(self.owners).n_unique() if self.owners else 1

    @property
    def start_ns(self) -> Ints:
        return self.instances["start_ns"].to_numpy()

    @property
    def end_ns(self) -> Ints:
        return self.instances["end_ns"].to_numpy()

    @property
    def tracks(self) -> Ints:
        """By instance: equal for those that come one after another."""
        keys = [self.instances[owner].to_numpy() for owner in self.owners]
        return dense(*keys) if keys else np.zeros(len(self), np.int32)

    def on_track(self, expression: pl.Expr) -> pl.Expr:
        return expression.over(self.owners) if self.owners else expression

    def only(self, kept: Bools) -> "Selection":
        """The instance after one that is left out follows nothing."""
        follows = pl.col("follows") & self.on_track(pl.col("kept").shift(fill_value=False))
        instances = self.instances.with_columns(kept=kept).with_columns(follows=follows)
        return replace(self, instances=instances.filter("kept").drop("kept"))

    def linked(self) -> "Selection":
        """Each instance follows the one before it."""
        return replace(self, instances=self.instances.with_columns(follows=self.on_track(pl.int_range(pl.len()) > 0)))

    def remarked(self, remark: str) -> "Selection":
        return replace(self, remarks=(*self.remarks, remark))

    def instance_of(self, rows: pl.DataFrame, time: str = "start_ns") -> Ints:
        """The instance that owns each row, or -1."""
        owner = np.full(len(rows), -1, np.int32)
        times = rows[time].to_numpy()
        after_previous = pl.min_horizontal(self.on_track(pl.col("end_ns").shift()) + 1, "start_ns")
        numbered = self.instances.with_row_index("instance").with_columns(
            owns_from_ns=pl.when("follows").then(after_previous).otherwise("start_ns")
        )
        for track in numbered.partition_by(list(self.owners)) if self.owners else [numbered]:
            mine = np.ones(len(rows), np.bool_)
            for column in self.owners:
                mine &= (rows[column] == track[column][0]).fill_null(False).to_numpy()
            last = np.searchsorted(track["owns_from_ns"].to_numpy(), times[mine], "right") - 1
            inside = times[mine] <= pick(track["end_ns"].to_numpy(), last)
            owner[mine] = pick(track["instance"].cast(pl.Int32).to_numpy(), np.where(inside, last, -1))
        return owner


def unlinked(spans: pl.DataFrame) -> pl.DataFrame:
    """These spans as instances that own only what is inside them."""
    return spans.select(*SPAN, follows=False).sort("start_ns", maintain_order=True)


def whole_trace(trace: Trace) -> Selection:
    tables = [table for table in (trace.calls, trace.ops) if len(table)]
    start_ns = min(int(table["start_ns"][0]) for table in tables)
    return stretch(trace, start_ns, max(map(last_end_ns, tables)), "whole trace")


def stretch(trace: Trace, start_ns: int, end_ns: int, name: str) -> Selection:
    """One instance that owns every process. It ends with the last call that began inside it."""
    last = trace.calls.filter(pl.col("start_ns") <= end_ns).select(SPAN).top_k(1, by="end_ns")
    pid, tid, _, call_end = last.row(0) if len(last) else (trace.ops["pid"][0], 0, 0, end_ns)
    row = pl.DataFrame([(pid, tid, start_ns, max(end_ns, call_end))], trace.calls.select(SPAN).schema, orient="row")
    return Selection(None, name, unlinked(row), owners=())


def last_end_ns(table: pl.DataFrame) -> int:
    return int(table.select(pl.col("end_ns").max()).item())
