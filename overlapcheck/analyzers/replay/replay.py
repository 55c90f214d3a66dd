"""Replays the model, with or without edits. It keeps host time and each operation's work, and recomputes every wait."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, mask_of, no_indices, views, where
from overlapcheck.analyzers.base.ids import CallIds, EdgeIds, NodeIds, OpIds
from overlapcheck.analyzers.model.engines import FULL_ENGINE
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.recorded import TimedEdges
from overlapcheck.analyzers.replay.simulation import Simulation
from overlapcheck.trace.kinds import CallKind

EdgeChanges = tuple[tuple[EdgeIds, Floats | float], ...]
NodeChanges = tuple[tuple[NodeIds, Floats | float], ...]
CallChanges = tuple[tuple[CallIds, Floats | float], ...]
_PIECE = 1 << 16


@dataclass(frozen=True, eq=False)
class Edit:
    """A change to the model. Edits commute, so any set of fixes has one outcome.

    Of the host time before a call, every `cut_host` comes off first. Then come the factors, `add_host` and `shorten`.
    """

    drop: EdgeIds = field(default_factory=no_indices)
    """Edges that no longer hold."""
    add: tuple[TimedEdges, ...] = ()
    """New edges. `TimedEdges.of` keeps only those that run forwards, so that they close no cycle."""
    shorten: EdgeChanges = ()
    """Edges, and the most that their lag may be."""
    scale: NodeChanges = ()
    """Nodes, and a factor for their work."""
    cut_host: CallChanges = ()
    """Calls, and the nanoseconds to take out of the host's time between each and the call before it."""
    scale_host: CallChanges = ()
    """Calls, and a factor for the host's time between each and the call before it."""
    warm: CallChanges = ()
    """The same for caches that are now warm, and for a launch call itself too. Of several, only the least counts."""
    add_host: CallChanges = ()
    """Calls, and the nanoseconds of new work before each. It was not recorded, so no factor applies to it."""
    fill_engine: OpIds = field(default_factory=no_indices)
    """Operations that now take a whole engine, and take turns."""
    go_first: OpIds = field(default_factory=no_indices)
    """Operations that no longer queue for their engine."""
    pin: OpIds = field(default_factory=no_indices)
    """Copies whose host memory is now pinned. Only reports read this: the other fields hold the effect."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """When each node runs, and the node that it last waited for."""

    start: Floats
    end: Floats
    because: NodeIds


@dataclass(frozen=True, eq=False)
class _Graph:
    timed: TimedEdges
    first_edge: EdgeIds
    active: Bools


def replay(model: Model, edits: Iterable[Edit] = (), outlook: Outlook = Outlook.EXPECTED) -> Schedule:
    edits = list(edits)
    graph, work = _edited_graph(model, edits), edited_work(model, edits)
    start = np.full(len(model.nodes), -np.inf)
    start[model.root_nodes] = model.recorded.start[model.root_nodes]
    schedule = Schedule(start, work, np.full(len(start), -1, np.int32))  # each end replaces the work that it came from
    arrays = {
        "first_edge": graph.first_edge,
        "target": graph.timed.edges.target,
        "lag": graph.timed.lag,
        "from_start": graph.timed.from_start.view(np.uint8),
        "active": graph.active.view(np.uint8),
        "work": work,
        "op": model.nodes.op,
        "engine": model.engines.engine,
        **_edited_engine_use(model, edits),
        "order": model.engine_order,
        "opposite": model.engines.opposite,
        "duplex_speed": model.engines.duplex_speeds(outlook),
        "start": schedule.start,
        "end": schedule.end,
        "because": schedule.because,
    }
    Simulation(dict(zip(arrays, views(*arrays.values()), strict=True)), FULL_ENGINE, tuning.replay.TURN_KEPT_NS).run()
    return schedule


def edited_work(model: Model, edits: Sequence[Edit]) -> Floats:
    work = model.work.copy()
    for edit in edits:
        for nodes, factor in _in_pieces(edit.scale):
            work[nodes] *= factor
    if any(_touches(*edit.warm) for edit in edits):
        launches = where(model.activity.calls_of(CallKind.LAUNCH))
        work[model.nodes.entry[launches]] *= _warm_factor(model, edits)[launches]
    return work


def _touches(*changes: tuple[CallIds, Floats | float]) -> bool:
    """An edit may list no calls, which then costs a replay nothing."""
    return any(len(calls) for calls, _ in changes)


def _warm_factor(model: Model, edits: Sequence[Edit]) -> Floats:
    """By call."""
    factor = np.ones(len(model.calls))
    for edit in edits:
        for calls, by in edit.warm:
            np.minimum.at(factor, calls, by)
    return factor


def _edited_graph(model: Model, edits: Sequence[Edit]) -> _Graph:
    timed, active = _with_edited_lags(model, edits), _active_edges(model, edits)
    added = [part for edit in edits for part in edit.add]
    if not added:
        return _Graph(timed, model.first_edge, active)
    timed = TimedEdges.joined([timed, *added])
    active = np.r_[active, np.ones(len(timed.lag) - len(active), np.bool_)]
    order = np.argsort(timed.edges.source, kind="stable")
    return _Graph(timed[order], timed.edges.first_of_each_node(len(model.nodes)), active[order])


def _with_edited_lags(model: Model, edits: Sequence[Edit]) -> TimedEdges:
    changes_host_time = any(_touches(*edit.cut_host, *edit.scale_host, *edit.warm, *edit.add_host) for edit in edits)
    if not changes_host_time and not any(edit.shorten for edit in edits):
        return model.timed
    lag = model.timed.lag.copy()
    if changes_host_time:
        cut_ns, factor = np.zeros(len(model.calls)), _warm_factor(model, edits)
        added_ns = np.zeros(len(model.calls))
        for edit in edits:
            for calls, ns in edit.add_host:
                np.add.at(added_ns, calls, ns)
            for calls, ns in edit.cut_host:
                np.add.at(cut_ns, calls, ns)
            for calls, by in edit.scale_host:
                np.multiply.at(factor, calls, by)
        gaps = model.host_gap_edges
        call = model.nodes.call[model.edges.target[gaps]]
        lag[gaps] = np.minimum(lag[gaps], 0) + np.maximum(lag[gaps] - cut_ns[call], 0) * factor[call] + added_ns[call]
    for edit in edits:
        for edges, most in _in_pieces(edit.shorten):
            lag[edges] = np.minimum(lag[edges], most)
    return TimedEdges(model.edges, lag, model.timed.from_start)


def _active_edges(model: Model, edits: Sequence[Edit]) -> Bools:
    active = np.ones(len(model.edges), np.bool_)
    for edit in edits:
        active[edit.drop] = False
        if len(edit.fill_engine):
            active[model.edges_into(model.nodes.of_op[edit.fill_engine], Edge.ENGINE)] = False
    locks = model.lock_edges
    if len(locks) and edits:  # a call that no longer waits locks no other thread out
        released = mask_of(model.edges.target[~active], len(model.nodes))
        active[locks[released[model.edges.source[locks]]]] = False
    return active


def _edited_engine_use(model: Model, edits: Sequence[Edit]) -> dict[str, NDArray[Any]]:
    """By operation, under the names that the simulation reads."""
    slots, share = model.engines.slots, model.engines.share
    skips_queue, turnaround = model.starts.skips_queue, model.starts.turnaround
    filling = np.concatenate([no_indices(), *(edit.fill_engine for edit in edits)])
    if len(filling):
        whole = mask_of(filling, len(slots))
        slots, share, skips_queue = np.where(whole, 1, slots), np.where(whole, 1, share), skips_queue & ~whole
        turnaround = np.where(whole, np.minimum(turnaround, model.starts.chain_lag_ns), turnaround)
    first = np.concatenate([no_indices(), *(edit.go_first for edit in edits)])
    if len(first):
        skips_queue = skips_queue | mask_of(first, len(slots))
    return {"slots": slots, "share": share, "skips_queue": skips_queue.view(np.uint8), "turnaround": turnaround}


def _in_pieces(changes: EdgeChanges | NodeChanges) -> Iterator[tuple[Ints, Floats | float]]:
    """Indexing a million elements at once needs several temporary arrays of that size."""
    for index, values in changes:
        for first in range(0, len(index), _PIECE):
            piece = slice(first, first + _PIECE)
            yield index[piece], values[piece] if isinstance(values, np.ndarray) else values
