"""Says what a race pass checked, and what it could not."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.diagnosis import Finding, Severity, Unseen
from overlapcheck.analyzers.races import wording
from overlapcheck.analyzers.races.conflicts import Standing
from overlapcheck.analyzers.races.judgement import Races
from overlapcheck.trace.kinds import Lack, OpKind
from overlapcheck.trace.model import Trace
from overlapcheck.trace.unseen import UnseenReason

_UNDECIDED = {
    Standing.THREADS: "are ordered only if host threads wait for one another, which a trace cannot show",
    Standing.OPAQUE: "may be ordered by a wait whose source the trace cannot show",
    Standing.OFFSET: "share a buffer in which the kernel picks its part by an offset that the trace cannot show",
}
_LAUNCHES, _CALLS = ("launch", "launches"), ("call", "calls")
_UNSEEN = {
    UnseenReason.NOT_OBSERVED: (*_LAUNCHES, "whose reads were guessed from the arguments"),
    UnseenReason.NOT_PATCHED: (*_LAUNCHES, "of kernels that cannot be observed, such as NCCL's"),
    UnseenReason.TMA: (*_LAUNCHES, "whose copies through tensor maps (TMA) were not observed"),
    UnseenReason.NOT_ALONE: (*_LAUNCHES, "that could not run alone to be observed"),
    UnseenReason.NO_ROOM: (*_LAUNCHES, "for which the GPU had no room to mark accesses"),
    UnseenReason.TOO_LARGE: (*_LAUNCHES, "that touched more memory than can be marked"),
    UnseenReason.VARIES: (*_LAUNCHES, "of graphs whose accesses vary, between those that were observed"),
    UnseenReason.UNREAD_CALL: (*_CALLS, "that copied, set or launched on unknown memory"),
    UnseenReason.UNREAD_GRAPH: (*_LAUNCHES, "of graphs whose nodes could not all be read"),
    UnseenReason.HOST_SIDE: (*_CALLS, "whose host memory was not guarded against the host"),
    UnseenReason.POOL: ("pool", "pools", "of PyTorch whose blocks could not be followed"),
    UnseenReason.SCATTERED: (*_LAUNCHES, "with accesses known only by samples and bounds"),
    UnseenReason.BRANCHES: (*_LAUNCHES, "of graphs whose branches were not compared"),
    UnseenReason.ROWS: (*_CALLS, "with strided accesses that were judged by their first rows"),
    UnseenReason.TEXTURES: ("texture or surface", "textures or surfaces", "whose accesses are not observed"),
    UnseenReason.GREEN_CONTEXTS: (*_CALLS, "on green contexts, whose waits are taken to cover all streams"),
    UnseenReason.UNDECIDED: (*_CALLS, "whose order depends on waits that a trace cannot show"),
}
_REMEDIES = {
    UnseenReason.NOT_OBSERVED: "To observe them, record with NVIDIA's Sanitizer API: see `overlapcheck doctor`.",
    UnseenReason.TMA: "nvidia-cuda-sanitizer-api 13.3 or later observes them.",
    UnseenReason.NO_ROOM: "Leave 180 MiB free on each GPU.",
    UnseenReason.ROWS: "Record fewer steps.",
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


def summarize(races: Races, findings: Sequence[Finding], unseen: Sequence[Unseen]) -> str:
    """`findings` are those of the race pass that the user has not silenced."""
    silenced = sum(race.standing not in _UNDECIDED for race in races.causes) - len(findings)
    uses = races.memory.uses
    errors = sum(finding.severity == Severity.ERROR for finding in findings)
    streams = len(np.unique(races.memory.chain[~uses.by_host]))
    judged = f"{counted(len(uses), 'access', 'accesses')} on {counted(streams, 'stream')}"
    opening = f"{counted(errors, 'race') if errors else 'No race'} found among {judged}, judged by guaranteed order."
    if not errors and any(entry.may_hide_race for entry in unseen):
        opening = f"No verdict on races: the {judged} show none, but they are not all that the program did."
    ignored = [f"{counted(silenced, 'finding')} ignored on request."] if silenced else []
    return " ".join([opening, *ignored, *_undecided(races), *_unseen(unseen)])


def _undecided(races: Races) -> Iterator[str]:
    withheld = [race for race in races.causes if race.standing in _UNDECIDED]
    for race in withheld[:_MOST_NAMED]:
        first, second = (wording.subject(races.memory, node) for node in (race.before, race.after))
        yield f"Undecided: {first} and {second} {_UNDECIDED[race.standing]}."
    if len(withheld) > _MOST_NAMED:
        yield f"So are {counted(len(withheld) - _MOST_NAMED, 'more pair')}."


def describe_unseen(entry: Unseen) -> str:
    """ "3 launches that ..."."""
    one, many, what = _UNSEEN[entry.reason]
    return f"{counted(entry.count, one, many)} {what}"


def unseen_sentence(unseen: Sequence[Unseen]) -> str:
    """For the verdict: the weightiest reason, and whether a race could hide in any."""
    first = _totals(unseen)[0]
    rest = sum(entry.count for entry in unseen) - first.count
    hidden = ", which could hide a race between streams" if first.may_hide_race else ""
    return f"Not checked: {describe_unseen(first)}{hidden}{f', and {rest:,} more' if rest else ''}."


def _totals(unseen: Sequence[Unseen]) -> list[Unseen]:
    """One entry for each reason, at its first place."""
    totals: dict[UnseenReason, Unseen] = {}
    for entry in unseen:
        known = totals.get(entry.reason)
        totals[entry.reason] = replace(known, count=known.count + entry.count) if known else entry
    return list(totals.values())


def _unseen(unseen: Sequence[Unseen]) -> Iterator[str]:
    for total in _totals(unseen):
        if total.reason == UnseenReason.UNDECIDED:
            continue  # named pair by pair
        place = (
            f", as{wording.at(total.location)}"
            if total.count > 1 and total.location.file
            else wording.at(total.location)
        )
        hidden = " That could hide a race between streams." if total.may_hide_race else ""
        yield f"Not checked: {describe_unseen(total)}{place}.{hidden} {_REMEDIES.get(total.reason, '')}".rstrip()
