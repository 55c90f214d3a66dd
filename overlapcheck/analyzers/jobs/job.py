"""Merges the diagnoses of a job's ranks: shared findings, exposed communication and stragglers."""

import dataclasses
import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.diagnosis import DeviceSummary, Diagnosis, Evidence, Finding, Severity, Verdict, Window
from overlapcheck.trace.skipped import Skipped

_RANK_IN_NAME = re.compile(r"(?i)(?:rank|worker)[-_=]?([0-9]{1,9})")


@dataclass(frozen=True)
class StepCosts:
    """Means for one step on one GPU. The first four parts sum to the step."""

    compute_ms: float
    exposed_communication_ms: float
    other_ms: float
    """Copies and memsets with no kernel beside them."""
    idle_ms: float
    communication_ms: float
    kernels: float

    @property
    def own_ms(self) -> float:
        """A collective ends for all ranks together, so the others' wait for a slow rank shows as communication."""
        return self.compute_ms + self.other_ms + self.idle_ms

    @property
    def step_ms(self) -> float:
        return self.own_ms + self.exposed_communication_ms


@dataclass(frozen=True)
class Rank:
    """A diagnosis without its tables: all that a worker sends back."""

    file: str
    number: int | None
    verdict: Verdict
    headline: str
    bottleneck: str | None
    window: Window
    instances: int
    devices: tuple[DeviceSummary, ...]
    findings: tuple[Finding, ...]
    caveats: tuple[str, ...]
    costs: StepCosts | None
    """None where the trace's times cannot be trusted."""
    judged: bool
    """False where the verdict or a race check was withheld."""


@dataclass(frozen=True)
class Failure:
    """A rank that gave no diagnosis."""

    file: str
    reason: str


@dataclass(frozen=True)
class SharedFinding:
    """One cause at one place, as it is on the rank where it is worst."""

    finding: Finding
    worst: Rank
    ranks: tuple[Rank, ...]


@dataclass(frozen=True)
class Straggler:
    rank: Rank
    lag_ms: float
    """How much longer than the median of the other ranks its own part of a step takes."""
    cause: str
    """The part that grew most: "compute", "copies" or "idle"."""
    different_work: bool
    """It launches another number of kernels, as a stage of a pipeline does."""


@dataclass(frozen=True)
class Job:
    verdict: Verdict
    bottleneck: str | None
    ranks: tuple[Rank, ...]
    failures: tuple[Failure, ...]
    findings: tuple[SharedFinding, ...]
    stragglers: tuple[Straggler, ...]
    numbered: bool
    """Each rank has a number of its own. Otherwise ranks go by their files."""
    comparable: bool
    """All timed ranks were judged over the same kind of window."""
    skipped: tuple[Skipped, ...] = ()
    """What lay beside the traces and was not read."""

    @property
    def missing(self) -> list[range]:
        """The runs of rank numbers, below the highest, that no file stands for."""
        numbers = {rank.number for rank in self.ranks} | {_number_in(failure.file) for failure in self.failures}
        if not self.numbered or None in numbers:  # a file of unknown rank may be any of them
            return []
        present = sorted(number or 0 for number in numbers)
        return [range(low + 1, high) for low, high in itertools.pairwise([-1, *present]) if high > low + 1]

    @property
    def slowest(self) -> Rank:
        return max(self.ranks, key=lambda rank: (rank.costs and rank.window.measured_ms) or 0)


def _number_in(file: str) -> int | None:
    named = _RANK_IN_NAME.findall(file)
    return int(named[-1]) if named else None


def summarize_rank(diagnosis: Diagnosis, file: str) -> Rank:
    info, window = diagnosis.trace.info, diagnosis.window
    timed = window.measured_ms is not None and not info.race_pass and not info.dropped_records
    return Rank(
        file=file,
        number=info.rank if info.rank is not None else _number_in(file),
        verdict=diagnosis.verdict,
        headline=diagnosis.headline,
        bottleneck=diagnosis.bottleneck,
        window=dataclasses.replace(window, instance_ms=(), spans_ns=(), typical=None),
        instances=window.instances,
        devices=diagnosis.devices,
        findings=tuple(
            dataclasses.replace(found, evidence=Evidence((), (), found.evidence.start_ns, found.evidence.end_ns))
            for found in diagnosis.findings
        ),
        caveats=diagnosis.caveats,
        costs=_costs(diagnosis.devices, window.instances) if timed else None,
        judged=diagnosis.verdict is not Verdict.INCONCLUSIVE and (diagnosis.safety is None or diagnosis.safety.checked),
    )


def _costs(devices: Sequence[DeviceSummary], instances: int) -> StepCosts | None:
    if not devices or not instances:
        return None

    def mean(amount: Callable[[DeviceSummary], int], unit: float = 1e6) -> float:
        return sum(map(amount, devices)) / len(devices) / instances / unit

    return StepCosts(
        compute_ms=mean(lambda gpu: gpu.kernel_busy_ns - gpu.exposed_communication_ns),
        exposed_communication_ms=mean(lambda gpu: gpu.exposed_communication_ns),
        other_ms=mean(lambda gpu: max(gpu.window_ns - gpu.idle_ns - gpu.kernel_busy_ns, 0)),
        idle_ms=mean(lambda gpu: gpu.idle_ns),
        communication_ms=mean(lambda gpu: gpu.communication_ns),
        kernels=mean(lambda gpu: gpu.kernels, unit=1),
    )


def merge_ranks(ranks: Sequence[Rank], failures: Sequence[Failure] = ()) -> Job:
    """Needs at least one rank. A job is never healthy while a rank is unjudged."""
    numbers = [rank.number for rank in ranks]
    numbered = None not in numbers and len(set(numbers)) == len(numbers)
    if numbered:
        ranks = sorted(ranks, key=lambda rank: rank.number or 0)
    verdicts = {rank.verdict for rank in ranks} | ({Verdict.INCONCLUSIVE} if failures else set())
    worst_first = (Verdict.UNSAFE, Verdict.FIXABLE, Verdict.INCONCLUSIVE, Verdict.HEALTHY)
    limits = Counter(rank.bottleneck for rank in ranks if rank.bottleneck)
    peers: dict[object, list[tuple[Rank, StepCosts]]] = defaultdict(list)
    for rank in ranks:
        if rank.costs is not None:
            peers[rank.window.range or rank.instances].append((rank, rank.costs))
    stragglers = [straggler for group in peers.values() for straggler in _stragglers(group)]
    return Job(
        verdict=next(verdict for verdict in worst_first if verdict in verdicts),
        bottleneck=limits.most_common(1)[0][0] if limits else None,
        ranks=tuple(ranks),
        failures=tuple(failures),
        findings=_shared_findings(ranks),
        stragglers=tuple(sorted(stragglers, key=lambda straggler: -straggler.lag_ms)),
        numbered=numbered,
        comparable=len(peers) <= 1,
    )


def _gravity(finding: Finding) -> tuple[int, float]:
    return list(Severity).index(finding.severity), finding.saving_ms or 0


def _shared_findings(ranks: Sequence[Rank]) -> tuple[SharedFinding, ...]:
    places: dict[tuple[str, str], list[tuple[int, Finding]]] = defaultdict(list)
    for index, rank in enumerate(ranks):
        for found in rank.findings:
            places[found.rule, str(found.location)].append((index, found))
    shared = []
    for seen in places.values():
        worst, finding = max(seen, key=lambda each: _gravity(each[1]))
        shared.append(SharedFinding(finding, ranks[worst], tuple(ranks[index] for index in dict(seen))))
    return tuple(sorted(shared, key=lambda each: _gravity(each.finding), reverse=True))


def _stragglers(peers: Sequence[tuple[Rank, StepCosts]]) -> Iterator[Straggler]:
    for index, (rank, costs) in enumerate(peers):
        others = [each for position, (_, each) in enumerate(peers) if position != index]
        if not others:
            return
        usual_ms = statistics.median(each.own_ms for each in others)
        spread_ms = statistics.median(abs(each.own_ms - usual_ms) for each in others)
        lag_ms = costs.own_ms - usual_ms
        if lag_ms > max(tuning.jobs.STRAGGLER_LAG_SHARE * costs.step_ms, tuning.jobs.STRAGGLER_DEVIATIONS * spread_ms):
            yield _straggler(rank, costs, others, lag_ms)


def _straggler(rank: Rank, costs: StepCosts, others: Sequence[StepCosts], lag_ms: float) -> Straggler:
    def excess(part: str) -> float:
        return float(getattr(costs, part) - statistics.median(getattr(each, part) for each in others))

    growth = {"compute": excess("compute_ms"), "copies": excess("other_ms"), "idle": excess("idle_ms")}
    return Straggler(
        rank,
        lag_ms,
        max(growth, key=growth.__getitem__),
        abs(excess("kernels")) > tuning.jobs.DIFFERENT_WORK_SHARE * costs.kernels,
    )
