"""Finds which collectives of different ranks are the same one, and from their common ends, how the clocks differ.

The job's collectives are numbered rank after rank. A *meeting* is one collective as all its ranks made it.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, dense, largest_by, mask_of, no_indices
from overlapcheck.analyzers.jobs.rank import KINDS, Channel, Outline
from overlapcheck.analyzers.model.collectives import POINT_TO_POINT
from overlapcheck.trace.kinds import Collective

_ALIKE = np.array([KINDS.index(Collective.SEND_RECV if kind in POINT_TO_POINT else kind) for kind in KINDS])
_SAME_SIZE = np.array([kind in (Collective.ALL_REDUCE, Collective.BROADCAST) for kind in KINDS])
_ROOTED = (Collective.SEND, Collective.BROADCAST, Collective.REDUCE, Collective.GATHER, Collective.SCATTER)
MAY_LEAVE_EARLY = np.array([kind in (*_ROOTED, Collective.SEND_RECV) for kind in KINDS])
"""By kind: a rank that only sends can be done before the others arrive, since NCCL buffers a small message."""
_FURTHEST_SHIFT = 512
"""Bounds the search among traces that began at different collectives."""


@dataclass(frozen=True, eq=False)
class Matching:
    first: Ints
    """By rank, and one more: the job's number for its first collective."""
    offset_ns: Floats
    """By rank: what puts its times on the job's clock."""
    meeting: Ints
    member: Ints
    """These two are by part in a meeting: which meeting, and which of the job's collectives."""
    cut_off: Bools
    """By collective: another of its ranks has it outside its window."""
    size: Ints
    """By meeting: its communicator's ranks, those with no trace too."""

    @property
    def meetings(self) -> int:
        return len(self.size)


@dataclass(frozen=True, eq=False)
class _Part:
    """One rank's side of a channel."""

    rank: int
    outline: Outline
    channel: Channel

    def take(self, column: Floats | Ints, among: Ints) -> Floats:
        return np.asarray(column[self.channel.collectives[among]], np.float64)


def match_collectives(outlines: Sequence[Outline], clocks: Sequence[object]) -> Matching:
    """Ranks with equal `clocks` were recorded together. A channel that cannot be matched is left out whole."""
    first = np.r_[0, np.cumsum([len(outline.start_ns) for outline in outlines])]
    offsets: dict[object, float] = {}
    meetings, members, sizes, cut_off, count = [no_indices()], [no_indices()], [no_indices()], [no_indices()], 0
    for parts in _connected_channels(outlines):
        reference = parts[0]
        offsets.setdefault(clocks[reference.rank], -float(reference.outline.origin_ns))
        found = _numbered_alike(parts, clocks, offsets)
        if found is None:
            continue
        numbers, added = found
        meeting = dense(np.concatenate(numbers))
        member = np.concatenate([first[part.rank] + part.channel.collectives for part in parts])
        whole = np.bincount(meeting)[meeting] == len(parts)
        meeting = dense(meeting[whole])
        if whole.any() and _ranks_met(
            parts, [offsets.get(clocks[p.rank], added.get(clocks[p.rank], 0)) for p in parts], whole, meeting
        ):
            offsets |= added
            meetings.append(meeting + count)
            members.append(member[whole])
            cut_off.append(member[~whole])
            sizes.append(np.full(meeting.max() + 1, reference.channel.size or len(parts), np.int32))
            count += len(sizes[-1])
    offset_ns = [
        outline.origin_ns + offsets.setdefault(clock, -float(outline.origin_ns))
        for outline, clock in zip(outlines, clocks, strict=True)
    ]
    partial = mask_of(np.concatenate(cut_off), int(first[-1]))
    return Matching(
        first, np.array(offset_ns), np.concatenate(meetings), np.concatenate(members), partial, np.concatenate(sizes)
    )


def _connected_channels(outlines: Sequence[Outline]) -> Iterator[list[_Part]]:
    """Each channel of several ranks, led by a rank that an earlier channel has reached, so that clocks carry over."""
    parts: dict[str, list[_Part]] = defaultdict(list)
    for rank, outline in enumerate(outlines):
        for name, channel in outline.channels.items():
            parts[name].append(_Part(rank, outline, channel))
    reached: set[int] = set()
    for start in range(len(outlines)):
        waiting = deque([] if start in reached else [start])
        reached.add(start)
        while waiting:
            rank = waiting.popleft()
            # Collectives end together, and so align the clocks better than messages do.
            for name in sorted(outlines[rank].channels, key=lambda name: (">" in name, -len(parts.get(name, ())))):
                its = sorted(parts.pop(name, ()), key=lambda part: part.rank != rank)
                waiting.extend(part.rank for part in its if part.rank not in reached)
                reached.update(part.rank for part in its)
                if len(its) > 1:
                    yield its


def _numbered_alike(
    parts: Sequence[_Part], clocks: Sequence[object], offsets: dict[object, float]
) -> tuple[list[Ints], dict[object, float]] | None:
    """Each part's collectives in the numbers of the first part, and the offsets of the clocks that were new."""
    reference, numbers = parts[0], [parts[0].channel.numbers]
    added: dict[object, float] = {}
    reference_offset = offsets[clocks[reference.rank]]
    for part in parts[1:]:
        known = offsets.get(clocks[part.rank], added.get(clocks[part.rank]))
        origins = reference.outline.origin_ns - part.outline.origin_ns
        best = _best_shift(reference, part, None if known is None else known - reference_offset - origins)
        if best is None:
            return None
        shift, ends_apart = best
        numbers.append(part.channel.numbers + shift)
        if known is None:
            added[clocks[part.rank]] = reference_offset + origins + ends_apart
    return numbers, added


def _best_shift(reference: _Part, part: _Part, expected_ns: float | None) -> tuple[int, float] | None:
    """What to add to a part's numbers, and by how much the reference's ends are then later on its own clock.

    Steps are never quite even, so only under the right shift does each pair of collectives overlap. Where they are
    too even to tell, the ranks are taken to have been recorded over the same stretch.
    """
    fits = []
    for shift, ours, theirs in _pairings(reference, part):
        our_start, our_end = (
            reference.take(times, ours) for times in (reference.outline.start_ns, reference.outline.end_ns)
        )
        their_start, their_end = (part.take(times, theirs) for times in (part.outline.start_ns, part.outline.end_ns))
        middle = float(np.median(our_end - their_end))
        apart = middle if expected_ns is None else expected_ns
        between = np.maximum(our_start - their_end - apart, their_start + apart - our_end)
        unmet = round(float((between > tuning.model.CLOCK_SKEW_NS).mean()), 1)
        fits.append((unmet, shift != 0, float(np.abs(our_end - their_end - apart).mean()), shift, middle))
    return min(fits)[-2:] if fits else None


def _pairings(reference: _Part, part: _Part) -> Iterator[tuple[int, Ints, Ints]]:
    """Each shift under which most collectives pair up with equal ones, and the positions of the pairs."""
    ours, theirs = reference.channel.numbers, part.channel.numbers
    if reference.channel.counted_alike and part.channel.counted_alike:
        _, here, there = np.intersect1d(ours, theirs, return_indices=True)
        if len(here):
            yield 0, here, there
        return
    our_sorts, their_sorts = _sorts(reference), _sorts(part)
    least = min(len(ours), len(theirs)) // 2 + 1
    for lead in range(max(least - len(theirs), -_FURTHEST_SHIFT), min(len(ours) - least, _FURTHEST_SHIFT) + 1):
        low, high = max(lead, 0), min(len(ours), len(theirs) + lead)
        if our_sorts[low] == their_sorts[low - lead] and our_sorts[low:high] == their_sorts[low - lead : high - lead]:
            yield int(ours[0] + lead - theirs[0]), np.arange(low, high), np.arange(low - lead, high - lead)


def _sorts(part: _Part) -> list[float]:
    """By collective: a number that is equal on all its ranks."""
    kind = part.outline.kind[part.channel.collectives]
    sorts: list[float] = (
        _ALIKE[kind] + len(KINDS) * part.outline.bytes[part.channel.collectives] * _SAME_SIZE[kind]
    ).tolist()
    return sorts


def _ranks_met(parts: Sequence[_Part], offsets: Sequence[float], whole: Bools, meeting: Ints) -> bool:
    """No rank leaves a collective before the last has entered it. Where many seem to, they were different ones."""
    if all(part.channel.counted_alike for part in parts):
        return True

    def joined(column: str, with_offsets: bool = True) -> Floats:
        columns = [
            getattr(part.outline, column)[part.channel.collectives] + with_offsets * (part.outline.origin_ns + offset)
            for part, offset in zip(parts, offsets, strict=True)
        ]
        return np.asarray(np.concatenate(columns)[whole])

    last_arrival = largest_by(meeting, joined("start_ns"), len(meeting))[meeting]
    left_early = joined("end_ns") < last_arrival - tuning.model.CLOCK_SKEW_NS
    if parts[0].channel.size:  # the trace names the communicator, and so the ranks are the right ones
        left_early &= ~MAY_LEAVE_EARLY[joined("kind", with_offsets=False).astype(np.int64)]
    return bool((np.bincount(meeting, left_early) > 0).mean() <= tuning.jobs.UNMET_SHARE)
