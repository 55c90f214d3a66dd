"""The points of a sweep: which value is best, and why the others are not."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.comparison.units import Extent, Unit
from overlapcheck.analyzers.diagnosis import Finding, Lane, Severity, Verdict
from overlapcheck.analyzers.rules import all_rules


@dataclass(frozen=True)
class Trial:
    """One combination of values, and how to run it."""

    values: Mapping[str, str]
    command: tuple[str, ...]
    environment: Mapping[str, str]

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.values.items())


@dataclass(frozen=True)
class Measurement:
    """What a sweep keeps of a diagnosis. Times are for the unit of work that the whole sweep shares."""

    step_ms: float
    """The mean, with the time between steps."""
    noise_ms: float
    """The median distance of a step from the median step."""
    submission_ms: float | None
    engine_use: Mapping[Lane, float]
    """The share of the time in which each engine was busy, on the GPU where it was busiest."""
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    context: str = ""
    headline: str = ""
    extent: Extent = field(default_factory=Extent)
    median_ms: float | None = None
    """Of this run's own steps."""


@dataclass(frozen=True)
class Point:
    trial: Trial
    measurement: Measurement | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Sweep:
    points: tuple[Point, ...]
    interrupted: bool = False
    unit: Unit | None = Unit.STEP
    """What each time is for. None where the runs share no unit of work, and each has the time of its own step."""
    measured: Mapping[int, Measurement] = field(init=False)
    """By index in `points`."""

    def __post_init__(self) -> None:
        measured = {index: point.measurement for index, point in enumerate(self.points) if point.measurement}
        object.__setattr__(self, "measured", measured)

    @property
    def names(self) -> list[str]:
        return list(self.points[0].trial.values)

    def order(self) -> list[int] | None:
        """The measured points from the least value to the greatest, where one number is varied."""
        numbers = {index: _number(*self.points[index].trial.values.values()) for index in self.measured}
        return None if any(map(math.isnan, numbers.values())) else sorted(numbers, key=numbers.__getitem__)

    def contenders(self) -> list[int]:
        """The points whose time counts, in order: those that are neither unsafe nor inconclusive."""
        indexes = self.order() or list(self.measured)
        return [index for index in indexes if self.measured[index].verdict in (Verdict.HEALTHY, Verdict.FIXABLE)]

    def best(self) -> int | None:
        """The first contender that is as fast as the fastest. None without one, or if they share no unit of work."""
        found = {index: self.measured[index] for index in self.contenders()}
        fastest = min(found.values(), key=lambda one: one.step_ms, default=None)
        if fastest is None or self.unit is None:
            return None
        return next(index for index, one in found.items() if not is_slower(one, fastest))


def is_slower(one: Measurement, other: Measurement) -> bool:
    """By more than noise can explain."""
    least_ms = tuning.comparison.LEAST_SWEEP_NOISE_SHARE * other.step_ms
    return one.step_ms - other.step_ms > max(least_ms, one.noise_ms + other.noise_ms)


def new_findings(worse: Measurement, best: Measurement) -> list[Finding]:
    """Findings that could explain a slower point, the likeliest first: new ones, and ones whose saving has grown."""
    known = {found.rule: found.saving_ms or 0.0 for found in reversed(best.findings)}
    half_the_gap_ms = (worse.step_ms - best.step_ms) / 2
    return [
        found
        for found in worse.findings
        if (
            found.rule not in known
            and (found.severity is not Severity.NOTE or all_rules()[found.rule].explains_slowdown)
        )
        or (found.saving_ms or 0.0) - known.get(found.rule, 0.0) > half_the_gap_ms
    ]


def _number(*values: str) -> float:
    try:
        [value] = values
        return float(value)
    except ValueError:
        return math.nan
