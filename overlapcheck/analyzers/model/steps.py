"""How long each instance takes, in the recording or in a replay. Every moment of the window counts for exactly one."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import (
    Floats,
    Ints,
    Neighbours,
    changes,
    group_order,
    mask_of,
    pick,
    previous_in_group,
    running_max,
    where,
)
from overlapcheck.analyzers.base.ids import NodeIds
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.model.ordering import Nodes
from overlapcheck.analyzers.window.activity import Activity


@dataclass(frozen=True, eq=False)
class Steps:
    """By instance."""

    begin: Floats
    finish: Floats
    """When its thread has left it and the GPU work submitted inside it is done."""
    counted_from: Floats
    """Its begin, or the end of the earlier work that it queues behind."""
    elapsed_from: Floats
    elapsed_ns: Floats
    """Its own time and the time between it and the instance before."""

    @property
    def time_ns(self) -> Floats:
        return np.maximum(self.finish - self.counted_from, 0)

    @property
    def median_ns(self) -> float:
        return float(np.median(self.time_ns))

    @property
    def mean_ns(self) -> float:
        return float(self.elapsed_ns.mean())

    def covered(self, instances: Ints | slice = slice(None)) -> Intervals:
        return Intervals.union(self.elapsed_from[instances], (self.elapsed_from + self.elapsed_ns)[instances])


class StepClock:
    """What it takes to read the instances' times off any schedule of the nodes."""

    def __init__(self, activity: Activity, nodes: Nodes, begins: NodeIds, ends: NodeIds) -> None:
        ops, selection = activity.ops, activity.selection
        self._begins, self._ends, self._op_nodes = begins, ends, nodes.of_op
        self._tracks, self._follows = selection.tracks, selection.instances["follows"].to_numpy()
        self._previous = previous_in_group(self._tracks)
        self._runs = where(changes(ops.instance, ops.between))
        self._owner = ops.instance[self._runs]
        self._inside = np.where(ops.between[self._runs], -1, self._owner)

        # An instance that follows none can still queue behind work from outside the window.
        own_streams = mask_of(ops.stream[(ops.instance >= 0) & ~ops.between], len(activity.streams.id))
        outside = where((ops.instance < 0) & (ops.call >= 0) & own_streams[ops.stream])
        outside = outside[np.argsort(ops.call[outside], kind="stable")]
        self._outside_nodes, self._outside_process = nodes.of_op[outside], ops.process[outside]
        begin_calls = nodes.call[begins]
        submitted = np.searchsorted(ops.call[outside], begin_calls).astype(np.int32)
        in_order = Neighbours(np.arange(len(outside), dtype=np.int32), self._outside_process)
        self._last_outside = in_order.before(submitted, activity.calls.process[begin_calls])
        self._behind_unseen_work = _behind_unseen_work(activity)

    def read(self, start: Floats, end: Floats) -> Steps:
        begin, left = start[self._begins], end[self._ends]
        last_ends = np.maximum.reduceat(end.take(self._op_nodes), self._runs)
        finish, done = (_latest(left, owner, last_ends).round() for owner in (self._inside, self._owner))
        first_starts = np.minimum.reduceat(start.take(self._op_nodes), self._runs)
        gpu_begin = -_latest(-finish, self._inside, -first_starts)

        backlog_end = pick(_so_far(end[self._outside_nodes], self._outside_process), self._last_outside, -np.inf)
        backlog_end[self._behind_unseen_work] = np.inf
        opened = np.where(self._follows, begin, np.maximum(begin, np.minimum(backlog_end, gpu_begin)))
        previous_finish, previous_done = (
            pick(_so_far(times, self._tracks), self._previous, -np.inf) for times in (finish, done)
        )
        elapsed_from = np.where(self._follows, previous_done, np.maximum(opened, previous_done))
        elapsed_from -= self._first_gaps(np.maximum(begin - previous_finish, 0))
        elapsed_ns = np.maximum(done - elapsed_from, 0)
        return Steps(begin, finish, np.maximum(opened, previous_finish), elapsed_from, elapsed_ns)

    def _first_gaps(self, gap_ns: Floats) -> Floats:
        """N steps have N - 1 gaps between them, where a long run has one for each. The first gets the usual one."""
        added_ns = np.zeros(len(gap_ns))
        order = group_order(self._tracks)
        for track in np.split(order, where(changes(self._tracks[order]))[1:]):
            gaps_ns = gap_ns[track[self._follows[track]]]
            added_ns[track[0]] = np.median(gaps_ns) if len(gaps_ns) > 1 else 0
        return added_ns


def _latest(least: Floats, instance: Ints, times: Floats) -> Floats:
    latest: Floats = np.r_[least, 0]  # the extra slot takes what belongs to no instance
    np.maximum.at(latest, instance, times)
    return latest[:-1]


def _so_far(times: Floats, group: Ints) -> Floats:
    return running_max(times.round().astype(np.int64), group).astype(np.float64)


def _behind_unseen_work(activity: Activity) -> Ints:
    """The instance whose work opens the trace long after its submission: the capture began behind a full queue."""
    ops = activity.ops
    opens_trace = (ops.row[0] == 0 and ops.call[0] >= 0 and ops.instance[0] >= 0) and bool(activity.selection.owners)
    late = opens_trace and ops.start[0] - activity.calls.end[ops.call[0]] > tuning.model.BACKLOG_NS
    return ops.instance[: int(late)]
