"""Pairs the uses that touch the same bytes, where at least one writes.

Each use is paired with the write before it, and each read with the write after it. If those pairs are all ordered then
so is every other, and there are only about as many of them as uses.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Ints, changes, no_indices, pick, running_max, where
from overlapcheck.analyzers.races.memory import Memory, Uses

_BATCH = 2_000_000
_ROW_BUDGET, _FEWEST_ROWS = 4_000_000, 64


@dataclass(frozen=True, eq=False)
class Pairs:
    """Indices of uses. `first` was submitted first."""

    first: Ints
    second: Ints

    def __getitem__(self, index: Ints | Bools) -> "Pairs":
        return Pairs(self.first[index], self.second[index])

    def __len__(self) -> int:
        return len(self.first)


def dependences(memory: Memory, among: Ints, across_chains: bool) -> Pairs:
    """Sorted by `second`. `across_chains` leaves out pairs within one stream or thread, and pairs of atomics."""
    uses = memory.uses
    writes = uses.writes & ~uses.indexed  # a write at an unknown offset must not hide the write before it
    pairs = conflicting_pairs(uses, among, memory.chain) if across_chains else _pairs(uses, among, writes, None)
    pairs = pairs[np.lexsort((pairs.first, pairs.second))]
    first, second = pairs.first, pairs.second
    kept = (uses.node[first] != uses.node[second]) & ~_freed_between(memory, pairs)
    kept &= ~(uses.by_host[first] & uses.by_host[second] & (uses.op[first] < 0) & (uses.op[second] < 0))
    return pairs[kept]


def conflicting_pairs(uses: Uses, in_order: Ints, chain: Ints) -> Pairs:
    """Pairs on different chains. `chain` is by use, and the uses of one chain must follow one another."""
    among = in_order[_contested(uses.low[in_order], uses.reach[in_order], chain[in_order])]
    found = [_pairs(uses, among, uses.writes & ~uses.indexed & ~uses.atomic, chain)]
    # Atomics conflict with reads but not with one another, so one chain's must not hide another's.
    for own in np.unique(chain[among[uses.atomic[among]]]):
        with_reads = among[~uses.writes[among] | uses.atomic[among] & (chain[among] == own)]
        found.append(_pairs(uses, with_reads, uses.atomic, chain))
    pairs = Pairs(np.concatenate([part.first for part in found]), np.concatenate([part.second for part in found]))
    return pairs[chain[pairs.first] != chain[pairs.second]]


def cut_short(memory: Memory) -> Ints:
    """The pitched uses that were judged by their first rows only."""
    uses = memory.uses
    among = memory.judged[_contested(uses.low[memory.judged], uses.reach[memory.judged], memory.chain[memory.judged])]
    return among[_row_counts(uses, among) < uses.rows[among]]


def _pairs(uses: Uses, in_order: Ints, writes: Bools, chain: Ints | None) -> Pairs:
    """With `chain`, bytes that only one chain touches are skipped."""
    use, low, high = _rows(uses, in_order)
    points = np.unique(low)  # two ranges overlap exactly if one holds the other's first byte
    points = points[_depth(low[writes[use]], high[writes[use]], points) > 0]
    if chain is not None:
        points = points[_depth(*_unions(low, high, chain[use]), points) > 1]
    found = [no_indices().astype(np.int64)]
    for point, row in _stabs(low, high, points):
        first, second = _neighbours(point, writes[use[row]])
        found.append(np.unique(use[row[second]].astype(np.int64) * len(uses) + use[row[first]]))
    second, first = np.divmod(np.unique(np.concatenate(found)), max(len(uses), 1))
    return Pairs(first, second)


def _freed_between(memory: Memory, pairs: Pairs) -> Bools:
    """The driver hands memory out again only when all work on it is done.

    Two live blocks can still share a use: one tensor spans several mappings under `expandable_segments`.
    """
    first, second = memory.uses.driver_block[pairs.first], memory.uses.driver_block[pairs.second]
    start_ns, end_ns = (
        memory.blocks[name].cast(pl.Float64).fill_null(np.inf).to_numpy() for name in ("start_ns", "end_ns")
    )
    both_live = pick(end_ns, first, -np.inf) > pick(start_ns, second, np.inf)
    return np.asarray((first != second) & ~both_live)


def _row_counts(uses: Uses, among: Ints) -> Ints:
    """With very many rows, each pitched use is judged by its first ones."""
    count = uses.rows[among]
    if count.sum() - len(among) <= _ROW_BUDGET:
        return count
    return np.minimum(count, max(_ROW_BUDGET // int(np.count_nonzero(count > 1)), _FEWEST_ROWS))


def _rows(uses: Uses, among: Ints) -> tuple[Ints, Ints, Ints]:
    """One range for each row of a pitched use."""
    count = _row_counts(uses, among)
    use = np.repeat(among, count)
    low = uses.low[use] + _counting(count) * uses.pitch[use]
    return use, low, np.where(uses.rows[use] > 1, low + uses.width[use], uses.reach[use])


def _counting(lengths: Ints) -> Ints:
    """0, 1, 2, 0, 1 for the lengths 3 and 2."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _depth(low: Ints, high: Ints, points: Ints) -> Ints:
    """How many of the ranges hold each point."""
    return np.searchsorted(np.sort(low), points, "right") - np.searchsorted(np.sort(high), points, "right")


def _unions(low: Ints, high: Ints, chain: Ints) -> tuple[Ints, Ints]:
    """Each chain's ranges, merged where they overlap."""
    if not len(low):
        return low, high
    order = np.lexsort((low, chain))
    ends, rank = np.unique(high[order], return_inverse=True)
    low, furthest = low[order], ends[running_max(rank, chain[order])]
    begins = changes(chain[order]) | (low >= np.r_[0, furthest[:-1]])
    return low[begins], furthest[np.r_[begins[1:], True]]


def _contested(low: Ints, high: Ints, chain: Ints) -> Bools:
    """The ranges that overlap one of another chain."""
    begins, ends = (np.sort(side) for side in _unions(low, high, chain))
    return np.asarray(np.searchsorted(begins, high, "left") - np.searchsorted(ends, low, "right") > 1)


def _stabs(low: Ints, high: Ints, points: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Each point with each range that holds it, sorted by point and range, in batches of bounded size."""
    begin, end = np.searchsorted(points, low), np.searchsorted(points, high)
    bounds = np.r_[where(changes(np.cumsum(_depth(low, high, points)) // _BATCH)), len(points)]
    for start, stop in pairwise(bounds):
        rows = where((begin < stop) & (end > start) & (begin < end))
        first = np.maximum(begin[rows], start)
        count = np.minimum(end[rows], stop) - first
        point = np.repeat(first, count) + _counting(count)
        order = np.argsort(point, kind="stable")
        yield point[order], np.repeat(rows, count)[order]


def _neighbours(point: Ints, writes: Bools) -> tuple[Ints, Ints]:
    at, count = np.arange(len(point)), len(point)
    before = np.r_[-1, np.maximum.accumulate(np.where(writes, at, -1))[:-1]]
    after = np.minimum.accumulate(np.where(writes, at, count)[::-1])[::-1]
    follows = (before >= 0) & (point[before] == point)
    leads = ~writes & (np.r_[point, -1][after] == point)
    return np.r_[before[follows], at[leads]], np.r_[at[follows], after[leads]]
