"""The host's side of the timing model: time between calls, what each call waited for, and handoffs between threads."""

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import (
    Bools,
    Floats,
    Ints,
    Neighbours,
    inverse,
    is_any,
    largest_by,
    mask_of,
    pick,
    where,
)
from overlapcheck.analyzers.model.holds import CLOCK_SKEW_NS, Holds
from overlapcheck.analyzers.model.ordering import Edge, Edges, Node, Ordering
from overlapcheck.analyzers.model.peers import Peers
from overlapcheck.analyzers.model.recorded import Recorded, TimedEdges, last_to_end
from overlapcheck.analyzers.window.activity import MEMORY_CALLS, QUERIES, WAITS, Activity, Boundary
from overlapcheck.trace.kinds import CallKind

_SLOW_RETURN_NS = 100_000.0
_SLOWEST_RETURN_NS = 1_000_000.0
"""A wait that outlasts its work by more has waited for something unseen. The replay leaves that out, and misses."""
_WAKE_UP_NS = 200_000.0


def time_returns(
    activity: Activity, ordering: Ordering, holds: Holds, times: Recorded, work: Floats
) -> list[TimedEdges]:
    """The edges into each call's return. Sets each return's start in `times`, and its own cost in `work`."""
    calls, nodes = activity.calls, ordering.nodes
    guaranteed = ordering.edges[ordering.edges.kind == Edge.WAIT]
    # A query that happens to succeed orders like a wait, but would not have held the host.
    guaranteed = guaranteed[~activity.calls_of(*QUERIES)[nodes.call[guaranteed.target]]]
    edges = Edges.joined([guaranteed, *_device_drains(activity, ordering, holds, times)])
    edges = edges[times.end[edges.source] <= times.end[edges.target] + CLOCK_SKEW_NS]
    edges = Edges.joined([edges, *_own_operations(activity, ordering, holds)])

    def unblocked(edges: Edges) -> Floats:
        waited = largest_by(nodes.call[edges.target], times.end[edges.source], len(calls))
        return np.clip(waited, times.end[nodes.entry], calls.end)

    waits = activity.calls_of(*WAITS)
    released = unblocked(edges)
    unknown = (waits & (calls.end - released > _SLOW_RETURN_NS)) | (waits & mask_of(ordering.unresolved, len(calls)))
    for stalled, kind in ((where(unknown), Edge.WAIT), (where(holds.backpressure), Edge.BACKPRESSURE)):
        op = last_to_end(activity, calls.process[stalled], calls.end[stalled])
        op[pick(activity.ops.end, op, -np.inf) <= released[stalled]] = -1
        edges = Edges.joined([edges, Edges.of(pick(nodes.of_op, op), nodes.exit[stalled], kind)])
    returning = where(nodes.exit != nodes.entry)
    returns = nodes.exit[returning]
    times.start[returns] = unblocked(edges)[returning]
    cost = times.end[returns] - times.start[returns]
    work[returns] = np.where(waits[returning], np.minimum(cost, _SLOWEST_RETURN_NS), cost)
    lag = np.minimum(times.end[edges.target] - times.end[edges.source], 0)
    return [
        TimedEdges(edges, lag, np.zeros(len(edges), np.bool_)),
        TimedEdges.of(nodes.entry[returning], returns, Edge.CALL),
    ]


def _own_operations(activity: Activity, ordering: Ordering, holds: Holds) -> list[Edges]:
    ops, nodes = activity.ops, ordering.nodes

    def held_by(mask: Bools, kind: Edge) -> Edges:
        held = where(pick(mask, ops.call, False))
        return Edges.of(nodes.of_op[held], nodes.exit[ops.call[held]], kind)

    # A device-wide wait also waits for the thread's own latest work, which is all that a narrower wait would keep.
    calls, submitting = activity.calls, where(activity.calls.op >= 0)
    broad = where(activity.calls_of(CallKind.DEVICE_SYNC))
    latest = pick(calls.op, Neighbours(submitting, calls.thread[submitting]).before(broad, calls.thread[broad]))
    latest[pick(ops.end, latest) > calls.end[broad]] = -1
    return [
        Edges.of(pick(nodes.of_op, latest), nodes.exit[broad], Edge.WAIT),
        held_by(holds.staged, Edge.STAGING),
        held_by(holds.staged & activity.calls_of(CallKind.COPY_SYNC), Edge.WAIT),  # it would wait even if pinned
        held_by(holds.launch_blocking, Edge.BLOCKING_LAUNCH),
    ]


def _device_drains(activity: Activity, ordering: Ordering, holds: Holds, times: Recorded) -> list[Edges]:
    calls, nodes = activity.calls, ordering.nodes
    drains = where(nodes.kind == Node.DRAIN)
    call, drained = nodes.call[drains], times.end[drains]
    always = activity.calls_of(CallKind.FREE, CallKind.HOST_FREE, CallKind.MODULE_LOAD)[call]
    stalled = drained - calls.start[call] > np.maximum(CLOCK_SKEW_NS, calls.end[call] - drained)
    implicit = always | (activity.calls_of(*MEMORY_CALLS)[call] & stalled)

    def last(mask: Bools) -> Floats:
        among = where(mask & (calls.instance >= 0))
        return largest_by(calls.instance[among], among.astype(np.float64), len(activity.selection.instances))

    ends_waiting = last(activity.calls_of(*WAITS, CallKind.FREE, CallKind.HOST_FREE) | holds.by_copy) >= last(
        calls.op >= 0
    )
    closing = (calls.boundary[call] == Boundary.END) & pick(ends_waiting, calls.instance[call], False)
    return [
        Edges.of(drains[implicit], nodes.exit[call[implicit]], Edge.IMPLICIT),
        Edges.of(drains[closing], nodes.exit[call[closing]], Edge.CLOSING),
    ]


def time_threads(activity: Activity, ordering: Ordering, peers: Peers, times: Recorded) -> list[TimedEdges]:
    """The edges into each call's entry. A thread that was waiting for another keeps none of that gap as its own."""
    calls, nodes = activity.calls, ordering.nodes
    previous = pick(nodes.exit, calls.previous)
    gap = calls.start - pick(times.end, previous, 0)
    if np.count_nonzero(calls.previous < 0) == calls.process.max() + 1:
        return [TimedEdges.of(previous, nodes.entry, Edge.THREAD, gap)]
    holder, locked = _lock_waits(activity)
    giver, taker = (
        np.concatenate(side) for side in zip(_turns(activity, peers), *_forks_and_joins(activity), strict=True)
    )
    valid = (giver >= 0) & (taker >= 0) & ~np.isin(taker, locked)
    giver, taker = giver[valid], taker[valid]
    valid = nodes.exit[giver] < nodes.entry[taker]
    giver, taker = giver[valid], taker[valid]
    woken = largest_by(taker, times.end[nodes.exit[giver]], len(calls))
    since_woken = calls.start - woken
    own_gap = np.where(since_woken < gap, 0, gap)
    free = (since_woken >= gap) & (previous >= 0) & ~mask_of(locked, len(calls))
    if len(locked):  # some of such a gap was the thread's own work: as much as the same call takes elsewhere
        usual = pl.DataFrame({"kind": calls.kind, "site": calls.site, "gap": own_gap, "free": free})
        usual_gap = usual.select(pl.col("gap").filter("free").median().over("kind", "site").fill_null(0)).to_series()
        own_gap[locked] = np.minimum(usual_gap.to_numpy(), gap)[locked]
    return [
        TimedEdges.of(previous, nodes.entry, Edge.THREAD, own_gap),
        TimedEdges.of(nodes.exit[giver], nodes.entry[taker], Edge.HANDOFF, np.minimum(since_woken, gap)[taker]),
        TimedEdges.of(nodes.exit[holder], nodes.entry[locked], Edge.LOCK, calls.start[locked] - calls.end[holder]),
    ]


def _turns(activity: Activity, peers: Peers) -> tuple[Ints, Ints]:
    """Threads that take turns, as PyTorch's main and backward threads do. Locks and queues leave no record."""
    calls = activity.calls
    submits = mask_of(calls.thread[(calls.op >= 0) | (calls.boundary > 0)], int(calls.thread.max()) + 1)
    active = where(submits[calls.thread])
    taker = where((calls.previous < 0) | np.r_[False, calls.thread[1:] != calls.thread[:-1]])
    giver = Neighbours(active, calls.process[active]).before(taker, calls.process[taker])
    taker, giver = taker[giver >= 0], giver[giver >= 0]
    paused = pick(calls.end, calls.previous[taker], -np.inf)
    delay = calls.start[taker] - calls.end[giver]
    burst = pick(calls.previous, pick(calls.previous, giver))
    quiet = pick(calls.start, inverse(calls.previous, len(calls))[giver], np.inf) >= calls.end[taker]
    whole_turn = (pick(calls.start, burst, -np.inf) >= paused) & quiet
    woken = (delay < _WAKE_UP_NS) & (calls.start[taker] - paused > 2 * _WAKE_UP_NS)
    side_by_side = peers.is_worker[calls.thread[giver]] & peers.is_worker[calls.thread[taker]]
    other = calls.thread[giver] != calls.thread[taker]
    accepted = other & (delay >= 0) & (calls.end[giver] > paused) & (whole_turn | woken) & ~side_by_side
    return giver[accepted], taker[accepted]


def _lock_waits(activity: Activity) -> tuple[Ints, Ints]:
    """A thread that resumes just as another's long call returns was locked out, by the driver or the GIL."""
    calls = activity.calls
    duration = calls.end - calls.start
    long = where((duration > _WAKE_UP_NS) & ~activity.calls_of(*WAITS))
    long = long[np.argsort(calls.end[long], kind="stable")]
    paused = pick(calls.end, calls.previous, np.inf)
    taker = where(calls.start - paused > _WAKE_UP_NS)
    giver = pick(long, np.searchsorted(calls.end[long], calls.start[taker], "right") - 1)
    other = (giver >= 0) & (calls.thread[giver] != calls.thread[taker]) & (calls.process[giver] == calls.process[taker])
    covered = calls.end[giver] - np.maximum(calls.start[giver], paused[taker]) > 0.3 * (calls.start - paused)[taker]
    accepted = other & covered & (calls.start[taker] - calls.end[giver] < 2 * _WAKE_UP_NS)
    return giver[accepted], taker[accepted]


def _forks_and_joins(activity: Activity) -> list[tuple[Ints, Ints]]:
    """Other threads begin an instance after its owner does, and the owner goes on once they have finished it."""
    calls = activity.calls
    begins = where(calls.boundary == Boundary.BEGIN)
    begin = pick(begins[np.argsort(calls.instance[begins])], calls.instance)
    others = (begin >= 0) & (pick(calls.thread, begin) != calls.thread) & (pick(calls.process, begin) == calls.process)
    first = where(others & (pick(calls.instance, calls.previous) != calls.instance))
    last = where(others & (pick(calls.instance, inverse(calls.previous, len(calls))) != calls.instance))
    owners = where(is_any(calls.thread, *np.unique(calls.thread[begins]).tolist()))
    place = (np.searchsorted(calls.start, calls.end[last], "left") - 1).astype(np.int32)
    joiner = Neighbours(owners, calls.thread[owners]).after(place, calls.thread[begin[last]])
    joiner[pick(calls.instance, joiner) != calls.instance[last]] = -1
    return [(begin[first], first), (last, joiner)]
