"""Finds the ranks that hold up the others: by who comes late to the collectives, or else by their own work."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, largest_by, mask_of, pick, where
from overlapcheck.analyzers.jobs.job import Straggler
from overlapcheck.analyzers.jobs.rank import Rank
from overlapcheck.analyzers.jobs.replay import JobReplay, Times

_PARTS = {"compute": "compute_ms", "copies": "other_ms", "idle": "idle_ms"}


@dataclass(frozen=True, eq=False)
class Lateness:
    """By rank and by step of the job."""

    ns: Floats
    """How late it came to the step's collectives, less how early. A rank that only passes a delay on sums to none."""
    late: Bools
    steps: Ints
    """The steps of `JobReplay` that the columns stand for."""

    @property
    def culprits(self) -> Ints:
        """The ranks that are late in most steps, or if there are none, all that ever are."""
        steady = self.late.mean(axis=1) > 0.5
        return where(np.asarray(steady if steady.any() else self.late.any(axis=1)))

    @property
    def moves(self) -> bool:
        """The late rank is another from step to step."""
        return len(self.culprits) > 1 and not (self.late.mean(axis=1) > 0.5).any()

    def cost_ns(self, ns: Floats | None = None) -> float:
        """What the culprits add to a mean step, as measured or with these other figures."""
        counted = np.where(self.late, self.ns if ns is None else ns, 0)[self.culprits]
        return float(counted.max(axis=0, initial=0).mean())


class LatenessGauge:
    """Reads each rank's lateness in each step off any replay of the job."""

    def __init__(self, job: JobReplay) -> None:
        self._job, reference = job, int(job.best_covered()[0])
        own = np.arange(job.first_step[reference], job.first_step[reference + 1])
        self._column = np.searchsorted(job.recorded.end_ns[own], job.last_arrival_ns, "left")[job.matching.meeting]
        self._counts = job.whole_steps[own].copy()
        # Each rank's profiler starts by itself, and that makes some late for the first step.
        self._counts[0] &= self._counts[1:].sum() == 0
        self._steps = own
        columns = len(own) + 1  # the last takes what comes after the window
        self._cell, self._cells = job.rank_of[job.matching.member] * columns + self._column, len(job.outlines) * columns

    def read(self, times: Times) -> Floats:
        job = self._job
        lateness = np.where(job.step_of[job.matching.member] >= 0, job.lateness_ns(times), 0)
        return self._table(np.bincount(self._cell, lateness, self._cells).astype(np.float64))

    def measure(self, unedited: Times) -> Lateness | None:
        """None if no rank holds up the job by much."""
        recorded, steps = self._job.recorded, self._steps[self._counts]
        if not len(steps):
            return None
        ns, elapsed_ns = self.read(recorded), self._job.elapsed_ns(recorded)[steps]
        if self._job.has_one_step:  # only what is left of it once the ranks start together
            ns = np.minimum(ns, self.read(unedited))
        late = (ns > tuning.jobs.LATE_SHARE * elapsed_ns) & ~self._is_excused(ns, elapsed_ns)
        found = Lateness(ns, late, steps)
        return found if found.cost_ns() > tuning.jobs.STRAGGLER_LAG_SHARE * elapsed_ns.mean() else None

    def in_late_steps(self, lateness: Lateness) -> Bools:
        """By collective."""
        late_steps = lateness.steps[lateness.late[lateness.culprits].any(axis=0)]
        in_late_step = np.isin(self._column, np.searchsorted(self._steps, late_steps))
        return mask_of(self._job.matching.member[in_late_step], len(self._job.rank_of))

    def _is_excused(self, ns: Floats, elapsed_ns: Floats) -> Bools:
        """While its GPU is busy, a rank that shares it is late by the others' turns, and a pipeline's stage by design.

        Only the slowest stage never waits itself.
        """
        job, member = self._job, self._job.matching.member
        idle_ns = largest_by(self._cell, pick(job.joined("step_idle_ns"), job.step_of[member], 0), self._cells)
        was_busy = self._table(idle_ns) < 0.5 * ns
        waited = self._table(np.bincount(self._cell, job.wait_ns[member], self._cells).astype(np.float64)) > 0.5 * ns
        is_stage = np.array([[outline.passes_messages] for outline in job.outlines])
        takes_turns = np.array([[outline.takes_turns] for outline in job.outlines])
        by_turns = takes_turns & (ns < tuning.jobs.TURNS_LATE_SHARE * elapsed_ns)
        return np.asarray(was_busy & (by_turns | (is_stage & waited)))

    def _table(self, by_cell: Floats) -> Floats:
        return np.asarray(by_cell.reshape(len(self._job.outlines), -1)[:, :-1][:, self._counts])


def describe_stragglers(ranks: Sequence[Rank], lag_ms: dict[int, float]) -> list[Straggler]:
    """`lag_ms` is by position in `ranks`, all of which have costs."""
    usual = {part: median_of_others(_column(ranks, part)) for part in (*_PARTS.values(), "kernels", "own_ms")}
    found = []
    for index, lag in lag_ms.items():
        excess = {part: getattr(ranks[index].costs, part) - float(values[index]) for part, values in usual.items()}
        kernels = excess["kernels"] + float(usual["kernels"][index])
        cause = max(_PARTS, key=lambda name: excess[_PARTS[name]])
        different_work = abs(excess["kernels"]) > tuning.jobs.DIFFERENT_WORK_SHARE * kernels
        found.append(Straggler(ranks[index], lag, cause, different_work, float(usual["own_ms"][index])))
    return found


def stragglers_by_own_work(ranks: Sequence[Rank]) -> list[Straggler]:
    """Where collectives are not matched: the ranks whose step, less its exposed communication, stands out."""
    if len(ranks) < 2:
        return []
    own_ms = _column(ranks, "own_ms")
    lag_ms = own_ms - median_of_others(own_ms)
    spread_ms = median_of_others(np.abs(own_ms - np.median(own_ms))) * (len(ranks) > 2)
    least_ms = np.maximum(
        tuning.jobs.STRAGGLER_LAG_SHARE * _column(ranks, "step_ms"), tuning.jobs.STRAGGLER_DEVIATIONS * spread_ms
    )
    return describe_stragglers(ranks, {int(index): float(lag_ms[index]) for index in where(lag_ms > least_ms)})


def median_of_others(values: Floats) -> Floats:
    """For each of at least two values, the median of the rest."""
    order = np.argsort(values, kind="stable")
    ascending, place, others = values[order], np.argsort(order), len(values) - 1
    lower, upper = (ascending[middle + (middle >= place)] for middle in ((others - 1) // 2, others // 2))
    return np.asarray((lower + upper) / 2)


def _column(ranks: Sequence[Rank], part: str) -> Floats:
    return np.array([getattr(rank.costs, part) for rank in ranks])
