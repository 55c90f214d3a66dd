"""Gathers the findings of a job's ranks by their rule and place."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from overlapcheck.analyzers.diagnosis import Finding, Severity
from overlapcheck.analyzers.jobs.rank import Rank
from overlapcheck.analyzers.rules import all_rules

_COUNTER = re.compile(r", (op_id|seq) = \d+|#\d+")
"""PyTorch numbers the ranges of its operators and steps, and each rank has other numbers."""


@dataclass(frozen=True, eq=False)
class SharedCause:
    positions: Mapping[int, tuple[int, ...]]
    """By position of a rank that has it: the positions among that rank's findings."""
    lead: int
    """The rank whose finding words it."""
    finding: Finding


def gravity(finding: Finding) -> tuple[int, float]:
    return list(Severity).index(finding.severity), finding.saving_ms or 0


def shared_causes(ranks: Sequence[Rank]) -> list[SharedCause]:
    """The gravest first."""
    places: dict[tuple[str, str], dict[int, tuple[int, ...]]] = defaultdict(dict)
    covered: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for index, rank in enumerate(ranks):
        for position, found in enumerate(rank.findings):
            own = [(found.rule, _COUNTER.sub("", str(place))) for place in (found.location, *found.also_at)]
            # One cause over several places can have its largest part at another of them on each rank.
            mutual = (key for key in own if own[0] in covered.get(key, ()) and index not in places[key])
            key = next(mutual, own[0])
            covered.setdefault(key, own)
            seen = places[key]
            seen[index] = (*seen.get(index, ()), position)
    causes = []
    for (rule, _), seen in places.items():
        worst = {index: max((ranks[index].findings[at] for at in its), key=gravity) for index, its in seen.items()}
        # Communication is longest on the ranks that wait for another, and so shows best on the one that waits least.
        choose = min if all_rules()[rule].across_ranks else max
        lead = choose(worst, key=lambda index: gravity(worst[index]))
        causes.append(SharedCause(seen, lead, worst[lead]))
    return sorted(causes, key=lambda cause: gravity(cause.finding), reverse=True)
