"""The host reads or refills a buffer that a copy still uses.

An asynchronous copy uses its pinned buffer when its stream gets to it, which can be long after the call has returned.
Until a wait covers the copy, a download's buffer may hold old data, and whatever the host writes to an upload's buffer
may be sent in place of what was there. One stream is enough for this race: stream order does not hold the host.

**Fix.** Record an event after the copy, and wait for it on the host before touching the buffer. To keep the overlap,
alternate between two staging buffers, each with its own event.

**Evidence.** Needs `overlapcheck run --races`. A wait for the copy's stream, for a later event on it or for the device
covers the copy, and so does a query that succeeded. Pageable buffers are safe once their call has returned.

An upload from pageable memory may read its source at the call. So it also races with a host function that fills that
buffer, even one that stands before it on its stream. There the fix is to pin the buffer.
"""

from collections.abc import Iterator

from overlapcheck.analyzers.proposals.examples import Example, example
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy
from overlapcheck.analyzers.races import wording
from overlapcheck.analyzers.races.causes import Race
from overlapcheck.analyzers.races.conflicts import Kind
from overlapcheck.analyzers.races.judgement import Races
from overlapcheck.analyzers.rules import Rule


def check(races: Races) -> Iterator[Proposal]:
    memory, uses = races.memory, races.memory.uses
    for race in races.of(Kind.HOST):
        work, refills = wording.subject(memory, race.before), uses.writes[race.second]
        touch = wording.location_of(memory, race.after)
        message = (
            f"The host {'overwrites' if refills else 'reads'} a buffer that {work} may still be "
            f"{'writing' if uses.writes[race.first] else 'reading'}: no wait covers it."
        )
        text = (
            f"Record an event on {wording.owner(memory, race.record_after)} after "
            f"{wording.subject(memory, race.record_after)}, and make the host wait for it before it "
            f"{'writes' if refills else 'reads'}{wording.at(touch)}."
        )
        text += races.other_sources(race)
        if refills:
            text += " To keep the overlap, alternate between two buffers, each with its own event."
        location = touch if touch.file else wording.location_of(memory, race.before)
        remedy = Remedy(text, _example(races, race))
        yield races.proposal(race, message, remedy, location)
    for race in races.of(Kind.STAGED_SOURCE):
        function, upload = wording.subject(memory, race.before), wording.subject(memory, race.after)
        message = (
            f"{wording.sentence(upload)} reads a pageable buffer that {function} fills. "
            "It may copy the buffer at the call, before the stream has run that function."
        )
        text = "Allocate the buffer as pinned memory, which the upload reads only when its stream gets to it."
        yield races.proposal(race, message, Remedy(text), wording.location_of(memory, race.after))


def _example(races: Races, race: Race) -> Example | None:
    """One for the kind of copy that the host races with, and none where a kernel uses the buffer."""
    uses = races.memory.uses
    if uses.by_kernel[race.first]:
        return None
    return example("wait-for-copy" if uses.writes[race.first] else "upload-ring", races.trace.info.library)


RULE = Rule(__name__, __doc__, Group.STALE, check=check)
