"""Sets of time intervals, and levels that step over time."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from overlapcheck.analyzers.base.arrays import Floats, pick


@dataclass(frozen=True, eq=False)
class Intervals:
    """Disjoint intervals in time order."""

    start: Floats
    end: Floats

    @staticmethod
    def none() -> "Intervals":
        return Intervals(np.empty(0), np.empty(0))

    @staticmethod
    def merged(parts: Iterable["Intervals"]) -> "Intervals":
        every = [Intervals.none(), *parts]
        return Intervals.union(
            np.concatenate([part.start for part in every]), np.concatenate([part.end for part in every])
        )

    @staticmethod
    def union(start: Floats, end: Floats, bridge_ns: float = 0) -> "Intervals":
        """Merges intervals that touch, or that lie at most `bridge_ns` apart."""
        if not len(start):
            return Intervals(start, end)
        if (start[1:] < start[:-1]).any():
            order = np.argsort(start, kind="stable")
            start, end = start[order], end[order]
        reach = np.maximum.accumulate(end)
        apart = start[1:] > reach[:-1] + bridge_ns
        return Intervals(start[np.r_[True, apart]], reach[np.r_[apart, True]])

    @cached_property
    def _curve(self) -> tuple[Floats, Floats]:
        """Every start and end, and the covered time before it."""
        moments, covered = np.zeros((2, 2 * len(self.start)))
        moments[::2], moments[1::2], covered[1::2] = self.start, self.end, self.end - self.start
        return moments, np.cumsum(covered, out=covered)

    @property
    def total_ns(self) -> float:
        return float((self.end - self.start).sum())

    def until(self, time: Floats) -> Floats:
        """The covered time before each moment."""
        return np.interp(time, *self._curve) if len(self.start) else np.zeros(len(time))

    def within(self, start: Floats, end: Floats) -> Floats:
        """The covered time inside each of the given intervals."""
        return self.until(end) - self.until(start)

    def shared_ns(self, other: "Intervals") -> float:
        few, many = sorted((self, other), key=lambda intervals: len(intervals.start))
        return float(many.within(few.start, few.end).sum())

    def plus(self, other: "Intervals") -> "Intervals":
        return Intervals.merged([self, other])

    def shared(self, other: "Intervals") -> "Intervals":
        return self.without(self.without(other))

    def without(self, other: "Intervals") -> "Intervals":
        """What is left of these intervals once `other` is taken out."""
        if not len(self.start):
            return self
        gaps = Intervals.union(np.r_[-np.inf, self.end, other.start], np.r_[self.start, np.inf, other.end])
        return Intervals(gaps.end[:-1], gaps.start[1:])


@dataclass(frozen=True, eq=False)
class Level:
    """The summed weight of the intervals that are open: `value[n]` holds from `time[n]` on."""

    time: Floats
    value: Floats

    @staticmethod
    def of(start: Floats, end: Floats, weight: Floats) -> "Level":
        time = np.r_[end, start]
        order = np.argsort(time, kind="stable")
        return Level(time[order], np.cumsum(np.r_[-weight, weight][order]).round(6))

    def at(self, time: Floats) -> Floats:
        return pick(self.value, np.searchsorted(self.time, time, "right") - 1, 0)

    def just_before(self, time: Floats) -> Floats:
        return pick(self.value, np.searchsorted(self.time, time, "left") - 1, 0)

    def integrate(self, rate: Floats, start: Floats, end: Floats) -> Floats:
        """Sums `rate`, which steps at the same times as this level, over each interval."""
        total = np.r_[0, np.cumsum(rate[:-1] * np.diff(self.time))]
        return np.asarray(np.interp(end, self.time, total) - np.interp(start, self.time, total))
