"""Corrects the edges of sampled stretches by the calls around them, whose times are exact.

A stretch that fills the gap between two calls reaches past them as often as it stops short. Its total is right, but
dispatch after it looks like part of it, and part of it looks like work that no fix removes.
"""

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Floats
from overlapcheck.analyzers.base.intervals import Intervals


def settled(stretches: Intervals, long_gaps: Intervals) -> Intervals:
    """Moves time from beyond the gaps' ends to where stretches stop short of them. The total stays."""
    if not len(stretches.start) or not len(long_gaps.start):
        return stretches
    first = np.searchsorted(long_gaps.end, stretches.start, "right")
    last = np.searchsorted(long_gaps.start, stretches.end, "left") - 1
    in_a_gap = first <= last
    shares_a_gap = in_a_gap[:-1] & in_a_gap[1:] & (last[:-1] == first[1:])  # with the next stretch
    opens, closes = in_a_gap & ~np.r_[False, shares_a_gap], in_a_gap & ~np.r_[shares_a_gap, False]
    start, end = stretches.start.copy(), stretches.end.copy()
    start[opens] -= _growth_ns(long_gaps.start[first[opens]] - start[opens])
    end[closes] += _growth_ns(end[closes] - long_gaps.end[last[closes]])
    return Intervals.union(start, end)


def _growth_ns(overshoot_ns: Floats) -> Floats:
    """By edge. One that is further from its call than a sample can be wrong marks other work, and stays."""
    error_ns = np.where(np.abs(overshoot_ns) < tuning.host.SAMPLE_PERIOD_NS, overshoot_ns, 0)
    excess_ns, shortfall_ns = np.maximum(error_ns, 0), np.maximum(-error_ns, 0)
    moved_ns = min(excess_ns.sum(), shortfall_ns.sum())
    if not moved_ns:
        return np.zeros(len(error_ns))
    return np.asarray(moved_ns * (shortfall_ns / shortfall_ns.sum() - excess_ns / excess_ns.sum()))
