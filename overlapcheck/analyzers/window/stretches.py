"""Finds a stretch of consecutive steps that can stand for a long window.

Nothing is assumed to repeat. Every row is counted, and a stretch qualifies only where it holds every sort of call and
operation that the window holds, and spends the same time on each.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, dense, pick, previous_in_group, where
from overlapcheck.analyzers.base.tables import numbers
from overlapcheck.analyzers.window.owners import Owners
from overlapcheck.trace.kinds import CallKind

_MOST_BLOCKS = 256
_ROWS_AT_ONCE = 1 << 18
_MOST_SORTS = 20_000
"""A program with more, such as one that makes a stream for each chunk, does not repeat itself."""

_CALL_SORT = ("pid", "kind", "site", "result")
_OP_SORT = ("pid", "device", "stream", "kind", "host_memory")


@dataclass(frozen=True, eq=False)
class _Totals:
    """Running totals, with a row for each edge between blocks of steps and a column for each thing counted."""

    steps: Ints
    host_ns: Floats
    """The steps' own time, and the time in and before each sort of call."""
    gpu_ns: Floats
    """The time of each sort of operation, and the part of it that overlaps earlier ones."""
    occurrences: Floats

    def error(self, blocks: int) -> Floats:
        """For each stretch of so many blocks: the most that it misstates a step by, over what is allowed."""
        steps = (self.steps[blocks:] - self.steps[:-blocks])[:, None]

        def misses(totals: Floats, allowed_share: float) -> Floats:
            whole = totals[-1] / self.steps[-1]
            miss = np.abs((totals[blocks:] - totals[:-blocks]) / steps - whole).max(axis=1)
            return np.asarray(miss / max(allowed_share * whole[0], 1))

        of_host = misses(self.host_ns, tuning.window.STRETCH_ERROR_SHARE)
        of_gpu = misses(self.gpu_ns, tuning.window.STRETCH_ERROR_SHARE)
        holds_all = ((self.occurrences[blocks:] > self.occurrences[:-blocks]) | (self.occurrences[-1] == 0)).all(axis=1)
        return np.where(holds_all & (steps[:, 0] > 1), np.maximum(of_host, of_gpu), np.inf)


def is_long(ops: int) -> bool:
    return ops >= 2 * tuning.window.STRETCH_OPS


def representative_stretches(owners: Owners, elapsed_ns: Floats) -> Iterator[range]:
    """The best stretch of each length that has one, shortest first. None is longer than half of the window."""
    steps, ops = len(elapsed_ns), int(np.count_nonzero(owners.of_op >= 0))
    blocks = min(steps, _MOST_BLOCKS)
    block_of_step = (np.arange(steps) * blocks // steps).astype(np.int32)
    totals = _count(owners, elapsed_ns, block_of_step) if is_long(ops) else None
    if totals is None:
        return
    slowest = int(block_of_step[np.argmax(elapsed_ns)])
    length = -(-blocks * tuning.window.STRETCH_OPS // ops)
    while length <= blocks // 2:
        error = totals.error(length)
        good = where(error <= 1)
        with_slowest = good[(good <= slowest) & (slowest < good + length)]  # the step that a reader will open
        if len(good):
            candidates = with_slowest if len(with_slowest) else good
            best = int(candidates[np.argmin(error[candidates])])
            yield range(totals.steps[best], totals.steps[best + length])
        length += max(length // 2, 1)


def _count(owners: Owners, elapsed_ns: Floats, block_of_step: Ints) -> _Totals | None:
    blocks = int(block_of_step[-1]) + 1
    calls, ops = (_by_sort(pieces, block_of_step) for pieces in (_calls(owners), _ops(owners)))
    if max(calls["sort"].n_unique(), ops["sort"].n_unique()) > _MOST_SORTS:
        return None

    def of_steps(values: Floats | None) -> Floats:
        return np.bincount(block_of_step, values)[:, None].astype(np.float64)

    def spread(table: pl.DataFrame, column: str) -> Floats:
        matrix = np.zeros((blocks, table["sort"].n_unique()))
        np.add.at(matrix, (table["block"].to_numpy(), table["sort"].to_numpy()), table[column].to_numpy())
        return matrix

    def with_total(matrix: Floats) -> list[Floats]:
        return [matrix.sum(axis=1, keepdims=True), matrix]

    def running(*matrices: Floats) -> Floats:
        return np.pad(np.hstack(matrices).cumsum(axis=0), ((1, 0), (0, 0)))

    usual_ns = np.median(elapsed_ns)
    excess_ns = np.where(elapsed_ns > tuning.window.SLOW_STEP_RATIO * usual_ns, elapsed_ns - usual_ns, 0)
    in_calls, before_calls = spread(calls, "own_ns"), spread(calls, "beside_ns")
    return _Totals(
        steps=running(of_steps(None))[:, 0].astype(np.int64),
        host_ns=running(of_steps(elapsed_ns), of_steps(excess_ns), *with_total(in_calls), before_calls),
        gpu_ns=running(*with_total(spread(ops, "own_ns")), spread(ops, "beside_ns")),
        occurrences=running(spread(calls, "telling"), spread(ops, "telling")),
    )


@dataclass(frozen=True, eq=False)
class _Piece:
    """Some rows of a table."""

    sort: list[Ints]
    instance: Ints
    own_ns: Ints
    beside_ns: Ints
    """For a call, the gap before it. For an operation, its overlap with earlier ones."""
    telling: Bools
    """It can earn a finding however little time it takes."""


def _calls(owners: Owners) -> Iterator[_Piece]:
    for first in range(0, len(owners.of_call), _ROWS_AT_ONCE):
        rows = owners.trace.calls[first : first + _ROWS_AT_ONCE]
        start, end = rows["start_ns"].to_numpy(), rows["end_ns"].to_numpy()
        instance = owners.of_call[first : first + _ROWS_AT_ONCE]
        previous = previous_in_group(dense(*_codes(rows, ("pid", "tid"))))
        gap_ns = np.where(pick(instance, previous) >= 0, start - end[previous], 0)
        telling = (rows["kind"] != CallKind.OTHER).fill_null(False).to_numpy()
        yield _Piece(_codes(rows, _CALL_SORT), instance, end - start, gap_ns, telling)


def _ops(owners: Owners) -> Iterator[_Piece]:
    for first in range(0, len(owners.of_op), _ROWS_AT_ONCE):
        rows = owners.trace.ops[first : first + _ROWS_AT_ONCE]
        start, end = rows["start_ns"].to_numpy(), rows["end_ns"].to_numpy()
        busy_until = np.r_[start[0], np.maximum.accumulate(end)[:-1]]
        overlap_ns = np.clip(busy_until, start, end) - start
        # A race shows as an operation that overlaps another stream's, so that is a sort of its own.
        stream = numbers(rows["stream"])
        races = (overlap_ns > 0) & (stream != np.roll(stream, 1))
        sort = [*_codes(rows, _OP_SORT), races.astype(np.int8)]
        yield _Piece(sort, owners.of_op[first : first + _ROWS_AT_ONCE], end - start, overlap_ns, np.ones_like(races))


def _codes(rows: pl.DataFrame, columns: tuple[str, ...]) -> list[Ints]:
    return [numbers(rows[name]) for name in columns]


def _by_sort(pieces: Iterator[_Piece], block_of_step: Ints) -> pl.DataFrame:
    """Sums by block and sort, where the sorts are numbered from 0. A pair can have a row for each piece."""
    parts = []
    for piece in pieces:
        block = pick(block_of_step, piece.instance)
        group = dense(block, *piece.sort)
        example = np.zeros(int(group.max()) + 1, np.int32)
        example[group] = np.arange(len(group), dtype=np.int32)
        keys = {f"key {number}": key[example].astype(np.int64) for number, key in enumerate(piece.sort)}
        sums = {name: np.bincount(group, getattr(piece, name)) for name in ("own_ns", "beside_ns", "telling")}
        parts.append(pl.DataFrame({"block": block[example], **keys, **sums}).filter(pl.col("block") >= 0))
    table = pl.concat(parts)
    return table.with_columns(sort=dense(*(column.to_numpy() for column in table.select("^key .*$"))))
