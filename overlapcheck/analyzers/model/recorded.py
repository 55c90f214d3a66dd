"""When each node of the ordering graph happened in the recording."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, is_any, pick, where
from overlapcheck.analyzers.model.holds import Holds
from overlapcheck.analyzers.model.ordering import Edge, Edges, Node, Ordering
from overlapcheck.analyzers.window.activity import Activity


@dataclass(frozen=True, eq=False)
class TimedEdges:
    """Edges that fire `lag` after their source ends, or after it starts where `from_start` is set."""

    edges: Edges
    lag: NDArray[np.floating[Any]]
    from_start: Bools

    @staticmethod
    def of(source: Ints, target: Ints, kind: Edge, lag: Floats | float = 0, from_start: bool = False) -> "TimedEdges":
        valid = (source >= 0) & (source < target)
        lags = np.broadcast_to(np.asarray(lag, np.float64), valid.shape)[valid]
        return TimedEdges(Edges.of(source, target, kind), lags, np.full(len(lags), from_start))

    @staticmethod
    def in_order(parts: list["TimedEdges"]) -> "TimedEdges":
        """All of `parts`, sorted by source. Empties the list, so that large parts are freed early."""
        edges = Edges.joined(part.edges for part in parts)
        lag = np.concatenate([part.lag for part in parts], dtype=np.float32)  # exact up to 16 ms, and half the size
        from_start = np.concatenate([part.from_start for part in parts])
        parts.clear()
        order = np.argsort(edges.source, kind="stable")
        return TimedEdges(edges[order], lag[order], from_start[order])


@dataclass(frozen=True, eq=False)
class Recorded:
    """By node. A call's entry ends when it has handed its work over; the rest of the call follows in its return."""

    start: Floats
    end: Floats


def recorded_times(activity: Activity, ordering: Ordering, holds: Holds) -> Recorded:
    calls, ops, nodes = activity.calls, activity.ops, ordering.nodes
    start, end = np.full((2, len(nodes)), np.nan)
    start[nodes.exit] = end[nodes.exit] = calls.end
    handed_over = np.clip(pick(ops.start, calls.op, np.inf), calls.start, calls.end)
    held = holds.any
    handed_over[held] = np.minimum(handed_over[held], calls.start[held] + holds.typical_cost_ns)
    only_waits = (nodes.exit != nodes.entry) & (calls.op < 0)
    start[nodes.entry], end[nodes.entry] = calls.start, np.where(only_waits, calls.start, handed_over)
    start[nodes.of_op], end[nodes.of_op] = ops.start, ops.end
    timeless = is_any(nodes.kind, Node.MARKER, Node.DRAIN)
    reached = ordering.edges[timeless[ordering.edges.target]].latest_before(end)[timeless]
    start[timeless] = end[timeless] = np.maximum(reached, min(0.0, ops.start.min(initial=0)))
    return Recorded(start, end)


def last_to_end(activity: Activity, process: Ints, time: Floats) -> Ints:
    """The operation of each process that ended last by the given time."""
    ops, found = activity.ops, np.full(len(process), -1, np.int32)
    for number in np.unique(process):
        theirs = where(ops.process == number)
        theirs = theirs[np.argsort(ops.end[theirs], kind="stable")]
        mine = process == number
        found[mine] = pick(theirs, np.searchsorted(ops.end[theirs], time[mine], "right") - 1)
    return found
