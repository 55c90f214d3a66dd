"""The GPU's work by who submitted it and when: what a choice of window is weighed against."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Ints, pick
from overlapcheck.analyzers.base.tables import partition
from overlapcheck.analyzers.window.selection import Selection
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace

COMPUTING = [OpKind.KERNEL, OpKind.GRAPH, OpKind.COMMUNICATION]
_RUNNING_TOTALS = {
    "start_ns": pl.col("start_ns"),
    "busy_ns": pl.col("busy_ns").cum_sum(),
    "kernels": pl.col("computes").cast(pl.Int32).cum_sum(),
    "done_ns": pl.col("end_ns").cum_max(),
}


@dataclass(frozen=True, eq=False)
class Load:
    """By instance: what was submitted inside it."""

    ops: Ints
    kernels: Ints
    busy_ns: Ints


@dataclass(frozen=True, eq=False)
class Work:
    table: pl.DataFrame
    """One row for each operation, in order of submission: pid, tid and start_ns of its call, its own end_ns and
    busy_ns, whether it computes, and its row as op."""
    _tracks: dict[tuple[str, ...], dict[tuple[object, ...], pl.DataFrame]] = field(default_factory=dict)

    @staticmethod
    def of(trace: Trace) -> "Work":
        ops = trace.ops
        calls = trace.calls.select(pl.col("tid", "start_ns").gather(ops["call"])) if len(trace.calls) else None
        table = ops.select(
            "pid",
            "end_ns",
            tid=calls["tid"] if calls is not None else pl.lit(None, pl.Int64),
            start_ns=calls["start_ns"].fill_null(ops["start_ns"]) if calls is not None else "start_ns",
            busy_ns=pl.col("end_ns") - pl.col("start_ns") + 1,
            computes=pl.col("kind").is_in(COMPUTING).fill_null(False),
            op=pl.int_range(pl.len(), dtype=pl.Int32),
        )
        asked_for = (ops["kind"] != OpKind.MIGRATION) | (ops["kind"] == OpKind.MIGRATION).all()
        table = table if asked_for.all() else table.filter(asked_for)
        return Work(table if table["start_ns"].is_sorted() else table.sort("start_ns", maintain_order=True))

    def __len__(self) -> int:
        return len(self.table)

    @property
    def busy_ns(self) -> int:
        return int(self.table["busy_ns"].sum())

    def between(self, first_ns: int | None = None, last_ns: int | None = None) -> "Work":
        starts = self.table["start_ns"]
        first = 0 if first_ns is None else int(starts.search_sorted(first_ns, "left"))
        last = len(self) if last_ns is None else int(starts.search_sorted(last_ns, "right"))
        return Work(self.table[first : max(first, last)])

    def load(self, selection: Selection) -> Load:
        ops, kernels, busy_ns = np.zeros((3, len(selection)), np.int64)
        for instances, totals, before, last in self._by_track(selection):
            ops[instances] = last - before
            for result, name in ((kernels, "kernels"), (busy_ns, "busy_ns")):
                result[instances] = pick(totals[name].to_numpy(), last, 0) - pick(totals[name].to_numpy(), before, 0)
        return Load(ops, kernels, busy_ns)

    def share(self, *selections: Selection) -> float:
        """What their instances submit, by busy time, unless their share of the operations is far smaller."""
        loads = [self.load(selection) for selection in selections]
        by_time = sum(load.busy_ns.sum() for load in loads) / max(self.busy_ns, 1)
        by_count = sum(load.ops.sum() for load in loads) / max(len(self), 1)
        return float(min(by_time, tuning.window.BUSY_TO_COUNT_RATIO * by_count))

    def times_ns(self, selection: Selection) -> Ints:
        """Each instance's time, from the end of the GPU work submitted before it to the end of its own."""
        start, end = selection.start_ns.copy(), selection.end_ns.copy()
        for instances, totals, before, last in self._by_track(selection):
            done_ns = totals["done_ns"].to_numpy()
            start[instances] = np.maximum(start[instances], pick(done_ns, before, np.iinfo(np.int64).min))
            end[instances] = np.maximum(end[instances], pick(done_ns, last, np.iinfo(np.int64).min))
        return np.asarray(np.maximum(end - start, 0))

    def _by_track(self, selection: Selection) -> Iterator[tuple[Ints, pl.DataFrame, Ints, Ints]]:
        """Each track's instances and running totals, and the last row before each instance and inside it."""
        owners = selection.owners
        if owners not in self._tracks:
            parts = partition(self.table, owners)
            self._tracks[owners] = {key: part.select(**_RUNNING_TOTALS) for key, part in parts.items()}
        for key, track in partition(selection.instances.with_row_index("instance"), owners).items():
            if (totals := self._tracks[owners].get(key)) is not None:
                submitted = totals["start_ns"].to_numpy()
                # Where one instance ends just as the next starts, the moment is the next one's.
                end = track.select(pl.min_horizontal("end_ns", pl.col("start_ns").shift(-1) - 1)).to_series()
                before = np.searchsorted(submitted, track["start_ns"].to_numpy(), "left") - 1
                last = np.searchsorted(submitted, end.to_numpy(), "right") - 1
                yield track["instance"].to_numpy(), totals, before, np.maximum(last, before)
