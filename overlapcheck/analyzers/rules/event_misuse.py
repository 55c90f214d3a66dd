"""A wait comes before its event's record, or a record is overwritten before anything has waited for it.

A wait binds to the event's latest record at the moment of the call. An event that was never recorded counts as
complete, so an early wait does nothing. An event holds one record, so after records on several streams a wait covers
only the last of them. CUDA reports neither mistake.

**Fix.** Issue the wait after the record, and give each stream an event of its own.

**Evidence.** Needs `overlapcheck run --races`, and fires only where the mistake leaves two accesses unordered. That
race is reported here and not again as `missing-edge` or `host-race`. Recording an event again after its wait, or on
the same stream, is no finding. Neither is a ring's first wait for an event that has yet to be recorded.
"""

from collections.abc import Iterator

from overlapcheck.analyzers.proposals.examples import example
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy
from overlapcheck.analyzers.races import wording
from overlapcheck.analyzers.races.conflicts import Kind
from overlapcheck.analyzers.races.judgement import Races
from overlapcheck.analyzers.rules import Rule


def check(races: Races) -> Iterator[Proposal]:
    memory, library = races.memory, races.trace.info.library
    for race in races.of(Kind.STREAMS, Kind.HOST, misused=True):
        assert race.misuse is not None
        wait, record, overwrite = race.misuse.wait, race.misuse.record, race.misuse.overwrite
        waiter, source = wording.owner(memory, wait), wording.owner(memory, record)
        recorded, waited = (wording.at(wording.line_of(memory, node)) for node in (record, wait))
        unordered = (
            f"So nothing orders {wording.subject(memory, race.before)} and {wording.subject(memory, race.after)}."
        )
        steps = [
            wording.step(memory, "record", "the record that the wait was meant for", record),
            wording.step(memory, "wait", "the wait for the event", wait),
        ]
        if overwrite is None:
            message = f"The wait is issued before its event is recorded on {source}{recorded}, and does not cover that."
            text = f"Move the wait{waited}, and the work that relies on it, after the record{recorded}."
            remedy = Remedy(text, example("record-first", library))
        else:
            other = wording.owner(memory, overwrite)
            message = (
                f"The event's record on {source} is overwritten{wording.at(wording.line_of(memory, overwrite))} "
                f"before anything waits for it, and the wait covers only {other}."
            )
            text = f"Record a separate event on each stream{recorded}, and make {waiter} wait for each of them{waited}."
            remedy = Remedy(text, example("event-for-each", library))
            steps.insert(1, wording.step(memory, "later record", "the record that the wait binds to", overwrite))
        yield races.proposal(race, f"{message} {unordered}", remedy, steps[-1].location, *steps)


RULE = Rule(__name__, __doc__, Group.STALE, check=check)
