"""What `analyze` does with several traces: diagnose the job, print, write, gate."""

import dataclasses
from pathlib import Path

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.cli.delivery import Request, exit_status, show, write_reports
from overlapcheck.errors import BadTraceError, OverlapcheckError
from overlapcheck.reports.job.job import html_job, json_job, markdown_job, terminal_job
from overlapcheck.studies.gates import job_failure
from overlapcheck.studies.jobs import diagnose_job
from overlapcheck.tracer.importers.progress import progress
from overlapcheck.tracer.inputs import Inputs


def deliver_job(inputs: Inputs, request: Request, nsys: Path | None, scheduler: str | None, workers: int | None) -> int:
    """Returns the exit status. A rank that was left out raises, but only after every report is written."""
    if scheduler and inputs.copies:
        raise OverlapcheckError(
            f"A cluster's workers cannot read {next(iter(inputs.copies.values()))}, which is a pipe. "
            "Put the traces in a folder that they share."
        )
    traces = inputs.traces
    done: list[None] = []
    with progress(f"Diagnosing {counted(len(traces), 'rank')}", lambda: len(done) / len(traces)):
        job = diagnose_job(
            traces,
            request.settings,
            nsys=nsys,
            scheduler=scheduler,
            workers=workers,
            on_rank=lambda: done.append(None),
            in_users_terms=inputs.in_users_terms,
        )
    job = dataclasses.replace(job, skipped=inputs.skipped)
    show(terminal_job(job, request.verbose), request)
    write_reports(request, json=lambda: json_job(job), html=lambda: html_job(job), markdown=lambda: markdown_job(job))
    if job.failures:
        raise BadTraceError(
            f"The report leaves out {counted(len(job.failures), 'rank')} of {len(traces)}, and says why."
        )
    return exit_status(job_failure(job, request.fail_on))
