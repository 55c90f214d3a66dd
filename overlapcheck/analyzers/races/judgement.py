"""What a race pass shows. This is what a rule's `check` hook is given."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers.base.phrases import times
from overlapcheck.analyzers.diagnosis import Confidence, Evidence, Location, Participant, Severity
from overlapcheck.analyzers.proposals.proposals import Proposal, Remedy, Role
from overlapcheck.analyzers.races import wording
from overlapcheck.analyzers.races.branches import Branches, compare_branches
from overlapcheck.analyzers.races.causes import Race, find_causes
from overlapcheck.analyzers.races.conflicts import Conflicts, Kind, Standing, find_conflicts
from overlapcheck.analyzers.races.dependences import Pairs
from overlapcheck.analyzers.races.memory import Memory, gather_memory
from overlapcheck.trace.model import Trace

_MOST_NAMED = 4
_RESERVATIONS = {
    Standing.PATCH: "That is only a small part of the kernel's buffer, and the kernel may stay out of it.",
    Standing.STAGED: (
        "Today a pageable download between them holds the host, which keeps them apart. "
        "Pinning its buffer would let them race."
    ),
    Standing.LATENT: "The pool did not hand the block out in this run, but another allocation there could take it.",
}


@dataclass(frozen=True, eq=False)
class RaceProposal(Proposal):
    race: Race | None = None
    also_at: tuple[Location, ...] = ()


@dataclass(frozen=True, eq=False)
class Races:
    memory: Memory
    shared: Pairs
    """Every dependence between streams or threads, ordered or not."""
    conflicts: Conflicts
    causes: tuple[Race, ...]
    branches: Branches

    @property
    def trace(self) -> Trace:
        return self.memory.trace

    def of(self, *kinds: Kind, misused: bool = False) -> Iterator[Race]:
        """The causes to report. One that a misused event explains belongs to that rule alone."""
        for race in self.causes:
            if race.kind in kinds and race.standing <= Standing.LATENT and bool(race.misuse) == misused:
                yield race

    def count(self, race: Race) -> int:
        mine = self.conflicts[race.members]
        return len(np.unique(mine.after[mine.kind == race.kind]))

    def how_often(self, race: Race) -> str:
        return f" It happens {times(self.count(race))} in the run." if self.count(race) > 1 else ""

    def other_sources(self, race: Race) -> str:
        """A sentence on the further streams that the same consumer must wait for."""
        chain, mine = self.memory.order.chain, self.conflicts[race.members]
        nodes = mine.before[(mine.after == race.after) & (chain[mine.before] != chain[race.before])]
        nodes = nodes[np.unique(chain[nodes], return_index=True)[1]]
        names = [wording.owner(self.memory, node) for node in nodes[:_MOST_NAMED]]
        names += ["the other streams"] if len(nodes) > _MOST_NAMED else []
        return f" Do the same for {wording.listed(names)}." if names else ""

    def sides(self, race: Race) -> tuple[Participant, ...]:
        """Both accesses and the allocation."""
        memory = self.memory
        block = memory.uses.block[race.first if race.first >= 0 else race.second]
        roles = ("first access", "second access") if min(race.first, race.second) >= 0 else ("access", "access")
        uses = zip(roles, (race.first, race.second), strict=True)
        describe = wording.graph_access if race.kind == Kind.BRANCHES else wording.access
        accesses = (describe(memory, role, use) for role, use in uses if use >= 0)
        return *accesses, *wording.allocation(memory, int(block))

    def proposal(
        self, race: Race, message: str, remedy: Remedy, location: Location, *more: Participant
    ) -> RaceProposal:
        """`more` are participants beyond the accesses and the allocation."""
        memory = self.memory
        involved = (use for other in race.also for use in (other.second, other.first) if use >= 0)
        participants = (*self.sides(race), *more)
        named = {str(party.location) for party in participants}
        places = {str(place): place for place in (wording.line_of(memory, memory.uses.node[use]) for use in involved)}
        return RaceProposal(
            " ".join(filter(None, [message + self.how_often(race), _RESERVATIONS.get(race.standing)])),
            remedy,
            role=Role.FACT,
            severity=Severity.ERROR if race.standing <= Standing.LIKELY else Severity.NOTE,
            confidence=Confidence.PROVEN if race.standing == Standing.PROVEN else Confidence.LIKELY,
            assumptions=tuple(self._assumptions(race)) if race.standing == Standing.LIKELY else (),
            location=location,
            count=self.count(race),
            evidence=Evidence(),
            participants=participants,
            race=race,
            also_at=tuple(place for name, place in places.items() if place.file and name not in named),
        )

    def _assumptions(self, race: Race) -> Iterator[str]:
        uses, order = self.memory.uses, self.memory.order
        sides = [use for use in (race.first, race.second) if use >= 0]
        if not uses.exact[sides].all():
            yield "The kernel touches the data that its pointer leads to."
        if (
            len(sides) == 2
            and race.kind == Kind.STREAMS
            and (uses.by_kernel & uses.writes)[sides].all()
            and not uses.observed[sides].all()
        ):
            yield "The kernels do not share this memory on purpose, through atomics."
        if race.kind == Kind.HOST and uses.by_kernel[race.first]:
            yield "The host is not polling a flag that the kernel sets."
        if race.kind == Kind.POOL_FREE:
            yield "The pool can hand out this block next. In this run it chose another."
        if race.kind == Kind.STREAMS and len(set(order.activity.calls.thread[order.nodes.call[uses.node[sides]]])) > 1:
            yield "The two threads order their GPU work only through the calls that were recorded."


def judge(trace: Trace) -> Races:
    memory = gather_memory(trace)
    branches = compare_branches(memory)
    conflicts, shared = find_conflicts(memory, branches.unordered)
    return Races(memory, shared, conflicts, tuple(find_causes(memory, conflicts)), branches)
