"""Gathers conflicts into causes: one cause at one place is one finding, however often it repeats."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Ints, changes, dense, group_order, pick, where
from overlapcheck.analyzers.model.places import place_ids
from overlapcheck.analyzers.races.conflicts import Conflicts, Kind, Standing
from overlapcheck.analyzers.races.events import Events, Misuse
from overlapcheck.analyzers.races.memory import Memory

_MOST_CAUSES = 200


@dataclass(frozen=True, eq=False)
class Race:
    """One cause, shown by one of its conflicts. See `Conflicts` for the first six fields."""

    kind: Kind
    standing: Standing
    before: int
    after: int
    first: int
    second: int
    members: Ints
    """All the conflicts that it stands for."""
    record_after: int
    """The last node that the fix must wait for."""
    misuse: Misuse | None = None
    both_ways: bool = False
    """A later round of the first access is also unordered with the second."""
    also: tuple["Race", ...] = ()
    """Conflicts at other places that have the same cause."""


def find_causes(memory: Memory, conflicts: Conflicts) -> list[Race]:
    """The surest first, then in the order of the program."""
    if not len(conflicts):
        return []
    races = [_race(memory, conflicts, members) for members in _by_places(memory, conflicts)]
    races = sorted(races, key=lambda race: (_tier(race), race.after, -race.before))[:_MOST_CAUSES]
    events = Events(memory)
    races = [_explained(events, conflicts, race) for race in _share_fixes(memory, races)]
    return sorted(_merged(races, lambda race: _cause(memory, race)), key=lambda race: (_tier(race), race.after))


def _tier(race: Race) -> int:
    return max(race.standing, Standing.LIKELY)


def _by_places(memory: Memory, conflicts: Conflicts) -> list[Ints]:
    """The two places of a pair count in either order: in a loop, each is first in turn."""
    first, second = pick(memory.uses.place, conflicts.first), pick(memory.uses.place, conflicts.second)
    tier = np.maximum(conflicts.standing, Standing.LIKELY)
    # All the nodes of a graph have its launch for their place, so the lines that they were captured from count.
    inside = conflicts.kind == Kind.BRANCHES
    first, second = (
        np.where(inside, place_ids(memory.trace, pick(memory.uses.site, use)), place)
        for use, place in ((conflicts.first, first), (conflicts.second, second))
    )
    group = dense(conflicts.kind, tier, np.minimum(first, second), np.maximum(first, second))
    order = group_order(group)
    return np.split(order, where(changes(group[order])))[1:]


def _race(memory: Memory, conflicts: Conflicts, members: Ints) -> Race:
    mine, uses = conflicts[members], memory.uses
    # A stale read is what a user sees, so one shows the cause where there is any.
    stale = pick(uses.writes, mine.first, False) & ~pick(uses.writes, mine.second, True)
    shown = int(np.argmax(stale))
    first_place = pick(uses.place, mine.first)
    forwards = first_place == first_place[shown]
    alike = forwards & (stale == stale[shown])
    shown = int(np.argmax(alike & (mine.standing == mine.standing[alike].min())))
    sides = (int(side[shown]) for side in (mine.before, mine.after, mine.first, mine.second))
    kind, standing = Kind(mine.kind[shown]), Standing(mine.standing[shown])
    before, after, first, second = sides
    return Race(kind, standing, before, after, first, second, members, before, both_ways=not forwards.all())


def _absorb(race: Race, other: Race) -> Race:
    return replace(race, members=np.r_[race.members, other.members], also=(*race.also, other, *other.also))


def _share_fixes(memory: Memory, races: Iterable[Race]) -> list[Race]:
    """One wait covers all that its source had submitted, for all that its stream or thread does afterwards."""
    chain, kept = memory.order.chain, list[Race]()
    for race in races:
        for index, earlier in enumerate(kept):
            same_chains = (chain[[earlier.before, earlier.after]] == chain[[race.before, race.after]]).all()
            if same_chains and earlier.kind == race.kind <= Kind.HOST and race.before < earlier.after <= race.after:
                kept[index] = replace(_absorb(earlier, race), record_after=max(earlier.record_after, race.before))
                break
        else:
            kept.append(race)
    return kept


def _explained(events: Events, conflicts: Conflicts, race: Race) -> Race:
    if race.kind > Kind.HOST or race.standing > Standing.LIKELY:
        return race
    earliest = conflicts[race.members[: tuning.races.EXPLAINED_CONFLICTS]]
    for first, second in [(race.first, race.second), *zip(earliest.first, earliest.second, strict=True)]:
        if misuse := events.explain(first, second):
            return replace(race, misuse=misuse)
    return race


def _cause(memory: Memory, race: Race) -> Hashable:
    uses, order = memory.uses, memory.order
    if race.misuse:
        call = order.nodes.call[[race.misuse.wait]]
        line = place_ids(memory.trace, order.activity.calls.site[call])[0]
        return "event", race.misuse.overwrite is None, line if line >= 0 else -1 - order.activity.calls.event[call[0]]
    if race.kind == Kind.BRANCHES:
        return race.kind, uses.place[race.second], uses.site[race.second]
    if race.kind <= Kind.HOST or race.kind == Kind.STAGED_SOURCE:
        return race.kind, _tier(race), uses.place[race.second]
    block = uses.block[race.first if race.first >= 0 else race.second]
    sites = memory.blocks.select("site", "free_site").fill_null(-1).row(int(block))
    born, freed = place_ids(memory.trace, np.array(sites))
    if race.kind in (Kind.REUSE, Kind.POOL_FREE):
        return "pool", race.standing > Standing.LATENT, freed if freed >= 0 else -1 - uses.place[race.first]
    return race.kind, _tier(race), born if race.kind == Kind.EARLY_USE else freed


def _merged(races: Iterable[Race], cause: Callable[[Race], Hashable]) -> list[Race]:
    """A reuse that happened shows a pool's fault better than one that could have."""
    found: dict[Hashable, Race] = {}
    for race in sorted(races, key=lambda race: (_tier(race), race.kind == Kind.POOL_FREE)):
        key = cause(race)
        found[key] = _absorb(found[key], race) if key in found else race
    return list(found.values())
