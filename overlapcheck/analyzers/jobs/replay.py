"""Replays a whole job from its ranks' outlines. A collective's transfer begins when its last rank has arrived."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, changes, dense, largest_by, mask_of, run_ids, where
from overlapcheck.analyzers.jobs.matching import MAY_LEAVE_EARLY, Matching
from overlapcheck.analyzers.jobs.rank import Outline
from overlapcheck.analyzers.jobs.stretches import NO_FIXES, FixSet
from overlapcheck.analyzers.replay.longest_paths import longest_paths


@dataclass(frozen=True, eq=False)
class Times:
    """On the job's clock."""

    arrival_ns: Floats
    """By collective."""
    begin_ns: Floats
    end_ns: Floats
    """These two are by step, rank after rank."""


class JobReplay:
    """The job's graph has a node for each point of each rank, for each collective's end, and for each meeting."""

    def __init__(self, outlines: Sequence[Outline], matching: Matching) -> None:
        self.outlines, self.matching = outlines, matching
        ranks = np.arange(len(outlines))
        self.first_step = np.r_[0, np.cumsum([len(outline.follows) for outline in outlines])]
        self.rank_of = np.repeat(ranks, np.diff(matching.first))
        self.rank_of_step = np.repeat(ranks, np.diff(self.first_step))
        offset, step_offset = matching.offset_ns[self.rank_of], matching.offset_ns[self.rank_of_step]
        self.recorded = Times(
            self.joined("start_ns") + offset,
            self.joined("step_begin_ns") + step_offset,
            self.joined("step_end_ns") + step_offset,
        )
        self.left_ns = self.joined("end_ns") + offset
        step = self.joined("step").astype(np.int64)
        self.step_of = np.where(step < 0, -1, step + self.first_step[self.rank_of])

    def joined(self, column: str) -> Floats:
        return np.concatenate([getattr(outline, column) for outline in self.outlines]).astype(np.float64)

    @cached_property
    def last_arrival_ns(self) -> Floats:
        """By meeting, as recorded."""
        matching = self.matching
        return largest_by(matching.meeting, self.recorded.arrival_ns[matching.member], matching.meetings)

    @cached_property
    def waits_for_meeting(self) -> Bools:
        """By part in a meeting."""
        matching = self.matching
        left_early = self.left_ns[matching.member] < self.last_arrival_ns[matching.meeting]
        may_leave_early: Bools = MAY_LEAVE_EARLY[self.joined("kind").astype(np.int64)[matching.member]]
        return np.asarray(~(left_early & may_leave_early))

    @cached_property
    def transfer_ns(self) -> Floats:
        """By collective: its time once its last rank had arrived. One that is in no meeting keeps all of its time."""
        waits, began = self.waits_for_meeting, self.recorded.arrival_ns.copy()
        np.maximum.at(began, self.matching.member[waits], self.last_arrival_ns[self.matching.meeting[waits]])
        return np.maximum(self.left_ns - began, 0)

    def settled_transfer_ns(self, disturbed: Bools) -> Floats:
        """By collective. Those `disturbed` take no longer than the others of their kind and size ever did.

        A link that sat idle through a long wait can be slow to start again: over TCP, by a timeout of 40 ms.
        """
        alike, undisturbed = dense(self.joined("kind"), self.joined("bytes")), ~disturbed & (self.step_of >= 0)
        longest_ns = largest_by(alike[undisturbed], self.transfer_ns[undisturbed], len(alike))[alike]
        return np.where(disturbed & (longest_ns > 0), np.minimum(self.transfer_ns, longest_ns), self.transfer_ns)

    @property
    def wait_ns(self) -> Floats:
        """By collective."""
        return self.left_ns - self.recorded.arrival_ns - self.transfer_ns

    @cached_property
    def whole_steps(self) -> Bools:
        """By step: every other rank has its collectives too."""
        return ~mask_of(self.step_of[self.matching.cut_off], len(self.rank_of_step))

    @cached_property
    def has_one_step(self) -> bool:
        return bool(np.diff(self.first_step).max() == 1)

    def run(
        self,
        fixes: Mapping[int, FixSet] = {},
        not_awaited: Collection[int] = (),
        as_recorded: bool = False,
        transfer_ns: Floats | None = None,
    ) -> Times | None:
        """`fixes` is by rank. Nobody waits for the ranks `not_awaited`. None if the ranks wait for each other forever.

        A trace of one step begins when its rank's profiler did, so such ranks start together unless `as_recorded`.
        """
        matching, collectives, steps = self.matching, len(self.rank_of), len(self.rank_of_step)
        first_end, first_begin, first_meeting = collectives, 2 * collectives, 2 * (collectives + steps)
        offset_ns = matching.offset_ns
        if self.has_one_step and not as_recorded:
            offset_ns = offset_ns - self.recorded.begin_ns
        earliest = np.full(first_meeting + matching.meetings, -np.inf)
        edges: list[tuple[Ints, Ints, Floats]] = []
        scales = []
        for rank, outline in enumerate(self.outlines):
            stretches = outline.stretches_with(fixes.get(rank, NO_FIXES))
            points = self._points[rank]
            earliest[points] = stretches.earliest_ns + offset_ns[rank]
            ends = first_end + matching.first[rank] + stretches.collective
            edges.append((ends, points[stretches.point], stretches.lag_ns.astype(np.float64)))
            scales.append(stretches.transfer_scale)
        transfer_ns = (self.transfer_ns if transfer_ns is None else transfer_ns) * np.concatenate(scales)
        every = np.arange(collectives)
        awaited = ~np.isin(self.rank_of[matching.member], list(not_awaited))
        meeting, waiting = first_meeting + matching.meeting, matching.member[self.waits_for_meeting]
        edges += [
            (every, first_end + every, transfer_ns),
            (matching.member[awaited], meeting[awaited], np.zeros(awaited.sum())),
            (meeting[self.waits_for_meeting], first_end + waiting, transfer_ns[waiting]),
        ]
        source, target, lag = (np.concatenate(column) for column in zip(*edges, strict=True))
        time = longest_paths(earliest, source, target, lag)
        if time is None:
            return None
        return Times(
            time[:collectives], time[first_begin : first_begin + steps], time[first_begin + steps : first_meeting]
        )

    @cached_property
    def _points(self) -> list[Ints]:
        """By rank: the node of each of its points."""
        first, first_step, steps = self.matching.first, self.first_step, len(self.rank_of_step)
        begins = [2 * first[-1] + np.arange(low, high) for low, high in pairwise(first_step)]
        return [np.r_[first[rank] : first[rank + 1], own, own + steps] for rank, own in enumerate(begins)]

    def elapsed_ns(self, times: Times) -> Floats:
        """By step: its own time and that since the step before, as in `Steps.elapsed_ns`."""
        return self._between_ends(times) + self._correction_ns

    @cached_property
    def _correction_ns(self) -> Floats:
        """A first step can queue behind work from before the window, which only its rank's own clock leaves out."""
        return self.joined("step_elapsed_ns") - self._between_ends(self.recorded)

    def _between_ends(self, times: Times) -> Floats:
        follows, before = self.joined("follows") > 0, np.r_[-np.inf, times.end_ns[:-1]]
        before[self.first_step[:-1]] = -np.inf
        elapsed = times.end_ns - np.where(follows, before, np.maximum(times.begin_ns, before))
        gaps = np.maximum(times.begin_ns - before, 0)
        for first, after in pairwise(self.first_step):
            between = gaps[first:after][follows[first:after]]
            elapsed[first] += np.median(between) if len(between) > 1 else 0
        return np.asarray(elapsed)

    def mean_ns(self, times: Times) -> Floats:
        """By rank: its mean step, of those that all ranks have."""
        whole, ranks = self.whole_steps, len(self.outlines)
        total = np.bincount(self.rank_of_step[whole], self.elapsed_ns(times)[whole], ranks)
        return np.asarray(total / np.maximum(np.bincount(self.rank_of_step[whole], minlength=ranks), 1))

    def median_ns(self, times: Times, ranks: Ints) -> float:
        """The longest of these ranks' median steps."""
        by_rank = np.split(np.where(self.whole_steps, self.elapsed_ns(times), np.nan), self.first_step[1:-1])
        return max(float(np.median(by_rank[rank][~np.isnan(by_rank[rank])])) for rank in ranks)

    def best_covered(self, left_out: Collection[int] = ()) -> Ints:
        """The ranks whose windows the others' include best. They stand for the job's time."""
        share = np.bincount(self.rank_of_step, self.whole_steps) / np.diff(self.first_step)
        share[list(left_out)] = -1
        return where(share == share.max())

    def lateness_ns(self, times: Times) -> Floats:
        """By part in a meeting: how long after the middle one of the other ranks it was ready. Early is negative.

        A rank is not to blame where its kernel waits for a turn on a shared GPU, or for the collective before it.
        """
        meeting, arrival = self.matching.meeting, (times.arrival_ns - self.joined("queued_ns"))[self.matching.member]
        order = np.lexsort((arrival, meeting))
        begins = changes(meeting[order])
        first = where(begins)[run_ids(begins)]
        middle = first + (np.bincount(meeting)[meeting[order]] - 1) // 2
        others = np.where(np.arange(len(order)) > middle, middle, middle + 1)
        lateness = np.empty(len(order))
        lateness[order] = arrival[order] - arrival[order][others]
        return np.where(self.joined("behind_another")[self.matching.member], 0, lateness)
