"""The host's time between calls, and the part of it in which a thread only waited for another.

Locks, queues and joins leave no record, so each handoff here is inferred from timing. It is a pair of calls: the
`waker`, after which one thread let another go on, and the `woken` call with which that one did.
"""

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Neighbours, inverse, largest_by, mask_of, pick, where
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.model.ordering import Edge, Ordering
from overlapcheck.analyzers.model.recorded import Recorded, TimedEdges
from overlapcheck.analyzers.model.siblings import Siblings
from overlapcheck.analyzers.window.activity import WAITS, Activity, Boundary


def time_threads(activity: Activity, ordering: Ordering, siblings: Siblings, times: Recorded) -> list[TimedEdges]:
    """The edges into each call's entry. A thread that was waiting for another keeps none of that gap as its own."""
    calls, nodes = activity.calls, ordering.nodes
    previous_exit = pick(nodes.exit, calls.previous)
    gap = calls.start - pick(times.end, previous_exit, 0)
    one_thread_each = np.count_nonzero(calls.previous < 0) == calls.process.max() + 1
    if one_thread_each:
        return [TimedEdges.of(previous_exit, nodes.entry, Edge.THREAD, gap)]
    holder, locked_out = _lock_waits(activity)
    waker, woken = _handoffs(activity, ordering, siblings, locked_out)
    since_woken = calls.start - largest_by(woken, times.end[nodes.exit[waker]], len(calls))
    own_gap = np.where(since_woken < gap, 0, gap)
    if len(locked_out):  # some of such a gap was the thread's own work: as much as the same call takes elsewhere
        undisturbed = (since_woken >= gap) & (previous_exit >= 0) & ~mask_of(locked_out, len(calls))
        own_gap[locked_out] = np.minimum(_usual_gaps(activity, own_gap, undisturbed), gap)[locked_out]
    lock_lag = calls.start[locked_out] - calls.end[holder]
    return [
        TimedEdges.of(previous_exit, nodes.entry, Edge.THREAD, own_gap),
        TimedEdges.of(nodes.exit[waker], nodes.entry[woken], Edge.HANDOFF, np.minimum(since_woken, gap)[woken]),
        TimedEdges.of(nodes.exit[holder], nodes.entry[locked_out], Edge.LOCK, lock_lag),
    ]


def _usual_gaps(activity: Activity, gap: Floats, undisturbed: Bools) -> Floats:
    """By call: the median gap before the undisturbed calls of its kind and site."""
    calls = pl.DataFrame({"kind": activity.calls.kind, "site": activity.calls.site, "gap": gap, "counts": undisturbed})
    usual = pl.col("gap").filter("counts").median().over("kind", "site").fill_null(0)
    return calls.select(usual).to_series().to_numpy()


def _handoffs(
    activity: Activity, ordering: Ordering, siblings: Siblings, locked_out: CallIds
) -> tuple[CallIds, CallIds]:
    pairs = [_turns(activity, siblings), *_forks_and_joins(activity)]
    waker, woken = (np.concatenate(side) for side in zip(*pairs, strict=True))
    found = (waker >= 0) & (woken >= 0) & ~np.isin(woken, locked_out)
    waker, woken = waker[found], woken[found]
    forwards = ordering.nodes.exit[waker] < ordering.nodes.entry[woken]
    return waker[forwards], woken[forwards]


def _turns(activity: Activity, siblings: Siblings) -> tuple[CallIds, CallIds]:
    """Threads that take turns, as PyTorch's main and backward threads do."""
    calls = activity.calls
    submits = mask_of(calls.thread[(calls.op >= 0) | (calls.boundary > 0)], int(calls.thread.max()) + 1)
    submitters_calls = where(submits[calls.thread])
    woken = where((calls.previous < 0) | np.r_[False, calls.thread[1:] != calls.thread[:-1]])
    waker = Neighbours(submitters_calls, calls.process[submitters_calls]).before(woken, calls.process[woken])
    woken, waker = woken[waker >= 0], waker[waker >= 0]

    paused_at = pick(calls.end, calls.previous[woken], -np.inf)
    delay = calls.start[woken] - calls.end[waker]
    ended_in_pause = (delay >= 0) & (calls.end[waker] > paused_at)
    two_before_waker = pick(calls.previous, pick(calls.previous, waker))
    several_calls_in_pause = pick(calls.start, two_before_waker, -np.inf) >= paused_at
    waker_then_rests = pick(calls.start, inverse(calls.previous, len(calls))[waker], np.inf) >= calls.end[woken]
    resumed_at_once = (delay < tuning.model.WAKE_UP_NS) & (calls.start[woken] - paused_at > 2 * tuning.model.WAKE_UP_NS)
    took_turns = ended_in_pause & ((several_calls_in_pause & waker_then_rests) | resumed_at_once)
    side_by_side = siblings.is_worker[calls.thread[waker]] & siblings.is_worker[calls.thread[woken]]
    accepted = (calls.thread[waker] != calls.thread[woken]) & took_turns & ~side_by_side
    return waker[accepted], woken[accepted]


def _lock_waits(activity: Activity) -> tuple[CallIds, CallIds]:
    """A thread that resumes just as another's long call returns was locked out, by the driver or the GIL."""
    calls = activity.calls
    long_calls = where((calls.end - calls.start > tuning.model.WAKE_UP_NS) & ~activity.calls_of(*WAITS))
    paused_at = pick(calls.end, calls.previous, np.inf)
    pause = calls.start - paused_at
    resumed = where(pause > tuning.model.WAKE_UP_NS)
    holder = calls.last_to_return(long_calls, resumed, calls.start[resumed])
    held_during_pause = calls.end[holder] - np.maximum(calls.start[holder], paused_at[resumed])
    spans_pause = held_during_pause > tuning.model.LOCKED_OUT_SHARE * pause[resumed]
    resumed_at_once = calls.start[resumed] - calls.end[holder] < 2 * tuning.model.WAKE_UP_NS
    accepted = (holder >= 0) & spans_pause & resumed_at_once
    return holder[accepted], resumed[accepted]


def _forks_and_joins(activity: Activity) -> list[tuple[CallIds, CallIds]]:
    """Other threads begin an instance after its owner does, and the owner goes on once they have finished it."""
    calls = activity.calls
    begins = where(calls.boundary == Boundary.BEGIN)
    instance = np.where(calls.between, -1, calls.instance)
    its_begin = pick(begins[np.argsort(instance[begins])], instance)
    not_the_owner = (its_begin >= 0) & (pick(calls.thread, its_begin) != calls.thread)
    not_the_owner &= pick(calls.process, its_begin) == calls.process
    # A thread that neither submits nor waits, such as a loader's pinning thread, does no part of the instance.
    not_the_owner &= np.isin(calls.thread, calls.thread[(calls.op >= 0) | activity.calls_of(*WAITS)])
    first = where(not_the_owner & (pick(instance, calls.previous) != instance))
    last = where(not_the_owner & (pick(instance, inverse(calls.previous, len(calls))) != instance))
    owners_calls = where(np.isin(calls.thread, np.unique(calls.thread[begins])))
    latest_started = (np.searchsorted(calls.start, calls.end[last], "left") - 1).astype(np.int32)
    joining = Neighbours(owners_calls, calls.thread[owners_calls]).after(latest_started, calls.thread[its_begin[last]])
    joining[pick(instance, joining) != instance[last]] = -1
    return [(its_begin[first], first), (last, joining)]
