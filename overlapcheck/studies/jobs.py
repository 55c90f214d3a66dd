"""Diagnoses a job: from the files of its ranks, or from one trace that holds them all."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnose_ranks import diagnose_ranks
from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.analyzers.jobs.job import Job
from overlapcheck.analyzers.jobs.merge import merge_ranks
from overlapcheck.analyzers.jobs.rank import Failure, Rank
from overlapcheck.analyzers.jobs.traces import common_range, rank_traces
from overlapcheck.analyzers.settings import Settings
from overlapcheck.errors import OverlapcheckError
from overlapcheck.studies.workers import Outcome, Task, run_tasks
from overlapcheck.trace.model import Trace
from overlapcheck.tracer.inputs import Inputs
from overlapcheck.tracer.load import load_trace

_MOST_KEPT = 8
"""Of one trace's ranks, those whose diagnoses stay in memory for the page."""


@dataclass(frozen=True, eq=False)
class JobStudy:
    """A job, and the way back to each rank's full diagnosis."""

    job: Job
    settings: Settings
    load: Callable[[str], Trace]
    """Takes a rank's `file`."""
    kept: Mapping[tuple[str, int | None], Diagnosis] = field(default_factory=dict)

    def trace_of(self, rank: Rank) -> Trace:
        traces = rank_traces(self.load(rank.file))
        return next(trace for trace in traces if not rank.shares_file or rank.pid in trace.ops["pid"])

    def diagnosis_of(self, rank: Rank) -> Diagnosis:
        if rank.identity in self.kept:
            return self.kept[rank.identity]
        return diagnose(self.trace_of(rank), replace(self.settings, range=rank.window.range or self.settings.range))


def study_trace(trace: Trace, settings: Settings, file: str) -> JobStudy:
    """For a trace of several ranks."""

    def with_settings(chosen: Settings) -> JobStudy:
        ranks: list[Rank] = []
        kept: dict[tuple[str, int | None], Diagnosis] = {}
        for rank, diagnosis in diagnose_ranks(trace, chosen, file):
            ranks.append(rank)
            kept |= {rank.identity: diagnosis} if len(ranks) <= _MOST_KEPT else {}
        return JobStudy(merge_ranks(ranks, settings=chosen), chosen, partial(_itself, trace), kept)

    study = with_settings(settings)
    name = common_range(study.job.ranks) if settings.range is None else None
    try:
        return with_settings(replace(settings, range=name)) if name else study
    except OverlapcheckError:  # some rank has no such range
        return study


def _itself(trace: Trace, _: str) -> Trace:
    return trace


def study_files(
    inputs: Inputs,
    settings: Settings,
    *,
    nsys: Path | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    on_file: Callable[[], None] = lambda: None,
) -> JobStudy:
    """Raises only when no rank at all could be diagnosed. With `workers` 0, this process does the work."""
    locate = os.path.abspath if scheduler else os.fspath  # a cluster's workers have another working folder
    tasks = [
        Task(inputs.in_users_terms(str(paths[0])), tuple(map(locate, paths)), settings, str(nsys) if nsys else None)
        for paths in inputs.traces
    ]
    outcomes = run_tasks(tasks, scheduler, workers, on_file)
    name = common_range(_ranks(outcomes)) if settings.range is None else None
    others = [index for index, outcome in enumerate(outcomes) if any(r.window.range != name for r in _ranks([outcome]))]
    if name and others:
        again = [replace(tasks[index], settings=replace(settings, range=name)) for index in others]
        for index, outcome in zip(others, run_tasks(again, scheduler, workers), strict=True):
            outcomes[index] = outcomes[index] if isinstance(outcome, Failure) else outcome
    failures = [
        Failure(each.file, inputs.in_users_terms(each.reason)) for each in outcomes if isinstance(each, Failure)
    ]
    if len(failures) == len(tasks):
        raise OverlapcheckError(f"No rank could be diagnosed. The first of {len(tasks)}: {failures[0].reason}")
    job = replace(merge_ranks(_ranks(outcomes), failures, settings), skipped=inputs.skipped)
    return JobStudy(job, settings, partial(_load, {task.name: task for task in tasks}))


def _ranks(outcomes: Sequence[Outcome]) -> list[Rank]:
    return [rank for outcome in outcomes if not isinstance(outcome, Failure) for rank in outcome]


def _load(tasks: Mapping[str, Task], file: str) -> Trace:
    return load_trace(tasks[file].paths, tasks[file].nsys)
