"""A producer and a consumer are on streams that nothing orders.

Work on different streams runs in any order unless an event, a host wait or the default-stream barrier joins them. The
consumer then reads stale data, in some runs or in all of them, and the program looks faster than it can be.

**Fix.** Record an event on the producer's stream after the producer, and make the consumer's stream wait for it.

**Evidence.** `overlapcheck run --races` records the memory that each operation touches, and reports every pair that
shares bytes, has a write and lacks a guaranteed order, however the timing fell. A synchronous upload from pageable
memory counts: it can return before its data arrives, and non-blocking streams do not wait for it. Two branches of one
graph count too. Shared read-only data, separate slices of one allocation and atomics on both sides are no finding.

An ordinary trace has no kernel addresses. There this rule is `likely`, and fires only where a thread issues several
upload, kernel and download groups on streams that no event ever joins, and they really ran out of order. A race pass
replaces that guess with its own answer.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from overlapcheck.analyzers.advice.scene import scene_of
from overlapcheck.analyzers.base.arrays import Neighbours, dense, group_order, is_any, mask_of, pick, where
from overlapcheck.analyzers.diagnosis import Participant, Severity
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.places import call_location
from overlapcheck.analyzers.proposals.examples import example
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role, how_often
from overlapcheck.analyzers.races import wording
from overlapcheck.analyzers.races.causes import Race
from overlapcheck.analyzers.races.conflicts import Kind
from overlapcheck.analyzers.races.judgement import Races
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import KERNELS, QUERIES, WAITS
from overlapcheck.trace.kinds import CallKind, Lack, OpKind

_TEXT = "Record an event on the producer's stream, and make the consumer's stream wait for it."


def check(races: Races) -> Iterator[Proposal]:
    memory, uses = races.memory, races.memory.uses
    for race in races.of(Kind.STREAMS):
        first, second = wording.subject(memory, race.before), wording.subject(memory, race.after)
        streams = f"{wording.owner(memory, race.before)} and {wording.owner(memory, race.after)}"
        action = "overwrites" if uses.writes[race.second] and not uses.by_kernel[race.second] else None
        message = (
            f"{wording.sentence(second)} {action or wording.verb(memory, race.second)} memory that {first} "
            f"{wording.verb(memory, race.first)}, and nothing orders {streams}."
        )
        text, op = wording.event_edge(memory, race.record_after, race.after), uses.op[race.first]
        if memory.order.activity.ops.pageable[op] and uses.writes[race.first]:
            message += " An upload from pageable memory can return before its data arrives."
        text += races.other_sources(race)
        if race.both_ways:
            text += f" The next {wording.noun(memory, race.before)} must wait for {second} in the same way."
        remedy = Remedy(text, example("event-edge", races.trace.info.library))
        yield races.proposal(race, message, remedy, wording.location_of(memory, race.after))
    yield from map(partial(_between_branches, races), races.of(Kind.BRANCHES))


def _between_branches(races: Races, race: Race) -> Proposal:
    memory = races.memory
    first, second = (wording.graph_node(memory, use) for use in (race.first, race.second))
    message = (
        f"In {wording.subject(memory, race.after)}, {second} {wording.verb(memory, race.second)} memory that {first} "
        f"{wording.verb(memory, race.first)}, and no edge orders their branches."
    )
    text = (
        f"Add an edge between {first} and {second}. In a capture, record an event after the one that must come first, "
        "and make the other's stream wait for it."
    )
    remedy = Remedy(text, example("event-edge", races.trace.info.library))
    return races.proposal(race, message, remedy, wording.graph_access(memory, "", race.second).location)


def propose(model: Model) -> Iterator[Proposal]:
    ops, calls, activity = model.ops, model.calls, model.activity
    if not activity.calls_of(*QUERIES)[model.ordering.unresolved].all() or Lack.EVENT_EDGES in model.trace.info.lacks:
        return
    if not model.trace.calls["kind"].is_in(WAITS).any():  # every program waits, so this profiler logged no ordering
        return
    is_kernel, streams = activity.ops_of(*KERNELS), len(activity.streams.id)
    only_copies = ~mask_of(ops.stream[is_kernel], streams)[ops.stream]
    if not (only_copies & (ops.instance >= 0)).any():
        return
    order = model.flow.in_order[
        ((ops.instance >= 0) & (ops.call >= 0) & ~activity.ops_of(OpKind.MEMSET))[model.flow.in_order]
    ]
    order = order[group_order(calls.thread[ops.call[order]])]
    first, second = order[:-1], order[1:]
    mixed = only_copies[first] != only_copies[second]
    first, second = first[mixed], second[mixed]
    waiting = activity.calls_of(*WAITS, *QUERIES) | model.holds.by_copy
    waited_on = np.where(calls.op >= 0, pick(ops.stream, calls.op), calls.stream)
    crossing = model.ordering.edges[is_any(model.ordering.edges.kind, Edge.EVENT, Edge.BARRIER)]
    leads_out, leads_in = (mask_of(model.nodes.stream[side], streams) for side in (crossing.source, crossing.target))
    sides = (
        (
            "A kernel",
            "the upload",
            activity.ops_of(OpKind.UPLOAD)[first]
            & only_copies[first]
            & is_kernel[second]
            & ~leads_out[ops.stream[first]],
        ),
        (
            "A download",
            "the kernel",
            is_kernel[first]
            & activity.ops_of(OpKind.DOWNLOAD)[second]
            & only_copies[second]
            & ~leads_in[ops.stream[second]],
        ),
    )
    names = activity.op_column("name")
    for consumer, producer, paired in sides:
        covers = (
            (waited_on < 0) | np.isin(waited_on, ops.stream[first[paired]]) | activity.calls_of(CallKind.EVENT_SYNC)
        )
        since = Neighbours(where(waiting & covers), calls.process[waiting & covers])
        earlier, stretch = (since.before(ops.call[side], ops.process[side]) for side in (first, second))
        paired &= (earlier == stretch) & (calls.thread[ops.call[first]] == calls.thread[ops.call[second]])
        # One such pair between two waits is double buffering: the copy belongs to the neighbouring step.
        batch = dense(stretch, names[first], names[second], ops.stream[first], ops.stream[second])
        early = paired & (np.bincount(batch, paired)[batch] > 1) & (ops.start[second] < ops.end[first])
        if np.count_nonzero(early) < 2:
            continue
        pair = int(first[early][0]), int(second[early][0])
        yield Proposal(
            f"{consumer} starts before {producer} issued just before it has finished, "
            f"{how_often(model, ops.call[second[early]])}, and nothing orders their streams.",
            Remedy(_TEXT, scene_of(model, ops.call[second[early]]).example("event-edge")),
            np.unique(ops.call[second[early]]),
            np.union1d(first[early], second[early]),
            role=Role.FACT,
            severity=Severity.ERROR,
            assumptions=("They use the same buffer. `overlapcheck run --races` checks that.",),
            participants=tuple(
                Participant(
                    role,
                    what,
                    call_location(model.trace, int(calls.row[ops.call[op]])),
                    int(activity.streams.id[ops.stream[op]]),
                )
                for role, what, op in zip(
                    ("first access", "second access"), (producer, consumer.lower()), pair, strict=True
                )
            ),
        )


RULE = Rule(__name__, __doc__, Group.STALE, propose=propose, lifts=Lifts.NOTHING, check=check, guesses_races=True)
