"""What each operation found on its engine when it was ready: room, work that it had to wait for, or neither."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, pick, where
from overlapcheck.analyzers.base.ids import OpIds
from overlapcheck.analyzers.base.intervals import Intervals, Level
from overlapcheck.analyzers.model.engines import FULL_ENGINE, Engines
from overlapcheck.analyzers.model.ordering import Edge, Edges, Ordering
from overlapcheck.analyzers.model.readiness import Readiness
from overlapcheck.analyzers.model.recorded import TimedEdges
from overlapcheck.analyzers.window.activity import Activity


@dataclass(frozen=True, eq=False)
class EngineTurns:
    """By operation."""

    blocker: OpIds
    """The operation that had to leave the engine first."""
    ran_beside: OpIds
    """The operation beside which it ran although the engine was full, as time slices and priorities make happen."""
    last_to_leave: OpIds
    """The last operation to leave the engine before it started."""
    had_room: Bools
    """The engine had room for a good part of its wait, so something else held it back."""


def find_engine_turns(activity: Activity, engines: Engines, readiness: Readiness) -> EngineTurns:
    ops = activity.ops
    blocker, ran_beside, last_to_leave = np.full((3, len(ops)), -1, np.int32)
    had_room = np.zeros(len(ops), np.bool_)
    for engine in range(len(engines.opposite)):
        own = where(engines.engine == engine)
        queue = _EngineQueue(ops.start[own], ops.end[own], engines.slots[own], readiness.ready[own])
        if not len(queue.contended):
            continue
        contended = own[queue.contended]
        ahead, beside, left = queue.turns(readiness.prompt_ns)
        blocker[contended], ran_beside[contended] = pick(own, ahead), pick(own, beside)
        last_to_leave[contended] = pick(own, left)
        had_room[contended] = queue.had_room(readiness.prompt_ns)
    return EngineTurns(blocker, ran_beside, last_to_leave, had_room)


class _EngineQueue:
    """The operations of one engine, in order of their start. Indices are positions among them."""

    def __init__(self, start: Floats, end: Floats, slots: Floats, ready: Floats) -> None:
        self._start, self._end = start, end
        self._busy_until = np.r_[-np.inf, np.maximum.accumulate(end)[:-1]][: len(end)]
        self.contended = where(self._busy_until > ready)
        """Those that were ready before all earlier ones had ended. The methods answer for each of these."""
        self._ready, self._began = ready[self.contended], start[self.contended]
        self._room_for_others = FULL_ENGINE - slots[self.contended]
        shown = slice(None if len(self.contended) else 0)  # most engines are never contended, and need no level
        self._used = Level.of(start[shown], end[shown], slots[shown])

    def turns(self, prompt_ns: float) -> tuple[Ints, Ints, Ints]:
        """`blocker`, `ran_beside` and `last_to_leave`."""
        running, left = self._longest_running(), self._last_to_leave()
        still_busy = self._busy_until[self.contended] > self._began
        started_when_full = still_busy & self._full_just_before(self._began)
        took_turns = self._overlaps_last_wave(running) & (self._began - self._ready > prompt_ns)
        left_at = pick(self._end, left, -np.inf)
        started_once_free = (left_at > self._ready) & (self._began - left_at <= tuning.model.LONGEST_LAG_NS)
        started_once_free &= self._full_just_before(left_at)
        blocker = np.select(
            [started_when_full & took_turns, ~started_when_full & started_once_free], [running, left], -1
        )
        return blocker, np.where(started_when_full & ~took_turns, running, -1), left

    def had_room(self, prompt_ns: float) -> Bools:
        wait = self._began - self._ready
        idle = wait - Intervals.union(self._start, self._end, prompt_ns).within(self._ready, self._began)
        stood_idle = idle > np.maximum(2 * prompt_ns, tuning.model.UNUSED_WAIT_SHARE * wait)
        early, middle, late = (
            self._used.at(self._ready + part * wait) <= self._room_for_others for part in (0.2, 0.5, 0.8)
        )
        mostly_had_room = (early & middle) | (middle & late) | (early & late)
        return np.asarray(stood_idle | mostly_had_room)

    def _full_just_before(self, time: Floats) -> Bools:
        return self._used.just_before(time) > self._room_for_others

    def _longest_running(self) -> Ints:
        """Of those that started earlier, the one that ends last."""
        ends_last_so_far = np.where(self._end > self._busy_until, np.arange(len(self._end)), 0)
        return np.asarray(np.maximum.accumulate(ends_last_so_far)[self.contended - 1])

    def _last_to_leave(self) -> Ints:
        by_end = np.argsort(self._end, kind="stable")
        left = pick(by_end, np.searchsorted(self._end[by_end], self._began, "right") - 1)
        return np.where(left == self.contended, -1, left)

    def _overlaps_last_wave(self, running: Ints) -> Bools:
        duration = self._end - self._start
        overlap = self._busy_until[self.contended] - self._began
        return np.asarray(
            overlap <= tuning.model.LAST_WAVE_SHARE * np.maximum(duration[self.contended], duration[running])
        )


def recorded_turn_edges(activity: Activity, ordering: Ordering, turns: EngineTurns, late: Bools) -> list[TimedEdges]:
    """Keeps the recorded turn where the replay cannot work it out: beside a full engine, and between processes."""
    ops = activity.ops
    other_process = (turns.blocker >= 0) & (pick(ops.process, turns.blocker) != ops.process)
    blocker_still_runs = other_process & (pick(ops.end, turns.blocker) > ops.start)
    running = np.where(blocker_still_runs, turns.blocker, turns.ran_beside)
    tied = late & (other_process | (running >= 0))
    end_was_last = pick(ops.end, turns.last_to_leave, -np.inf) > pick(ops.start, running, -np.inf)
    return [
        edges_from_ahead(activity, ordering, turns.last_to_leave, where(tied & end_was_last), Edge.ENGINE),
        edges_from_ahead(activity, ordering, running, where(tied & ~end_was_last), Edge.ENGINE, from_start=True),
    ]


def edges_from_ahead(
    activity: Activity, ordering: Ordering, ahead: OpIds, followers: OpIds, kind: Edge, from_start: bool = False
) -> TimedEdges:
    """Ties each follower to the operation `ahead` of it, with the recorded lag. `ahead` is by operation."""
    ops, of_op = activity.ops, ordering.nodes.of_op
    if kind == Edge.ENGINE:
        followers = followers[pick(ops.start, ahead[followers], np.inf) < ops.start[followers]]
    leaders = ahead[followers]
    lag = ops.start[followers] - pick(ops.start if from_start else ops.end, leaders)
    if kind != Edge.ENGINE:
        return TimedEdges.of(pick(of_op, leaders), of_op[followers], kind, lag, from_start)
    # An engine can take later submissions first. Such an edge still runs forwards in time, so it closes no cycle.
    edges = Edges(of_op[leaders], of_op[followers], np.full(len(followers), kind, np.int8))
    return TimedEdges(edges, lag, np.full(len(followers), from_start))
