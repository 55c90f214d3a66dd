"""Which instance owns each row of a trace, without building a model of it."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Ints, dense, mask_of, pick, where
from overlapcheck.analyzers.base.tables import numbers
from overlapcheck.analyzers.window.selection import Selection
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace


@dataclass(frozen=True, eq=False)
class Owners:
    """By row of the trace: the instance, or -1."""

    trace: Trace
    selection: Selection
    of_call: Ints
    of_op: Ints
    call: Ints
    """By operation: the row of its call, or -1."""

    @staticmethod
    def of(trace: Trace, selection: Selection) -> "Owners":
        of_call, call = selection.instance_of(trace.calls), numbers(trace.ops["call"])
        of_op, orphans = pick(of_call, call), where(call < 0)
        rows = trace.ops.select("pid", "start_ns")[orphans].with_columns(tid=pl.lit(None, pl.Int64))
        of_op[orphans] = selection.instance_of(rows)
        return Owners(trace, selection, of_call, of_op, call)

    def outline(self) -> Trace:
        """The trace cut down to the rows that decide when each instance begins and ends.

        Those are all that lies between two instances, and otherwise each stream's first and last operation.
        """
        trace, selection = self.trace, self.selection
        call_between = self._between(self.of_call, trace.calls["start_ns"].to_numpy())
        op_between = pick(call_between, self.call, False)
        op_between |= (self.call < 0) & self._between(self.of_op, trace.ops["start_ns"].to_numpy())

        part, outside = self.of_op.copy(), where(self.of_op < 0)
        submitted_ns = pick(trace.calls["start_ns"].to_numpy(), self.call[outside])
        part[outside] = len(selection) + np.searchsorted(selection.start_ns, submitted_ns)
        page_fault = (trace.ops["kind"] == OpKind.MIGRATION).to_numpy() & (self.call < 0)
        lane = (numbers(trace.ops[name]) for name in ("pid", "stream"))
        group = dense(part, (op_between | page_fault).astype(np.int8), *lane)
        first_or_last = _is_largest(-np.arange(len(group)), group) | _is_largest(trace.ops["end_ns"].to_numpy(), group)

        ops = where(op_between | first_or_last)
        calls = where(call_between | mask_of(self.call[ops], len(trace.calls)))
        call = pl.Series("call", np.where(self.call[ops] < 0, -1, np.searchsorted(calls, self.call[ops])), pl.Int32)
        linked = {name: table.clear() for name, table in trace.tables().items() if "call" in table.columns}
        tables = linked | {"calls": trace.calls[calls], "ops": trace.ops[ops].with_columns(call.replace(-1, None))}
        return replace(trace, **tables)  # type: ignore[arg-type]

    def _between(self, instance: Ints, start_ns: Ints) -> Bools:
        return (instance >= 0) & (start_ns < pick(self.selection.start_ns, instance))


def _is_largest(values: Ints, group: Ints) -> Bools:
    largest = np.full(int(group.max()) + 1, np.iinfo(np.int64).min)
    np.maximum.at(largest, group, values)
    return np.asarray(values == largest[group])
