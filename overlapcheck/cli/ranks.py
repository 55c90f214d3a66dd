"""What the commands do with a job, be it several traces or one: diagnose, print, write, gate."""

from collections.abc import Callable
from pathlib import Path

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.jobs.job import Job
from overlapcheck.analyzers.jobs.traces import is_job, pooled_settings, rank_traces
from overlapcheck.cli.delivery import Request, deliver, exit_status, show, working, write_reports
from overlapcheck.cli.streams import panics_unprinted, tell
from overlapcheck.config import misspelled_ignores
from overlapcheck.errors import BadTraceError, OverlapcheckError
from overlapcheck.reports.job.json import json_job
from overlapcheck.reports.job.text import markdown_job, terminal_job
from overlapcheck.reports.job.wording import job_diagnosis
from overlapcheck.reports.text import printable
from overlapcheck.studies.gates import job_failure
from overlapcheck.studies.jobs import JobStudy, study_files, study_trace
from overlapcheck.trace.model import Trace
from overlapcheck.tracer.importers.progress import progress
from overlapcheck.tracer.inputs import Inputs, opened_inputs
from overlapcheck.tracer.load import load_trace, noting_skipped


def deliver_job(inputs: Inputs, request: Request, nsys: Path | None, scheduler: str | None, workers: int | None) -> int:
    """Returns the exit status. A rank that was left out raises, but only after every report is written."""
    if scheduler and inputs.copies:
        raise OverlapcheckError(
            f"A cluster's workers cannot read {next(iter(inputs.copies.values()))}, which is a pipe. "
            "Put the traces in a folder that they share."
        )
    study = _study(inputs, request, nsys, scheduler, workers)
    failure = _present(study, request, lambda: json_job(study.job))
    if failures := study.job.failures:
        raise BadTraceError(
            f"The report leaves out {counted(len(failures), 'rank')} of {len(inputs.traces)}, and says why."
        )
    return exit_status(failure)


def deliver_trace(trace: Trace, request: Request, file: str, trace_path: Path | None = None) -> int:
    """As `deliver`, for a trace that may hold several ranks."""
    if not is_job(trace):
        return deliver(trace, request, trace_path)
    with panics_unprinted(), working("Diagnosing"):
        study = study_trace(trace, request.settings, file)
    for mistake in misspelled_ignores(trace):
        tell(printable(mistake))

    def json() -> str:
        return json_job(study.job, job_diagnosis(study.job, diagnose(trace, pooled_settings(study.settings))))

    return exit_status(_present(study, request, json, trace_path))


def trace_to_compare(path: Path, request: Request, nsys: Path | None) -> tuple[Trace, Job | None]:
    """A job is as fast as its slowest rank, whose trace stands for it."""
    with panics_unprinted(), opened_inputs([path]) as inputs:
        if len(inputs.traces) > 1:
            study = _study(inputs, request, nsys)
            if study.job.failures:
                raise BadTraceError(f"A rank of {path} cannot be compared: {study.job.failures[0].reason}")
        elif is_job(trace := noting_skipped(load_trace(inputs.traces[0], nsys=nsys), inputs.skipped)):
            study = study_trace(trace, request.settings, str(path))
        else:
            return trace, None
        return study.trace_of(study.job.slowest), study.job


def one_rank(trace: Trace, number: int) -> Trace:
    numbers = []
    for own in rank_traces(trace):
        if own.info.rank == number:
            return own
        numbers += [] if own.info.rank is None else [str(own.info.rank)]
    held = f"Its ranks are {', '.join(numbers)}." if numbers else "It is no distributed job, so leave out --rank."
    raise OverlapcheckError(f"The trace has no rank {number}. {held}")


def _study(
    inputs: Inputs, request: Request, nsys: Path | None, scheduler: str | None = None, workers: int | None = None
) -> JobStudy:
    done: list[None] = []
    with progress(f"Diagnosing {counted(len(inputs.traces), 'rank')}", lambda: len(done) / len(inputs.traces)):
        return study_files(
            inputs, request.settings, nsys=nsys, scheduler=scheduler, workers=workers, on_file=lambda: done.append(None)
        )


def _present(study: JobStudy, request: Request, json: Callable[[], str], trace_path: Path | None = None) -> str | None:
    """Returns why the gate fails, if it does."""

    def html() -> str:
        from overlapcheck.reports.job.html import html_job  # Jinja loads only for those who ask

        return html_job(study.job, study.diagnosis_of)

    show(terminal_job(study.job, request.verbose), request)
    write_reports(request, json=json, html=html, markdown=lambda: markdown_job(study.job), trace_path=trace_path)
    return job_failure(study.job, request.fail_on)
