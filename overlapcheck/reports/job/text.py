"""One report for all the ranks of a job: for a terminal, and as Markdown."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.diagnosis import Severity
from overlapcheck.analyzers.jobs.job import Job
from overlapcheck.reports.diagnosis import markdown, terminal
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
    remarks = capped("Collective:", [job_wording.collective(use) for use in job.communication])
    remarks += capped("Left out:", job_wording.failures(job)) + capped("Caveat:", job_wording.caveats(job))
    plan = [line(f"  {number}. {step}") for number, step in enumerate(job_wording.plan(job), 1)]
    return terminal.paragraphs(
        [
            [line(" · ".join(job_wording.context(job)), "bold")],
            list(_rank_table(job, verbose)),
            [terminal.verdict_line(job.verdict, job_wording.full_headline(job))],
            [labelled(stragglers)] if stragglers else [],
            *_finding_sections(job, verbose),
            [labelled(remarks)] if remarks else [],
            [line("Fix plan:", "bold"), *plan] if plan else [],
        ]
    )


def _rank_table(job: Job, verbose: bool) -> Iterator[RenderableType]:
    shown = job.ranks if verbose else job_wording.notable(job, _MOST_RANKS)
    headings, rows = job_wording.table(job, shown)
    table = Table(box=None, header_style="dim", pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="left" if heading in ("Rank", "Verdict") else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(line, row))
    yield table
    if len(shown) < len(job.ranks):
        yield line(f"and {counted(len(job.ranks) - len(shown), 'more rank')}; --verbose shows all", "dim")


def _finding_sections(job: Job, verbose: bool) -> Iterator[list[RenderableType]]:
    untold = [shared for shared in job.findings if not job_wording.is_told(job, shared)]
    serious = [shared for shared in untold if shared.finding.severity is not Severity.NOTE]
    in_full = job.findings if verbose else serious[:_MOST_IN_FULL]
    for shared in in_full:
        title, *body = terminal.finding_in_full(shared.finding, job_wording.saving(job, shared))
        yield [title, line(f"  {job_wording.extent(job, shared)}"), *body]
    rest = [shared for shared in untold if all(shared is not other for other in in_full)]
    brief = [
        terminal.finding_title(
            shared.finding, f"{job_wording.saving(job, shared)} on {counted(len(shared.ranks), 'rank')}", brief=True
        )
        for shared in rest[:_MOST_IN_BRIEF]
    ]
    if rest:
        more = f"{len(rest) - len(brief):,} more. " if rest[len(brief) :] else ""
        yield [*brief, line(f"{more}--verbose explains {'each' if rest[1:] else 'it'}.", "dim")]


def markdown_job(job: Job) -> str:
    def listed(title: str, sentences: list[str]) -> list[str]:
        items = [f"- {prose(sentence)}" for sentence in sentences[:_MOST_IN_MARKDOWN]]
        more = [f"- and {len(sentences) - len(items):,} more"] if sentences[len(items) :] else []
        return [f"### {title}", "\n".join(items + more)] if items else []

    shown = job_wording.notable(job, _MOST_IN_MARKDOWN)
    headings, rows = job_wording.table(job, shown)
    blocks = [
        f"## overlapcheck: {job_wording.verdict(job)}",
        f"**{prose(job_wording.headline(job))}**",
        prose(" · ".join(job_wording.context(job))),
        markdown.table(headings, [list(map(prose, row)) for row in rows]),
        f"And {counted(len(job.ranks) - len(shown), 'more rank')}." if len(shown) < len(job.ranks) else "",
        *listed("Stragglers", [job_wording.straggler(job, each) for each in job.stragglers]),
    ]
    most = _MOST_IN_FULL + _MOST_IN_BRIEF
    for shared in job.findings[:most]:
        finding = shared.finding
        facts = " · ".join(filter(None, [finding.severity, finding.confidence, job_wording.saving(job, shared)]))
        blocks += [
            f"### {markdown.titled(finding)}",
            f"*{prose(facts)}*. {prose(job_wording.extent(job, shared))}",
            prose(finding.message),
            f"**Fix:** {prose(finding.fix)}",
            *(f"**Assumes:** {prose(assumption)}" for assumption in finding.assumptions),
        ]
    blocks.append(f"And {counted(len(job.findings) - most, 'more finding')}." if job.findings[most:] else "")
    blocks += listed("Fix plan", job_wording.plan(job))
    blocks += listed("Collectives", [job_wording.collective(use) for use in job.communication])
    blocks += listed("Left out", job_wording.failures(job)) + listed("Caveats", job_wording.caveats(job))
    return "\n\n".join(filter(None, blocks)) + "\n"
