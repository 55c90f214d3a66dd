"""One process's submissions and waits in order, as tokens that are equal for equal work."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from overlapcheck.analyzers.base.arrays import Bools, Ints, code, dense, inverse, is_any, pick
from overlapcheck.analyzers.base.tables import numbers
from overlapcheck.analyzers.window.selection import unlinked
from overlapcheck.trace.kinds import CallKind, OpKind
from overlapcheck.trace.model import Trace

_WAITS = [CallKind.DEVICE_SYNC, CallKind.STREAM_SYNC, CallKind.EVENT_SYNC]
_OPTIMIZER_KERNEL = r"multi_tensor_apply|(^|[^A-Za-z]|Fused|Apply)(?i:adam|sgd|lamb|adagrad|rmsprop)[wW]?([^a-z]|$)"


@dataclass(frozen=True, eq=False)
class CallSequence:
    trace: Trace
    call: Ints
    """By position: the row in `trace.calls`."""
    op: Ints
    """The row in `trace.ops` of the first operation that it submitted, or -1 for a wait."""
    token: Ints
    busy_before_ns: Ints
    """The GPU time submitted before each position, and by all of them."""

    @staticmethod
    def of(trace: Trace, submitted: pl.DataFrame) -> "CallSequence":
        """`submitted` holds one process's rows of `Work.table`. The waits that end its last step count too."""
        calls, ops = trace.calls, trace.ops
        called = submitted.with_columns(call=ops["call"].gather(submitted["op"])).drop_nulls("call")
        call, op = called["call"].to_numpy(), called["op"].to_numpy()
        first_op = pick(op, inverse(call, len(calls)))
        pid, mine = submitted["pid"][0], first_op >= 0
        if mine.any():
            later = ops["call"].filter((ops["pid"] == pid) & (ops["call"] > call.max()))
            span = slice(int(call.min()), int(later.to_numpy().min(initial=len(calls))))
            mine[span] |= (calls["kind"].is_in(_WAITS) & (calls["pid"] == pid)).fill_null(False).to_numpy()[span]
        rows = np.flatnonzero(mine)
        busy_ns = np.bincount(call, called["busy_ns"].to_numpy(), len(calls))[rows].astype(np.int64)
        tokens = _tokens(trace, rows, first_op[rows], ["stream"])
        return CallSequence(trace, rows, first_op[rows], tokens, np.r_[0, busy_ns.cumsum()])

    def __len__(self) -> int:
        return len(self.token)

    def tokens_on_any_stream(self, part: slice) -> Ints:
        return _tokens(self.trace, self.call[part], self.op[part], [])

    @cached_property
    def waits(self) -> Bools:
        return self.op < 0

    @cached_property
    def waits_for_device(self) -> Bools:
        return self.trace.calls["kind"].gather(self.call).eq_missing(CallKind.DEVICE_SYNC).to_numpy()

    @cached_property
    def launches_graph(self) -> Bools:
        return self.trace.calls["kind"].gather(self.call).eq_missing(CallKind.GRAPH_LAUNCH).to_numpy()

    @cached_property
    def start_ns(self) -> Ints:
        return self.trace.calls["start_ns"].to_numpy()[self.call]

    def submits(self, *kinds: OpKind) -> Bools:
        return is_any(self._op_kind, *map(code, kinds))

    @cached_property
    def _op_kind(self) -> Ints:
        return pick(numbers(self.trace.ops["kind"]), self.op)

    @cached_property
    def launches_optimizer(self) -> Bools:
        names = self.trace.ops["name"]
        distinct = names.unique()
        matching = distinct.filter(distinct.cast(pl.String).str.contains(_OPTIMIZER_KERNEL))
        return pick(names.is_in(matching.implode()).fill_null(False).to_numpy(), self.op, False)

    @cached_property
    def loads_code(self) -> Bools:
        """A module was loaded since the position before, or this kernel runs for the first time."""
        calls = self.trace.calls
        loads = ((calls["kind"] == CallKind.MODULE_LOAD) & (calls["pid"] == calls["pid"][int(self.call[0])])).arg_true()
        loaded = np.diff(np.searchsorted(loads.to_numpy(), self.call), prepend=0) > 0
        is_new = pl.Series(self.token).is_first_distinct().to_numpy()
        return np.asarray(loaded | (is_new & self.submits(OpKind.KERNEL)))

    def spans(self, first: Ints, after: Ints) -> pl.DataFrame:
        """A pass begins when the previous one's last call returns, so it owns the host work that prepares it."""
        start, end = self.start_ns, self.trace.calls["end_ns"].to_numpy()[self.call]
        begun = np.r_[start[0], np.minimum(end[:-1], start[1:]), end[-1]]
        opening = self.trace.calls.select("pid", pl.col("tid").fill_null(0))[self.call[first]]
        return unlinked(opening.with_columns(start_ns=begun[first], end_ns=begun[after]))


def _tokens(trace: Trace, call: Ints, op: Ints, also: list[str]) -> Ints:
    hashes = np.zeros(len(call), np.uint64)
    hashes[op < 0] = _hashes(trace.calls.select("kind", "site", *also)[call[op < 0]])
    submitted = trace.ops.select("kind", "name", "bytes", *also)[op[op >= 0]]
    hashes[op >= 0] = _hashes(
        submitted.with_columns(by_graph=trace.calls["kind"].gather(call[op >= 0]) == CallKind.GRAPH_LAUNCH)
    )
    return dense(hashes)


def _hashes(rows: pl.DataFrame) -> NDArray[np.uint64]:
    return rows.select(pl.all().to_physical()).hash_rows().to_numpy()
