"""A call that blocks can hold a lock, so that other threads wait for it too.

A synchronous copy holds the driver's, which stalls them between calls or inside them. A launch, an allocation or
a free may hold the interpreter's, since a binding expects it to return at once.
"""

from dataclasses import replace

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import mask_of, where
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.host.activity import Feeder, HostCause
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.host_time import HostTime
from overlapcheck.analyzers.replay.replay import Edit


def with_lock_released(model: Model, edit: Edit, holders: CallIds) -> Edit:
    """These calls no longer lock other threads out."""
    holding = mask_of(model.nodes.exit[holders], len(model.nodes))
    between_calls = model.lock_edges[holding[model.edges.source[model.lock_edges]]]
    entries = model.nodes.entry[_stalled_under(model, holders)]
    to_typical = np.minimum(model.holds.typical_cost_ns / np.maximum(model.work[entries], 1), 1)
    return replace(edit, drop=np.r_[edit.drop, between_calls], scale=(*edit.scale, (entries, to_typical)))


def with_interpreter_released(model: Model, edit: Edit, holders: CallIds) -> Edit:
    """Other threads no longer wait for the interpreter's lock while these calls run."""
    behind = locked_out_by(model, holders)
    return replace(edit, cut_host=(*edit.cut_host, (behind.calls, behind.call_ns)))


def locked_out_by(model: Model, holders: CallIds) -> HostTime:
    """The waits for the interpreter's lock that another thread spent in one of these calls, unless a third held it."""
    calls = model.calls

    def in_those_calls(feeder: Feeder) -> Intervals:
        seen_holding, found = model.host.lock_holders(feeder), Intervals.none()
        for other in model.host.feeders:
            if other.pid == feeder.pid and other.tid != feeder.tid and other.makes_the_calls:
                its = np.intersect1d(holders, other.calls)
                inside = Intervals.union(calls.start[its], calls.end[its])
                found = found.plus(inside.without(seen_holding[seen_holding.tid != other.tid].time))
        return found

    return HostTime.of(model, HostCause.GIL).only(in_those_calls)


def _stalled_under(model: Model, holders: CallIds) -> CallIds:
    """Submissions of other threads that began inside one of these calls, and returned just after it."""
    calls = model.calls
    is_long = calls.end - calls.start > tuning.model.WAKE_UP_NS
    stalled = where(is_long & (calls.op >= 0) & ~model.holds.any)
    holder = calls.last_to_return(holders, stalled, calls.end[stalled])
    began_inside = calls.start[holder] <= calls.start[stalled]
    returned_at_once = calls.end[stalled] - calls.end[holder] < tuning.model.WAKE_UP_NS
    return stalled[where((holder >= 0) & began_inside & returned_at_once)]
