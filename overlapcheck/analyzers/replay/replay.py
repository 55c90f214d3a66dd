"""Replays the model, with or without edits. It keeps host time and each operation's work, and recomputes every wait."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from overlapcheck.analyzers.base.arrays import Floats, Ints, mask_of, no_indices, views
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.replay.simulation import Simulation

Changes = tuple[tuple[Ints, Floats | float], ...]
_PIECE = 1 << 16


@dataclass(frozen=True, eq=False)
class Edit:
    """A change to the model. Edits commute, so any set of fixes has one outcome."""

    drop: Ints = field(default_factory=no_indices)
    """Edges that no longer hold."""
    shorten: Changes = ()
    """Edges, and the most that their lag may be."""
    scale: Changes = ()
    """Nodes, and a factor for their work."""
    fill_engine: Ints = field(default_factory=no_indices)
    """Operations that now take a whole engine, and take turns."""
    go_first: Ints = field(default_factory=no_indices)
    """Operations that no longer queue for their engine."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """When each node runs, and the node that it last waited for."""

    start: Floats
    end: Floats
    because: Ints


def _in_pieces(changes: Changes) -> Iterator[tuple[Ints, Floats | float]]:
    """Indexing a million elements at once needs several temporary arrays of that size."""
    for index, values in changes:
        for first in range(0, len(index), _PIECE):
            piece = slice(first, first + _PIECE)
            yield index[piece], values[piece] if isinstance(values, np.ndarray) else values


def edited_work(model: Model, edits: Iterable[Edit]) -> Floats:
    work = model.work.copy()
    for edit in edits:
        for nodes, factor in _in_pieces(edit.scale):
            work[nodes] *= factor
    return work


def replay(model: Model, edits: Iterable[Edit] = (), outlook: Outlook = Outlook.EXPECTED) -> Schedule:
    edits = list(edits)
    ops, engines, nodes = model.ops, model.engines, model.nodes
    lag = model.timed.lag.copy() if any(edit.shorten for edit in edits) else model.timed.lag
    active = np.ones(len(lag), np.bool_)
    slots, share, barges, turnaround = engines.slots, engines.share, model.starts.barges, model.starts.turnaround
    for edit in edits:
        active[edit.drop] = False
        for edges, most in _in_pieces(edit.shorten):
            lag[edges] = np.minimum(lag[edges], most)
        if len(edit.fill_engine):
            whole = mask_of(edit.fill_engine, len(ops))
            slots, share, barges = np.where(whole, 1, slots), np.where(whole, 1, share), barges & ~whole
            turnaround = np.where(whole, np.minimum(turnaround, model.starts.chain_lag_ns), turnaround)
            active[model.edges_into(nodes.of_op[edit.fill_engine], Edge.ENGINE)] = False
    locks = model.lock_edges
    if len(locks) and edits:  # a call that no longer waits locks no other thread out
        released = mask_of(model.edges.target[~active], len(nodes))
        active[locks[released[model.edges.source[locks]]]] = False
    for edit in edits:
        barges = barges | mask_of(edit.go_first, len(ops)) if len(edit.go_first) else barges
    work = edited_work(model, edits)
    start = np.full(len(nodes), -np.inf)
    start[model.unprompted] = model.recorded.start[model.unprompted]
    schedule = Schedule(start, work, np.full(len(nodes), -1, np.int32))  # each end replaces the work that it came from
    arrays = {
        "first_edge": model.first_edge,
        "target": model.edges.target,
        "lag": lag,
        "from_start": model.timed.from_start.view(np.uint8),
        "active": active.view(np.uint8),
        "work": work,
        "op": nodes.op,
        "engine": engines.engine,
        "slots": slots,
        "share": share,
        "barges": barges.view(np.uint8),
        "turnaround": turnaround,
        "rank": model.rank,
        "opposite": engines.opposite,
        "duplex_speed": engines.duplex_speeds(outlook),
        "start": schedule.start,
        "end": schedule.end,
        "because": schedule.because,
    }
    Simulation(dict(zip(arrays, views(*arrays.values()), strict=True))).run()
    return schedule
