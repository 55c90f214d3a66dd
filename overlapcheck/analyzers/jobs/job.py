"""What the analyzers conclude about a job of several ranks. Reports read this."""

import itertools
from dataclasses import dataclass, field

import polars as pl

from overlapcheck.analyzers.diagnosis import Finding, PlanStep, Verdict, Window
from overlapcheck.analyzers.jobs.rank import Failure, Rank, number_in
from overlapcheck.trace.skipped import Skipped


@dataclass(frozen=True)
class SharedFinding:
    """One cause at one place, worded as on the rank where it is worst. In a replayed job, its saving is the job's."""

    finding: Finding
    worst: Rank
    ranks: tuple[Rank, ...]


@dataclass(frozen=True)
class Straggler:
    rank: Rank
    lag_ms: float
    """How much later than the others it comes to its collectives in a mean step. Where those were not matched, how much
    longer its own part of a step takes."""
    cause: str
    """The part that grew most: "compute", "copies" or "idle"."""
    different_work: bool
    """It launches another number of kernels, as a stage of a pipeline does."""
    usual_ms: float
    """The other ranks' own part of a step."""
    late_steps: int | None = None
    """In how many of `Job.steps` the others waited for it. None where collectives were not matched."""
    finding: Finding | None = None
    """Its own finding that accounts for the lag."""


@dataclass(frozen=True)
class CollectiveUse:
    """The matched collectives of one kind among so many ranks. Times are means for one rank and step."""

    kind: str
    ranks: int
    count: float
    bytes: float | None
    """Of one of them, on average."""
    wait_ms: float
    transfer_ms: float
    gb_s: float | None
    """Bytes over transfer time, which nccl-tests calls the algorithm bandwidth."""


@dataclass(frozen=True, eq=False)
class ShownStep:
    """A step that shows the job's finding, on the job's clock."""

    start_ns: float
    end_ns: float
    offset_ns: tuple[float | None, ...]
    """By rank: what puts its trace's times on the job's clock."""
    collectives: pl.DataFrame
    """rank (a position in `Job.ranks`), meeting, kind, start_ns, transfer_ns (when that began), end_ns."""


@dataclass(frozen=True)
class Job:
    verdict: Verdict
    bottleneck: str | None
    window: Window
    """That of the rank that stands for the job's time, with the job's prediction."""
    slowest: Rank
    """That rank."""
    ranks: tuple[Rank, ...]
    failures: tuple[Failure, ...]
    findings: tuple[SharedFinding, ...]
    stragglers: tuple[Straggler, ...]
    numbered: bool
    """Each rank has a number of its own. Otherwise ranks go by their files."""
    comparable: bool
    """All timed ranks were judged over the same kind of window."""
    replayed: bool = False
    """Its collectives were matched and it was replayed as a whole."""
    steps: int = 0
    """How many steps that replay has."""
    plan: tuple[PlanStep, ...] = ()
    communication: tuple[CollectiveUse, ...] = ()
    shown_step: ShownStep | None = field(default=None, compare=False)
    caveats: tuple[str, ...] = ()
    """About the job as a whole."""
    skipped: tuple[Skipped, ...] = ()
    """What lay beside the traces and was not read."""

    @property
    def world_size(self) -> int | None:
        return max((rank.world_size for rank in self.ranks if rank.world_size), default=None)

    @property
    def missing(self) -> list[range]:
        """The runs of rank numbers that no file stands for."""
        numbers = {rank.number for rank in self.ranks} | {number_in(failure.file) for failure in self.failures}
        if not self.numbered or None in numbers:  # a file of unknown rank may be any of them
            return []
        present = sorted(number or 0 for number in numbers)
        bounds = [-1, *present, self.world_size or 0]
        return [range(low + 1, high) for low, high in itertools.pairwise(bounds) if high > low + 1]
