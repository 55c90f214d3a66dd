"""When each node of the ordering graph happened in the recording."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, is_any, pick, where
from overlapcheck.analyzers.base.ids import EdgeIds, NodeIds, OpIds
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
    def of(
        source: NodeIds, target: NodeIds, kind: Edge, lag: Floats | float = 0, from_start: bool = False
    ) -> "TimedEdges":
        valid = (source >= 0) & (source < target)
        lags = np.broadcast_to(np.asarray(lag, np.float64), valid.shape)[valid]
        return TimedEdges(Edges.of(source, target, kind), lags, np.full(len(lags), from_start))

    @staticmethod
    def from_end(edges: Edges, lag: Floats) -> "TimedEdges":
        return TimedEdges(edges, lag, np.zeros(len(edges), np.bool_))

    @staticmethod
    def joined(parts: Sequence["TimedEdges"]) -> "TimedEdges":
        edges = Edges.joined(part.edges for part in parts)
        lag = np.concatenate([part.lag for part in parts], dtype=np.float32)  # exact up to 16 ms, and half the size
        return TimedEdges(edges, lag, np.concatenate([part.from_start for part in parts]))

    def __getitem__(self, index: EdgeIds | Bools) -> "TimedEdges":
        return TimedEdges(self.edges[index], self.lag[index], self.from_start[index])

    def by_source(self) -> "TimedEdges":
        return self[np.argsort(self.edges.source, kind="stable")]


@dataclass(frozen=True, eq=False)
class Recorded:
    """By node. A call's entry ends when it has handed its work over; the rest of the call follows in its return."""

    start: Floats
    end: Floats


def recorded_times(activity: Activity, ordering: Ordering, holds: Holds) -> Recorded:
    """The times that the trace gives outright. A return takes no time here: `time_returns` finds when it began."""
    calls, ops, nodes = activity.calls, activity.ops, ordering.nodes
    start, end = np.full((2, len(nodes)), np.nan)
    start[nodes.exit] = end[nodes.exit] = calls.end
    handed_over = np.clip(pick(ops.start, calls.op, np.inf), calls.start, calls.end)
    held = holds.any
    handed_over[held] = np.minimum(handed_over[held], calls.start[held] + holds.typical_cost_ns)
    only_waits = (nodes.exit != nodes.entry) & (calls.op < 0)
    start[nodes.entry], end[nodes.entry] = calls.start, np.where(only_waits, calls.start, handed_over)
    start[nodes.of_op], end[nodes.of_op] = ops.start, ops.end
    instant = is_any(nodes.kind, Node.MARKER, Node.DRAIN)
    reached = ordering.edges[instant[ordering.edges.target]].latest_before(end)[instant]
    start[instant] = end[instant] = np.maximum(reached, min(0.0, ops.start.min(initial=0)))
    return Recorded(start, end)


def last_to_end(activity: Activity, process: Ints, time: Floats) -> OpIds:
    """The operation of each process that ended last by the given time."""
    ops, found = activity.ops, np.full(len(process), -1, np.int32)
    for number in np.unique(process):
        theirs = where(ops.process == number)
        theirs = theirs[np.argsort(ops.end[theirs], kind="stable")]
        mine = process == number
        found[mine] = pick(theirs, np.searchsorted(ops.end[theirs], time[mine], "right") - 1)
    return found
