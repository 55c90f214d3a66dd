"""The stages of the lab, and what each came to."""

import statistics
from dataclasses import dataclass

import polars as pl

from overlapcheck.analyzers.diagnosis import Diagnosis


@dataclass(frozen=True)
class Stage:
    name: str
    """Also names its recording."""
    title: str
    lesson: str
    command: str
    """A script in the workloads folder, with its arguments."""
    follows: str | None = None
    """The stage that this one changes. Their measurements are compared."""
    fixed_by: str | None = None
    """The stage that makes every fix this one needs. Its measurement is the test of this one's prediction."""
    counters: bool = False
    """Runs a second time under Nsight Compute, where that works."""
    steps_differ: bool = False
    """By design, so that it is no finding."""


@dataclass(frozen=True)
class Outcome:
    stage: Stage
    diagnosis: Diagnosis | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Lab:
    outcomes: tuple[Outcome, ...]
    recorded_because: str | None = None
    """Why the bundled recordings are shown; None where the stages ran on this machine."""

    def diagnosis_of(self, name: str | None) -> Diagnosis | None:
        return next((outcome.diagnosis for outcome in self.outcomes if outcome.stage.name == name), None)


def submitted_ms(diagnosis: Diagnosis) -> float | None:
    """How long the host takes to submit a step: its calls, its own code between them, and any wait on the way."""
    trace = diagnosis.trace
    submitting = trace.calls[trace.ops["call"].drop_nulls().unique()]
    times_ms = []
    for start_ns, end_ns in diagnosis.window.spans_ns:
        inside = submitting.filter(pl.col("start_ns").is_between(start_ns, end_ns, "left"))
        if not inside.is_empty():
            times_ms.append((max(inside["end_ns"]) - start_ns) / 1e6)
    return statistics.median(times_ms) if times_ms else None
