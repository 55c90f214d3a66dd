"""Says what a race pass checked, and what it could not."""

from collections.abc import Iterator, Sequence

import numpy as np

from overlapcheck.analyzers.base.arrays import mask_of, where
from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.diagnosis import Finding, Severity
from overlapcheck.analyzers.races import wording
from overlapcheck.analyzers.races.conflicts import Standing
from overlapcheck.analyzers.races.judgement import Races
from overlapcheck.trace.kinds import CallKind, Lack, OpKind
from overlapcheck.trace.model import Trace

_UNDECIDED = {
    Standing.THREADS: "are ordered only if host threads wait for one another, which a trace cannot show",
    Standing.OPAQUE: "may be ordered by a wait whose source the trace cannot show",
    Standing.OFFSET: "share a buffer in which the kernel picks its part by an offset that the trace cannot show",
}
_MOST_NAMED = 3


def reason_not_to_judge(trace: Trace) -> str | None:
    """A lost wait would look like a race, and a lost access like none."""
    if trace.info.dropped_records:
        return f"the race pass dropped {counted(trace.info.dropped_records, 'record')}. Record a shorter stretch."
    lack = _what_is_lacking(trace)
    return lack and (_cut_short(trace) or lack)


def _cut_short(trace: Trace) -> str | None:
    incomplete = trace.info.incomplete
    return f"the race pass is incomplete: {incomplete.rstrip('.')}." if incomplete else None


def _what_is_lacking(trace: Trace) -> str | None:
    if not (trace.ops["kind"] != OpKind.MIGRATION).any():
        return "the race pass recorded no GPU work."
    if trace.calls.is_empty() or Lack.EVENT_EDGES in trace.info.lacks:
        return "the race pass does not show the calls that order work."
    if trace.accesses.is_empty():
        return "the race pass recorded no memory accesses."
    return None


def reason_not_to_clear(races: Races) -> str | None:
    """Why finding no race would not mean that there is none."""
    if reason := _cut_short(races.trace):
        return reason
    if races.memory.uses.by_host.all():
        return "the race pass could not tie its memory accesses to GPU work."
    return None


def summarize(races: Races, findings: Sequence[Finding]) -> str:
    """`findings` are those of the race pass that the user has not silenced."""
    silenced = sum(race.standing not in _UNDECIDED for race in races.causes) - len(findings)
    uses = races.memory.uses
    errors = sum(finding.severity == Severity.ERROR for finding in findings)
    streams = len(np.unique(races.memory.chain[~uses.by_host]))
    opening = (
        f"{counted(errors, 'race') if errors else 'No race'} found among "
        f"{counted(len(uses), 'access', 'accesses')} on {counted(streams, 'stream')}, judged by guaranteed order."
    )
    ignored = [f"{counted(silenced, 'finding')} ignored on request."] if silenced else []
    return " ".join([opening, *ignored, *_undecided(races), *_unseen(races)])


def _undecided(races: Races) -> Iterator[str]:
    withheld = [race for race in races.causes if race.standing in _UNDECIDED]
    for race in withheld[:_MOST_NAMED]:
        first, second = (wording.subject(races.memory, node) for node in (race.before, race.after))
        yield f"Undecided: {first} and {second} {_UNDECIDED[race.standing]}."
    if len(withheld) > _MOST_NAMED:
        yield f"So are {counted(len(withheld) - _MOST_NAMED, 'more pair')}."


def _unseen(races: Races) -> Iterator[str]:
    order = races.memory.order
    seen = mask_of(order.nodes.call[races.memory.uses.node], len(order.activity.calls))
    graphs = where(order.activity.calls_of(CallKind.GRAPH_LAUNCH) & ~seen)
    if len(graphs):
        yield f"The memory that {counted(len(graphs), 'graph launch', 'graph launches')} touched was not checked."
