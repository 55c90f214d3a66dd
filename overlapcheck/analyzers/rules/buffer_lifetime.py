"""Memory is freed or reused while another stream uses it.

PyTorch and CuPy take a dropped array's memory back at once, and give it to the next allocation on the stream that it
was allocated on. That is safe for this one stream only. Work that another stream still has queued then reads or
overwrites somebody else's data. Stream-ordered memory (`cudaMallocAsync`) is likewise valid only from its allocation's
place in the stream to its free's.

**Fix.** In PyTorch, call `tensor.record_stream(side)`. Elsewhere, make the allocating stream wait for the other one
before the array is dropped or freed.

**Evidence.** Needs `overlapcheck run --races`. A reuse that happened is an error, and so is a free after which the pool
served a request that the block would have fitted. Where no allocation could take the block, it is a note. A plain
`cudaFree` waits for the work on its block, so it is a finding only if the block is used afterwards.
"""

from collections.abc import Iterator

from overlapcheck.analyzers.proposals.examples import Example, example
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy
from overlapcheck.analyzers.races import wording
from overlapcheck.analyzers.races.causes import Race
from overlapcheck.analyzers.races.conflicts import Kind
from overlapcheck.analyzers.races.judgement import Races
from overlapcheck.analyzers.rules import Rule
from overlapcheck.trace.kinds import Library


def check(races: Races) -> Iterator[Proposal]:
    for race in races.of(Kind.REUSE, Kind.POOL_FREE):
        yield _pooled(races, race)
    for race in races.of(Kind.EARLY_FREE, Kind.EARLY_USE, Kind.AFTER_FREE):
        yield _unpooled(races, race)


def _pooled(races: Races, race: Race) -> Proposal:
    memory, library = races.memory, races.trace.info.library
    block = int(memory.uses.block[race.first])
    freed, pool = wording.free(memory, block), wording.pool_name(memory, block)
    user, work = wording.owner(memory, race.before), wording.subject(memory, race.before)
    following = f"{wording.subject(memory, race.after)} on {wording.owner(memory, race.after)}"
    message = f"A block goes back to {pool} while {work} may still be using it on {user}. " + (
        f"The pool hands it out again, and {following} {wording.verb(memory, race.second)} it."
        if race.kind == Kind.REUSE
        else f"Nothing makes {following} wait for that."
    )
    more = wording.allocation(memory, int(memory.uses.block[race.second]), "reuse") if race.second >= 0 else ()
    edge = wording.event_edge(memory, race.before, race.after)
    location = freed.location if freed.location.file else wording.location_of(memory, race.before)
    if memory.blocks["stream"][block] == wording.stream_id(memory, race.before):  # the new owner is the stranger
        remedy, location = Remedy(edge, example("event-edge", library)), wording.location_of(memory, race.after)
    elif memory.blocks["allocator"][block] == Library.PYTORCH:
        text = f"Call record_stream on the tensor with {user} before it is dropped{wording.at(freed.location)}."
        remedy = Remedy(text, example("keep-alive", Library.PYTORCH))
    else:
        remedy = Remedy(f"{edge} Or keep a reference to the array until that work is done.", _keeping_alive(library))
    return races.proposal(race, message, remedy, location, freed, *more)


def _unpooled(races: Races, race: Race) -> Proposal:
    memory, library = races.memory, races.trace.info.library
    use, other = (race.first, race.after) if race.first >= 0 else (race.second, race.before)
    node = int(memory.uses.node[use])
    work, user, owner = wording.subject(memory, node), wording.owner(memory, node), wording.owner(memory, other)
    there = wording.at(wording.line_of(memory, other))
    if race.kind == Kind.EARLY_USE:
        message = f"{wording.sentence(work)} on {user} can run before {owner} has allocated its memory."
        text = f"Record an event on {owner} after the allocation{there}, and make {user} wait for it before {work}."
        return races.proposal(
            race, message, Remedy(text, example("event-edge", library)), wording.location_of(memory, node)
        )
    freed = wording.free(memory, int(memory.uses.driver_block[use]))
    if race.kind == Kind.AFTER_FREE:
        message = f"{wording.sentence(work)} is given memory that was already freed{there}."
        remedy = Remedy(f"Keep the buffer alive until {work} has finished.")
        return races.proposal(race, message, remedy, wording.location_of(memory, node), freed)
    message = f"Stream-ordered memory is freed on {owner} while {work} may still be using it on {user}."
    text = f"Record an event on {user} after {work}, and make {owner} wait for it before the free{there}."
    return races.proposal(
        race, message, Remedy(text, _keeping_alive(library)), wording.location_of(memory, other), freed
    )


def _keeping_alive(library: Library) -> Example | None:
    """For memory that is not PyTorch's own, to which `record_stream` does not apply."""
    return None if library == Library.PYTORCH else example("keep-alive", library)


RULE = Rule(__name__, __doc__, Group.STALE, check=check)
