"""Counts what a race pass could not check, and says where that could hide a race between streams."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Ints, is_any, mask_of, no_indices, pick, where
from overlapcheck.analyzers.diagnosis import Location, Unseen
from overlapcheck.analyzers.model.places import call_location, place_ids
from overlapcheck.analyzers.races import exposure
from overlapcheck.analyzers.races.conflicts import Standing
from overlapcheck.analyzers.races.dependences import cut_short
from overlapcheck.analyzers.races.guarantees import GREEN_CONTEXT_CALLS, calls_named, rows_named
from overlapcheck.analyzers.races.judgement import Races
from overlapcheck.analyzers.races.memory import Memory
from overlapcheck.trace.kinds import CallKind, OpKind
from overlapcheck.trace.unseen import UnseenReason as Reason

_PAGE_BYTES = 4096
_WITHOUT_ADDRESSES = (Reason.UNREAD_CALL, Reason.UNREAD_GRAPH, Reason.TOO_LARGE)
_GUESSED = (Reason.NOT_OBSERVED, Reason.NOT_PATCHED, Reason.TMA, Reason.NOT_ALONE, Reason.NO_ROOM, Reason.VARIES)
_COPIES = (CallKind.COPY_ASYNC, CallKind.COPY_SYNC, CallKind.MEMSET)

_Part = tuple[Reason, Ints, Ints]
"""A reason, the calls that it concerns, and those among them that could hide a race."""


def find_unseen(races: Races) -> tuple[Unseen, ...]:
    """One entry for each reason at each place. Those that could hide a race come first, then the most frequent."""
    memory = races.memory
    found = [entry for part in _parts(races) for entry in _by_place(memory, *part)]
    found += [Unseen(Reason.POOL, 1, Location(), False)] * bool(
        (memory.trace.accesses["unseen"] == Reason.POOL.value).any()
    )
    found += _counted_by_name(memory, r"(Tex|Surf)ObjectCreate$", Reason.TEXTURES)
    found += _counted_by_name(memory, GREEN_CONTEXT_CALLS, Reason.GREEN_CONTEXTS)
    return tuple(sorted(found, key=lambda entry: (not entry.may_hide_race, -entry.count)))


def _parts(races: Races) -> Iterator[_Part]:
    memory, uses = races.memory, races.memory.uses
    call_of_use = memory.order.nodes.call[uses.node]
    by_reason = _noted(memory)
    guessed = np.concatenate([by_reason[reason] for reason in _GUESSED])
    narrow = uses.observed & ~np.isin(call_of_use, by_reason[Reason.VARIES])
    vague = uses.by_kernel & (uses.unsure | ~narrow & np.isin(call_of_use, guessed))
    exposed = call_of_use[exposure.exposed_uses(memory, where(vague), narrow)]
    for reason in _GUESSED:
        yield reason, by_reason[reason], exposed
    for reason in _WITHOUT_ADDRESSES:
        yield reason, by_reason[reason], exposure.concurrent_calls(memory, by_reason[reason])
    # A bound that meets nothing unordered is as good as an exact range.
    scattered = np.setdiff1d(exposed, guessed)
    yield Reason.SCATTERED, scattered, scattered
    yield Reason.BRANCHES, races.branches.unchecked, races.branches.unchecked
    truncated = np.unique(call_of_use[cut_short(memory)])
    yield Reason.ROWS, truncated, truncated
    none = no_indices()
    on_pinned = uses.by_kernel & uses.observed & pick(memory.pinned, uses.block, False)
    yield Reason.HOST_SIDE, np.union1d(by_reason[Reason.HOST_SIDE], call_of_use[on_pinned]), none
    undecided = races.conflicts[is_any(races.conflicts.standing, Standing.THREADS, Standing.OPAQUE)]
    yield Reason.UNDECIDED, np.unique(memory.order.nodes.call[undecided.after]), none


def _noted(memory: Memory) -> dict[Reason, Ints]:
    """The calls that the collector gave each reason for, and those whose records show one."""
    order, accesses = memory.order, memory.trace.accesses.drop_nulls("call")
    activity = order.activity

    call = order.of_row[accesses["call"].to_numpy()]

    def calls_with(rows: pl.Series) -> Bools:
        return mask_of(call[rows.fill_null(False).to_numpy() & (call >= 0)], len(activity.calls))

    noted = dict.fromkeys(Reason, no_indices())
    noted |= {
        Reason(name): where(calls_with(accesses["unseen"] == name)) for name in accesses["unseen"].unique().drop_nulls()
    }
    explained = calls_with(accesses["observed"] | accesses["unseen"].is_not_null())
    silent = ~calls_with(accesses["call"].is_not_null())
    launches, graphs = activity.calls_of(CallKind.LAUNCH), activity.calls_of(CallKind.GRAPH_LAUNCH)
    # With no pointer found in any launch, the driver was too old to describe arguments.
    unread_launches = launches & (calls_named(activity, r"Launch(Grid\w*)?$") | silent[launches].all())
    reaches_gpu = pick(~activity.ops_of(OpKind.HOST_COPY), activity.calls.op, False) | (activity.calls.stream < 0)
    unread = silent & (unread_launches | activity.calls_of(*_COPIES) & reaches_gpu)
    noted[Reason.UNREAD_CALL] = np.union1d(noted[Reason.UNREAD_CALL], where(unread))
    noted[Reason.UNREAD_GRAPH] = np.union1d(noted[Reason.UNREAD_GRAPH], where(graphs & silent))
    noted[Reason.NOT_OBSERVED] = where((launches & ~unread | graphs & ~silent) & ~explained)
    if accesses["observed"].null_count() == len(accesses):
        noted[Reason.HOST_SIDE] = _unguarded_in_old_recordings(memory)
    return noted


def _unguarded_in_old_recordings(memory: Memory) -> Ints:
    """Their collector guarded only whole pages and whole buffers, and did not say what it left out."""
    uses, order = memory.uses, memory.order
    low, high = (pick(memory.blocks[side].to_numpy(), uses.block) for side in ("low", "high"))
    whole = (uses.low == low) & (uses.high >= high) | (uses.low % _PAGE_BYTES == 0) & (uses.high % _PAGE_BYTES == 0)
    call = order.nodes.call[uses.node]
    asynchronous = order.activity.calls_of(CallKind.COPY_ASYNC)[call]
    return np.unique(call[asynchronous & pick(memory.pinned, uses.block, False) & (~whole | (uses.rows > 1))])


def _counted_by_name(memory: Memory, pattern: str, reason: Reason) -> list[Unseen]:
    """For calls that let any later work escape the check, so that any overlap between streams could hide a race."""
    rows = where(rows_named(memory.trace, pattern))
    if not len(rows):
        return []
    kernels = where(memory.order.activity.calls_of(CallKind.LAUNCH, CallKind.GRAPH_LAUNCH))
    hides = reason == Reason.TEXTURES and len(exposure.concurrent_calls(memory, kernels)) > 0
    return [Unseen(reason, len(rows), call_location(memory.trace, int(rows[0])), hides)]


def _by_place(memory: Memory, reason: Reason, calls: Ints, hiding: Ints) -> Iterator[Unseen]:
    if not len(calls):
        return
    activity = memory.order.activity
    table = pl.DataFrame(
        {
            "row": activity.calls.row[calls],
            "place": place_ids(memory.trace, activity.calls.site[calls]),
            "hides": np.isin(calls, hiding),
        }
    )
    groups = table.group_by("place", maintain_order=True).agg(pl.first("row"), pl.any("hides"), pl.len())
    for _, row, hides, count in groups.iter_rows():
        yield Unseen(reason, count, call_location(activity.trace, row), hides)
