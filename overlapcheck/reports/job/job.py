"""One report for all the ranks of a job: for a terminal, and as JSON, Markdown and HTML."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from overlapcheck import __version__
from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.diagnosis import Severity
from overlapcheck.analyzers.jobs.job import Job, Rank
from overlapcheck.reports.diagnosis import markdown, terminal
from overlapcheck.reports.diagnosis.json import SCHEMA, device_data, finding_data, to_json
from overlapcheck.reports.diagnosis.markdown import prose
from overlapcheck.reports.diagnosis.terminal import labelled, line
from overlapcheck.reports.job import wording as job_wording

_MOST_RANKS, _MOST_IN_FULL, _MOST_IN_BRIEF, _MOST_REMARKS = 16, 5, 5, 8
_MOST_IN_MARKDOWN = 64


def terminal_job(job: Job, verbose: bool = False) -> Group:
    def capped(label: str, sentences: list[str]) -> list[tuple[str, str]]:
        shown = sentences if verbose else sentences[:_MOST_REMARKS]
        more = [f"{len(sentences) - len(shown):,} more; --verbose shows all."] if sentences[len(shown) :] else []
        return [(label, sentence) for sentence in shown + more]

    stragglers = capped("Straggler:", [job_wording.straggler(job, each) for each in job.stragglers])
    remarks = capped("Left out:", _failures(job)) + capped("Caveat:", job_wording.caveats(job))
    return terminal.paragraphs(
        [
            [line(" · ".join(job_wording.context(job)), "bold")],
            list(_rank_table(job, verbose)),
            [terminal.verdict_line(job.verdict, job_wording.full_headline(job))],
            [labelled(stragglers)] if stragglers else [],
            *_finding_sections(job, verbose),
            [labelled(remarks)] if remarks else [],
        ]
    )


def _failures(job: Job) -> list[str]:
    return [each.reason if each.file in each.reason else f"{each.file}: {each.reason}" for each in job.failures]


def _rank_table(job: Job, verbose: bool) -> Iterator[RenderableType]:
    shown = job.ranks if verbose else job_wording.notable(job, _MOST_RANKS)
    rows = [job_wording.row(job, rank) for rank in shown]
    used = [index for index in range(len(job_wording.COLUMNS)) if any(row[index] != job_wording.BLANK for row in rows)]
    table = Table(box=None, header_style="dim", pad_edge=False)
    for index in used:
        table.add_column(job_wording.COLUMNS[index], justify="left" if index < 2 else "right", overflow="fold")
    for row in rows:
        table.add_row(*(line(row[index]) for index in used))
    yield table
    if len(shown) < len(job.ranks):
        yield line(f"and {counted(len(job.ranks) - len(shown), 'more rank')}; --verbose shows all", "dim")


def _finding_sections(job: Job, verbose: bool) -> Iterator[list[RenderableType]]:
    serious = sum(shared.finding.severity is not Severity.NOTE for shared in job.findings)
    in_full = len(job.findings) if verbose else min(serious, _MOST_IN_FULL)
    for shared in job.findings[:in_full]:
        title, *body = terminal.finding_in_full(shared.finding, job_wording.saving(shared))
        yield [title, line(f"  {job_wording.extent(job, shared)}"), *body]
    rest = job.findings[in_full:]
    brief = [
        terminal.finding_title(
            shared.finding, f"{job_wording.saving(shared)} on {counted(len(shared.ranks), 'rank')}", brief=True
        )
        for shared in rest[:_MOST_IN_BRIEF]
    ]
    if rest:
        more = f"{len(rest) - len(brief):,} more. " if rest[len(brief) :] else ""
        yield [*brief, line(f"{more}--verbose explains {'each' if rest[1:] else 'it'}.", "dim")]


def json_job(job: Job) -> str:
    """The keys of one trace's result, for the job as a whole, then the ranks. Lists refer to `ranks` by index."""
    index = {rank.file: position for position, rank in enumerate(job.ranks)}
    predictions = [rank.window.predicted_ms for rank in job.ranks]
    predicted_ms = None if None in predictions else max(each or 0 for each in predictions)
    return to_json(
        {
            "schema": SCHEMA,
            "version": __version__,
            "verdict": job.verdict,
            "headline": job_wording.full_headline(job),
            "bottleneck": job.bottleneck,
            "window": {**_window(job.slowest), "predicted_ms": predicted_ms},
            "devices": [
                {**device_data(device), "rank_index": index[rank.file]} for rank in job.ranks for device in rank.devices
            ],
            "findings": [
                {
                    **finding_data(shared.finding),
                    "rank_index": index[shared.worst.file],
                    "rank_indexes": [index[rank.file] for rank in shared.ranks],
                }
                for shared in job.findings
            ],
            "caveats": job_wording.caveats(job),
            "ranks": [
                {
                    "rank": rank.number,
                    "file": rank.file,
                    "verdict": rank.verdict,
                    "bottleneck": rank.bottleneck,
                    "window": _window(rank),
                    "step": asdict(rank.costs) if rank.costs else None,
                }
                for rank in job.ranks
            ],
            "stragglers": [
                {
                    "rank": each.rank.number,
                    "rank_index": index[each.rank.file],
                    "lag_ms": each.lag_ms,
                    "cause": each.cause,
                    "different_work": each.different_work,
                }
                for each in job.stragglers
            ],
            "failures": [asdict(failure) for failure in job.failures],
            "skipped": [asdict(each) for each in job.skipped],
        }
    )


def _window(rank: Rank) -> dict[str, Any]:
    window = rank.window
    return {
        "range": window.range,
        "description": window.description,
        "instances": rank.instances,
        "measured_ms": window.measured_ms,
        "replayed_ms": window.replayed_ms,
        "predicted_ms": window.predicted_ms,
    }


def markdown_job(job: Job) -> str:
    def listed(title: str, sentences: list[str]) -> list[str]:
        items = [f"- {prose(sentence)}" for sentence in sentences[:_MOST_IN_MARKDOWN]]
        more = [f"- and {len(sentences) - len(items):,} more"] if sentences[len(items) :] else []
        return [f"### {title}", "\n".join(items + more)] if items else []

    shown = job_wording.notable(job, _MOST_IN_MARKDOWN)
    blocks = [
        f"## overlapcheck: {job_wording.verdict(job)}",
        f"**{prose(job_wording.headline(job))}**",
        prose(" · ".join(job_wording.context(job))),
        markdown.table(job_wording.COLUMNS, [list(map(prose, job_wording.row(job, rank))) for rank in shown]),
        f"And {counted(len(job.ranks) - len(shown), 'more rank')}." if len(shown) < len(job.ranks) else "",
        *listed("Stragglers", [job_wording.straggler(job, each) for each in job.stragglers]),
    ]
    most = _MOST_IN_FULL + _MOST_IN_BRIEF
    for shared in job.findings[:most]:
        finding = shared.finding
        facts = " · ".join(filter(None, [finding.severity, finding.confidence, job_wording.saving(shared)]))
        blocks += [
            f"### {markdown.titled(finding)}",
            f"*{prose(facts)}*. {prose(job_wording.extent(job, shared))}",
            prose(finding.message),
            f"**Fix:** {prose(finding.fix)}",
            *(f"**Assumes:** {prose(assumption)}" for assumption in finding.assumptions),
        ]
    blocks.append(f"And {counted(len(job.findings) - most, 'more finding')}." if job.findings[most:] else "")
    blocks += listed("Left out", _failures(job)) + listed("Caveats", job_wording.caveats(job))
    return "\n\n".join(filter(None, blocks)) + "\n"


def html_job(job: Job) -> str:
    from overlapcheck.reports.page import chart_figure, render_page  # Jinja loads only for those who ask

    timed = [rank for rank in job.ranks if rank.costs]
    costs = [rank.costs for rank in timed if rank.costs]
    series = {
        "compute": [each.compute_ms for each in costs],
        "exposed communication": [each.exposed_communication_ms for each in costs],
        "idle": [each.idle_ms for each in costs],
    }
    chart = chart_figure("rank", job_wording.labels(job, timed), "ms a step", series, bars=True) if timed else None
    return render_page("job.html", job=job, words=job_wording, failures=_failures(job), chart=chart)
