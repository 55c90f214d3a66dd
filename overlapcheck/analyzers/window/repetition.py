"""Finds the loop of a program that marks no ranges, from the sequence of its calls."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from overlapcheck.analyzers.base.arrays import Ints, dense
from overlapcheck.trace.kinds import CallKind
from overlapcheck.trace.model import Trace

_WAITS = [CallKind.DEVICE_SYNC, CallKind.STREAM_SYNC, CallKind.EVENT_SYNC]
_FEWEST_STEPS = 3
_FEWEST_CALLS = 3
"""A shorter period is one call repeated, not a step, unless it ends in a wait."""


def repeating_sequence(trace: Trace, work: pl.DataFrame) -> pl.DataFrame | None:
    """The loop's passes as pid, tid, start_ns, end_ns, or None where no loop submits most of the GPU's work."""
    loops = []
    for submitted in work.partition_by("pid"):
        sequence = _sequence(trace, submitted)
        steps = _steps(sequence)
        if steps is None:
            continue
        first, last = steps
        # A pass begins when the previous one's last call returns, so it owns the host work that prepares it.
        begun = pl.min_horizontal(pl.col("end_ns").shift().fill_null(pl.col("start_ns")), "start_ns")
        sequence = sequence.with_columns(begun_ns=begun, until_ns=begun.shift(-1).fill_null(pl.col("end_ns")))
        spans = sequence[first].select("pid", "tid", start_ns="begun_ns", end_ns=sequence["until_ns"][last])
        length = (spans["end_ns"] - spans["start_ns"]).to_numpy()
        cold = len(spans) > _FEWEST_STEPS or length[0] > 2 * np.median(length)  # the first pass is the warm-up
        if length[int(cold) :].mean() < 2 * np.median(length):  # else no one pass stands for the rest
            loops.append(spans.tail(-1) if cold else spans)
    return pl.concat(loops).sort("start_ns") if loops else None


def _sequence(trace: Trace, submitted: pl.DataFrame) -> pl.DataFrame:
    """One process's submissions and waits in order, each with a token that is equal for equal work."""
    calls, ops = trace.calls, trace.ops
    called = submitted.with_columns(call=ops["call"].gather(submitted["op"])).drop_nulls("call")
    call, op = called["call"].to_numpy(), called["op"].to_numpy()
    wait = (calls["kind"].is_in(_WAITS) & (calls["pid"] == submitted["pid"][0])).to_numpy()
    token = np.zeros(len(calls), np.uint64)
    token[wait] = _tokens(calls.select("kind", "stream", "site").filter(wait))
    token[call[::-1]] = _tokens(ops.select("kind", "name", "stream", "bytes"))[op[::-1]]  # a call's first one counts
    return (
        calls.select("pid", "tid", "start_ns", "end_ns", device_wide=pl.col("kind") == CallKind.DEVICE_SYNC)
        .with_columns(token=token, wait=wait, busy_ns=np.bincount(call, called["busy_ns"].to_numpy(), len(calls)))
        .filter(token > 0)
    )


def _tokens(rows: pl.DataFrame) -> NDArray[np.uint64]:
    return rows.select(pl.all().to_physical()).hash_rows().to_numpy()


def _steps(sequence: pl.DataFrame) -> tuple[Ints, Ints] | None:
    """The first and last position of each pass. A token that occurs once a pass marks the loop."""
    if sequence.is_empty():
        return None
    tokens = dense(sequence["token"].to_numpy())
    counts = np.bincount(tokens)
    busy = np.r_[0, sequence["busy_ns"].to_numpy().cumsum()]
    wait, device_wide = np.zeros((2, len(counts)), np.bool_)
    wait[tokens], device_wide[tokens] = sequence["wait"].to_numpy(), sequence["device_wide"].to_numpy()
    submissions = np.r_[np.flatnonzero(~wait[tokens]), len(tokens)]
    tried: dict[int, int] = {}
    for token in np.lexsort((~wait, ~device_wide, counts)):
        count = int(counts[token])
        tried[count] = tried.get(count, 0) + 1
        if count < _FEWEST_STEPS or tried[count] > 4:
            continue
        if len(tried) > 60:
            break
        marks = np.flatnonzero(tokens == token)
        period = int(np.median(np.diff(marks)))
        after_waits = np.unique(submissions[np.searchsorted(submissions, marks)])
        marks = after_waits if wait[token] else marks - _phase(tokens, int(marks[0]), period)
        marks = _with_outer_passes(tokens, marks, period)
        regular = np.abs(np.diff(marks) - period) <= 0.1 * period
        first, after = marks[:-1][regular], marks[1:][regular]
        covered = (busy[after] - busy[first]).sum() >= 0.6 * busy[-1] or (after - first).sum() >= 0.8 * len(tokens)
        if period >= _FEWEST_CALLS - wait[token] and len(first) >= _FEWEST_STEPS and covered:
            return first, after - 1
    return None


def _phase(tokens: Ints, mark: int, period: int) -> int:
    """How far before `mark` the repetition begins."""
    back = 0
    while (
        back < min(mark, period - 1)
        and tokens[mark - back - 1] == tokens[min(mark - back - 1 + period, len(tokens) - 1)]
    ):
        back += 1
    return back


def _with_outer_passes(tokens: Ints, marks: Ints, period: int) -> Ints:
    """Adds the passes before the first mark and after the last, where they equal their neighbours."""
    first, last = int(marks[0]), int(marks[-1])
    if first >= period and np.array_equal(tokens[first - period : first], tokens[first : first + period]):
        marks = np.r_[first - period, marks]
    if last >= period and np.array_equal(tokens[last : last + period], tokens[last - period : last]):
        marks = np.r_[marks, last + period]
    return marks
