"""Recognises an event that was meant to order two accesses, but was used wrongly."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Ints, Neighbours, pick, where
from overlapcheck.analyzers.model.places import place_ids
from overlapcheck.analyzers.races.memory import Memory
from overlapcheck.trace.kinds import CallKind


@dataclass(frozen=True)
class Misuse:
    """Nodes. `record` is the one that would have ordered the accesses."""

    wait: int
    record: int
    overwrite: int | None = None
    """The record on another stream that replaced it. None where the wait came first."""


class Events:
    """The records and waits of a race pass, by call."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        activity, nodes = memory.order.activity, memory.order.nodes
        self._event, self._node = activity.calls.event, np.where(nodes.marker >= 0, nodes.marker, nodes.exit)
        records = where(activity.calls_of(CallKind.EVENT_RECORD) & (self._event >= 0) & (nodes.marker >= 0))
        waits = where(activity.calls_of(CallKind.STREAM_WAIT, CallKind.EVENT_SYNC) & (self._event >= 0))
        self._records, self._waits = (Neighbours(calls, self._event[calls]) for calls in (records, waits))
        self._on_chain = Neighbours(self._node[records], memory.order.chain[self._node[records]])
        self._line = place_ids(activity.trace, activity.calls.site)

    def explain(self, first: int, second: int) -> Misuse | None:
        """For two uses that nothing orders."""
        uses = self._memory.uses
        earlier, later = int(uses.node[first]), int(uses.node[second])
        misuse = self._overwritten(earlier, later) or self._early_wait(earlier, later)
        in_place = uses.by_kernel[first] and not uses.by_kernel[second]
        if not misuse and uses.writes[second] and (in_place or not uses.writes[first]):
            return self._early_wait(later, earlier)  # the consumer was submitted before its producer
        return misuse

    def _overwritten(self, producer: int, consumer: int) -> Misuse | None:
        chain = self._memory.order.chain
        for record in self._records_after(producer):
            event = self._event[record]
            again, wait = self._records.after(record, event), self._waits.after(record, event)
            if not 0 <= again[0] < wait[0]:
                continue
            bound = self._node[self._records.before(wait, event)][0]
            found = Misuse(int(self._node[wait[0]]), int(self._node[record[0]]), int(bound))
            if chain[bound] != chain[producer] and self._memory.joined.orders(found.wait, consumer):
                return found
        return None

    def _early_wait(self, producer: int, consumer: int) -> Misuse | None:
        """A ring waits early too, on purpose: its record follows the waiting work, or is last round's own."""
        graph = self._memory.joined
        for record in self._records_after(producer):
            event = self._event[record]
            previous, wait = self._records.before(record, event)[0], self._waits.before(record, event)[0]
            if wait <= previous or (previous >= 0 and self._line[previous] == self._line[record[0]]):
                continue
            found = Misuse(int(self._node[wait]), int(self._node[record[0]]))
            if graph.orders(found.wait, consumer) and not self._follows_on_gpu(consumer, found.record):
                return found
        return None

    def _follows_on_gpu(self, consumer: int, record: int) -> bool:
        on_stream = self._memory.order.nodes.stream[consumer] >= 0
        return bool(on_stream) and self._memory.joined.orders(consumer, record)

    def _records_after(self, node: int) -> list[Ints]:
        """The next few on the node's stream, each as an array of one call."""
        order, found = self._memory.order, []
        at, chain = np.array([node]), order.chain[[node]]
        for _ in range(tuning.races.TRIED_RECORDS):
            at = self._on_chain.after(at, chain)
            if at[0] < 0:
                break
            found.append(pick(order.nodes.call, at))
        return found
