"""Pairs the uses that touch the same bytes, where at least one writes.

Each use is paired with the write before it, and each read with the write after it. If those pairs are all ordered then
so is every other, and there are only about as many of them as uses.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from overlapcheck.analyzers.base.arrays import Bools, Ints, changes, no_indices, running_max, where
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
    """Sorted by `second`. `across_chains` leaves out the pairs within one stream or thread."""
    uses = memory.uses
    writes = uses.writes & ~uses.indexed  # a write at an unknown offset must not hide the write before it
    if across_chains:
        among = among[_contested(uses.low[among], uses.reach[among], memory.chain[among])]
    use, low, high = _rows(uses, among)
    points = np.unique(low)  # two ranges overlap exactly if one holds the other's first byte
    points = points[_depth(low[writes[use]], high[writes[use]], points) > 0]
    if across_chains:
        points = points[_depth(*_unions(low, high, memory.chain[use]), points) > 1]
    found = [no_indices().astype(np.int64)]
    for point, row in _stabs(low, high, points):
        first, second = _neighbours(point, writes[use[row]])
        found.append(np.unique(use[row[second]].astype(np.int64) * len(uses) + use[row[first]]))
    second, first = np.divmod(np.unique(np.concatenate(found)), max(len(uses), 1))
    # The driver hands memory out again only when all work on it is done.
    kept = (uses.node[first] != uses.node[second]) & (uses.driver_block[first] == uses.driver_block[second])
    kept &= ~(uses.by_host[first] & uses.by_host[second] & (uses.op[first] < 0) & (uses.op[second] < 0))
    if across_chains:
        kept &= memory.chain[first] != memory.chain[second]
    return Pairs(first[kept], second[kept])


def _rows(uses: Uses, among: Ints) -> tuple[Ints, Ints, Ints]:
    """One range for each row of a pitched copy. With very many, each copy is judged by its first rows."""
    count = uses.rows[among]
    if count.sum() - len(among) > _ROW_BUDGET:
        count = np.minimum(count, max(_ROW_BUDGET // int(np.count_nonzero(count > 1)), _FEWEST_ROWS))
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
