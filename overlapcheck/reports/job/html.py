"""The page of a job, which holds the pages of its most notable ranks."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.analyzers.jobs.job import Job
from overlapcheck.analyzers.jobs.rank import Rank
from overlapcheck.errors import OverlapcheckError
from overlapcheck.reports.diagnosis.html import html_report
from overlapcheck.reports.job import timelines
from overlapcheck.reports.job import wording as job_wording
from overlapcheck.reports.page import chart_figure, packed_page, render_page
from overlapcheck.reports.timeline import DETAIL_ROWS

_MOST_SHOWN, _MOST_PACKED_BYTES = 16, 10 << 20
_MOST_FINDINGS = 40


def html_job(job: Job, diagnosis_of: Callable[[Rank], Diagnosis] | None = None) -> str:
    """`diagnosis_of` gives a rank's full diagnosis, for its timeline and its own report."""
    diagnoses = dict(_diagnoses(job, diagnosis_of)) if diagnosis_of else {}
    headings, rows = job_wording.table(job, job.ranks)
    return render_page(
        "job.html",
        job=job,
        words=job_wording,
        headings=headings,
        rows=rows,
        late={found.rank.identity for found in job.stragglers},
        chart=_chart(job),
        timelines=timelines.draw_timelines(job, diagnoses),
        drawing=timelines,
        reports=dict(_reports(job, diagnoses)),
        most_findings=_MOST_FINDINGS,
    )


def _diagnoses(job: Job, diagnosis_of: Callable[[Rank], Diagnosis]) -> Iterator[tuple[int, Diagnosis]]:
    shown = {rank.identity for rank in job_wording.notable(job, _MOST_SHOWN)}
    for position, rank in enumerate(job.ranks):
        if rank.identity in shown:
            with suppress(OverlapcheckError):  # only a cluster's workers may be able to read its file
                yield position, diagnosis_of(rank)


def _reports(job: Job, diagnoses: dict[int, Diagnosis]) -> Iterator[tuple[int, str]]:
    """The stragglers' first, for as long as there is room."""
    late, room = {found.rank.identity for found in job.stragglers}, _MOST_PACKED_BYTES
    for position in sorted(diagnoses, key=lambda position: job.ranks[position].identity not in late):
        name = job_wording.named(job, [job.ranks[position]])
        packed = packed_page(html_report(diagnoses[position], name, DETAIL_ROWS // len(diagnoses)))
        if len(packed) <= room:
            room -= len(packed)
            yield position, packed


def _chart(job: Job) -> str | None:
    timed = [rank for rank in job.ranks if rank.costs]
    costs = [rank.costs for rank in timed if rank.costs]
    series = {
        "compute": [each.compute_ms for each in costs],
        "copies": [each.other_ms for each in costs],
        "exposed communication": [each.exposed_communication_ms for each in costs],
        "idle": [each.idle_ms for each in costs],
    }
    tones = ("compute", "copies", "communication", "no_work")
    return chart_figure("rank", job_wording.labels(job, timed), "ms a step", series, stacked=tones) if timed else None
