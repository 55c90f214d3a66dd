"""Cuts a race pass down to what a reader can take in: the order around each conflict, and who holds its buffer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Ints, is_any, mask_of, pick, where
from overlapcheck.analyzers.base.phrases import size
from overlapcheck.analyzers.diagnosis import Safety
from overlapcheck.analyzers.model.ordering import Edge, Node
from overlapcheck.analyzers.model.places import site_location
from overlapcheck.analyzers.races import wording
from overlapcheck.analyzers.races.causes import Race
from overlapcheck.analyzers.races.conflicts import Kind
from overlapcheck.analyzers.races.judgement import Races
from overlapcheck.analyzers.races.memory import Memory
from overlapcheck.analyzers.window.activity import QUERIES, WAITS
from overlapcheck.trace.kinds import CallKind, StreamKind

_NODES = {"node": pl.Int64, "owner": pl.String, "kind": pl.String, "label": pl.String, "place": pl.String} | {
    "time_ns": pl.Int64,
    "finding": pl.Int64,
}
_EDGES = {"source": pl.Int64, "target": pl.Int64, "kind": pl.String}
_HOLDS = {"buffer": pl.String, "owner": pl.String, "start_ns": pl.Int64, "end_ns": pl.Int64} | {
    "mode": pl.String,
    "place": pl.String,
    "finding": pl.Int64,
}
_MOST_DRAWN, _CLEAN_BUFFERS, _CLEAN_NODES, _HOLDS_AROUND = 8, 4, 20, 4
_STEPS = {
    CallKind.EVENT_RECORD: "record",
    CallKind.STREAM_WAIT: "wait",
    CallKind.VALUE_WAIT: "value wait",
    CallKind.ALLOC_ASYNC: "allocate",
    CallKind.FREE_ASYNC: "free",
    CallKind.FREE: "free",
    CallKind.HOST_FREE: "free",
    CallKind.STREAM_SYNC: "stream sync",
    CallKind.EVENT_SYNC: "sync",
    CallKind.DEVICE_SYNC: "device sync",
    CallKind.STREAM_QUERY: "stream query",
    CallKind.EVENT_QUERY: "query",
}
_AT_FREES = (Kind.REUSE, Kind.POOL_FREE, Kind.EARLY_FREE, Kind.AFTER_FREE)
Drawn = Sequence[tuple[int, Race]]
"""Each race with the index of its finding."""


def without_drawings(checked: bool, summary: str) -> Safety:
    nodes, edges, holds = (pl.DataFrame(schema=schema) for schema in (_NODES, _EDGES, _HOLDS))
    return Safety(checked, summary, nodes, edges, holds)


def draw(races: Races, found: Drawn, checked: bool, summary: str) -> Safety:
    memory, found = races.memory, found[:_MOST_DRAWN]
    if not len(memory.uses):
        return without_drawings(checked, summary)
    typical = _typical_uses(races)
    times = _node_times(memory)
    shown = _around_races(memory, found) if found else _stretch(memory, int(memory.uses.node[typical[0]]))
    marked_nodes, marked_uses = _marks(races, found)
    nodes = [(node, *_describe(memory, node), times[node], marked_nodes.get(node)) for node in shown.tolist()]
    edges = [*_direct_edges(memory, shown), *_missing_edges(races, found, shown)]
    subjects = [[use for use in (race.first, race.second) if use >= 0] for _, race in found]
    frees = {
        subject[0]: finding for subject, (finding, race) in zip(subjects, found, strict=True) if race.kind in _AT_FREES
    }
    holds = _ownership(memory, subjects or [[use] for use in typical], marked_uses, frees, times)
    tables = (
        pl.DataFrame(rows, schema, orient="row") for rows, schema in ((nodes, _NODES), (edges, _EDGES), (holds, _HOLDS))
    )
    node_table, edge_table, hold_table = tables
    return Safety(checked, summary, node_table, edge_table, hold_table, accesses=len(memory.uses))


def _marks(races: Races, found: Drawn) -> tuple[dict[int, int], dict[int, int]]:
    """The first finding that each node, and each use, conflicts in. A cause stands for all of its repeats."""
    nodes: dict[int, int] = {}
    uses: dict[int, int] = {}
    for finding, race in reversed(found):
        conflicts = races.conflicts[race.members]
        nodes |= dict.fromkeys(np.union1d(conflicts.before, conflicts.after).tolist(), finding)
        uses |= dict.fromkeys(np.union1d(conflicts.first, conflicts.second).tolist(), finding)
    return nodes, uses


def _missing_edges(races: Races, found: Drawn, shown: Ints) -> list[tuple[int, int, str]]:
    """For each conflict with both ends among these nodes. No edge would mend a use after a free."""
    if not found:
        return []
    conflicts = races.conflicts[np.concatenate([race.members for _, race in found])]
    drawn = np.isin(conflicts.before, shown) & np.isin(conflicts.after, shown) & (conflicts.kind != Kind.AFTER_FREE)
    pairs = zip(conflicts.before[drawn].tolist(), conflicts.after[drawn].tolist(), strict=True)
    return [(before, after, "missing") for before, after in dict.fromkeys(pairs)]


def _node_times(memory: Memory) -> Ints:
    """When each node was submitted, nudged so that the times rise strictly along the order."""
    activity, nodes = memory.order.activity, memory.order.nodes
    times = np.where(nodes.kind == Node.RETURN, activity.calls.end[nodes.call], pick(activity.calls.start, nodes.call))
    steps = np.arange(len(nodes))
    return np.asarray(np.maximum.accumulate(times.astype(np.int64) - steps) + steps + activity.origin_ns)


def _typical_uses(races: Races) -> list[int]:
    """From the middle of the run, the first uses of a few buffers that pass between streams."""
    uses = races.memory.uses
    on_gpu = ~uses.by_host[races.shared.first] & ~uses.by_host[races.shared.second]
    passed = races.shared.first[on_gpu if on_gpu.any() else ~on_gpu]
    passed = passed if len(passed) else where(~uses.pageable)
    later = passed[len(passed) // 2 :] if len(passed) > 2 * _CLEAN_BUFFERS else passed
    _, firsts = np.unique(uses.low[later], return_index=True)
    return sorted(later[np.sort(firsts)[:_CLEAN_BUFFERS]].tolist()) or [0]


def _worth_showing(memory: Memory) -> Bools:
    order = memory.order
    waits = order.activity.calls_of(*WAITS, *QUERIES)
    shown = mask_of(np.r_[order.in_stream, order.nodes.exit[waits], memory.uses.node], len(order.nodes))
    shown[memory.released[memory.released >= 0]] = True
    return shown


def _with_records(memory: Memory, shown: Ints) -> Ints:
    """A wait makes sense only beside what it waits for."""
    edges = memory.order.ordering.edges
    into = mask_of(shown, len(memory.order.nodes))[edges.target] & is_any(edges.kind, Edge.EVENT, Edge.WAIT)
    sources = edges.source[into]
    return np.union1d(shown, sources[memory.order.nodes.stream[sources] >= 0])


def _around_races(memory: Memory, found: Drawn) -> Ints:
    worth, chain, shown = _worth_showing(memory), memory.order.chain, []
    for _, race in found:
        keys = [race.before, race.after, race.record_after]
        if race.misuse:
            keys += [node for node in vars(race.misuse).values() if node is not None]
        if race.kind in (Kind.REUSE, Kind.POOL_FREE) and memory.released[memory.uses.block[race.first]] >= 0:
            keys.append(int(memory.released[memory.uses.block[race.first]]))
        shown += keys
        for key in (race.before, race.after):
            neighbours = where(worth & (chain == chain[key]))
            place = int(np.searchsorted(neighbours, key))
            shown += neighbours[max(place - 1, 0) : place + 2].tolist()
    return _with_records(memory, np.unique(shown))


def _stretch(memory: Memory, start: int) -> Ints:
    """In a long run of operations on one stream, only the two ends matter for the order."""
    nodes, chain = memory.order.nodes, memory.order.chain
    worth = where(_worth_showing(memory))
    plain = (nodes.op[worth] >= 0)[1:] & (nodes.op[worth] >= 0)[:-1] & (chain[worth][1:] == chain[worth][:-1])
    inner = np.r_[False, plain] & np.r_[plain, False] if len(worth) > _CLEAN_NODES else np.zeros(len(worth), np.bool_)
    worth = worth[~inner | (worth == start)]
    begin = max(min(int(np.searchsorted(worth, start)), len(worth) - _CLEAN_NODES), 0)
    return _with_records(memory, worth[begin : begin + _CLEAN_NODES])


def _describe(memory: Memory, node: int) -> tuple[str, str, str, str]:
    """Owner, kind, label and place."""
    order, uses = memory.order, memory.uses
    call = order.nodes.call[node]
    kind = _STEPS.get(list(CallKind)[order.activity.calls.kind[call]]) if call >= 0 else None
    if kind:
        event = order.activity.calls.event[call]
        label = f"{kind} event {event + 1}" if event >= 0 else kind
    elif order.nodes.stream[node] >= 0:
        kind, label = wording.noun(memory, node), wording.titled(memory, node)
    else:
        use = min(int(np.searchsorted(uses.node, node)), len(uses) - 1)
        kind = label = "free" if uses.node[use] != node else "write" if uses.writes[use] else "read"
    return wording.lane(memory, node), kind, label, str(wording.line_of(memory, node))


def _direct_edges(memory: Memory, shown: Ints) -> Iterator[tuple[int, int, str]]:
    """The guaranteed order among these nodes, without the edges that others imply."""
    order, count = memory.order, len(shown)
    reaches = memory.guaranteed.precedes(np.repeat(shown, count), np.tile(shown, count)).reshape(count, count)
    chain, on_stream = order.chain[shown], order.nodes.stream[shown] >= 0
    legacy = is_any(pick(order.activity.streams.kind, order.nodes.stream[shown]), StreamKind.LEGACY)
    waits = pick(order.activity.calls_of(CallKind.STREAM_WAIT), order.nodes.call[shown], False)
    for one in np.unique(chain):
        yield from ((source, target, "order") for source, target in pairwise(shown[chain == one].tolist()))
    for source, target in np.argwhere(reaches & ~(reaches @ reaches) & (chain[:, None] != chain)):
        if not on_stream[source]:
            kind = "order"
        elif not on_stream[target]:
            kind = "wait"
        elif not waits[target]:
            kind = _indirect_kind(memory, int(shown[source]), int(shown[target]), legacy[source] or legacy[target])
        else:
            kind = "event"
        yield int(shown[source]), int(shown[target]), kind


def _indirect_kind(memory: Memory, source: int, target: int, legacy: bool) -> str:
    """For an order between two streams that passes through nodes which are not shown."""
    order = memory.order
    if memory.guaranteed.orders(source, int(pick(order.nodes.entry, order.nodes.call[[target]])[0])):
        return "wait"
    blocking = is_any(order.activity.streams.kind[order.nodes.stream[[source, target]]], StreamKind.BLOCKING)
    return "barrier" if legacy and blocking.any() else "event"


def _ownership(
    memory: Memory, subjects: Sequence[Sequence[int]], conflicting: dict[int, int], frees: dict[int, int], times: Ints
) -> list[tuple[str, str, int, int, str, str, int | None]]:
    """A use holds its buffer until the first use that is guaranteed to follow it, so unordered uses overlap.

    `conflicting` gives the finding of a use, and `frees` that of a use which conflicts with the free of its block.
    """
    uses = memory.uses
    by_buffer: dict[str, Ints] = {}
    freed: dict[str, dict[int, int]] = defaultdict(dict)
    for subject in subjects:
        low, high = uses.low[subject].min(), uses.reach[subject].max()
        sharing = where((uses.low < high) & (uses.reach > low) & (uses.driver_block == uses.driver_block[subject[0]]))
        places = np.searchsorted(sharing, subject)[:, None] + np.arange(-_HOLDS_AROUND // 2, _HOLDS_AROUND)
        name = _buffer_heading(memory, subject[0])
        near = sharing[np.clip(places.ravel(), 0, len(sharing) - 1)]
        by_buffer[name] = np.union1d(by_buffer.get(name, near), near)
        if subject[0] in frees and (free := int(pick(memory.released, uses.block[subject[:1]])[0])) >= 0:
            freed[name].setdefault(free, frees[subject[0]])
    holds = []
    for name, shown in by_buffer.items():
        _, distinct = np.unique(2 * uses.node[shown] + np.isin(shown, list(conflicting)), return_index=True)
        touches = [
            (int(uses.node[use]), _mode(memory, use), conflicting.get(use)) for use in shown[np.sort(distinct)].tolist()
        ]
        touches += [(free, "free", finding) for free, finding in freed[name].items()]
        touches.sort(key=lambda touch: touch[0])
        node, count = np.array([at for at, _, _ in touches]), len(touches)
        follows = memory.observed.precedes(np.repeat(node, count), np.tile(node, count)).reshape(count, count)
        ends = np.where(follows.any(axis=1), times[node[follows.argmax(axis=1)]], times[node[-1]] + 1)
        for (at, mode, finding), end in zip(touches, ends.tolist(), strict=True):
            place = str(wording.line_of(memory, at))
            holds.append((name, wording.lane(memory, at), int(times[at]), end, mode, place, finding))
    return holds


def _mode(memory: Memory, use: int) -> str:
    return "write" if memory.uses.writes[use] else "unknown" if memory.uses.unsure[use] else "read"


def _buffer_heading(memory: Memory, use: int) -> str:
    block = int(memory.uses.block[use])
    if block < 0:
        return f"memory at {memory.uses.low[use] % (1 << 48):#x}"
    row = memory.blocks.row(block, named=True)
    place = wording.brief(site_location(memory.trace, row["site"]))
    return f"{size(row['bytes'])} {row['memory'] or 'device'} {place} {row['address']:#x}".replace("  ", " ")
