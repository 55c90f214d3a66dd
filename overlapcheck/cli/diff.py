from pathlib import Path
from typing import Annotated

import typer

from overlapcheck.cli import options
from overlapcheck.cli.allocators import spare_memory


def diff(
    before: Annotated[
        Path, typer.Argument(metavar="BEFORE", help="The trace, or the folder of ranks, from before the change.")
    ],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The trace from after it.")],
    max_slowdown: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="Exit 1 if AFTER is slower by more than this, such as 5%.")
    ] = None,
    fail_on: Annotated[options.Gate | None, typer.Option(help="Exit 1 on a new finding this severe or worse.")] = None,
    range_name: options.RangeOption = None,
    whole: options.WholeOption = False,
    ignore: options.IgnoreOption = None,
    json: options.JsonOption = None,
    html: options.HtmlOption = None,
    markdown: options.MarkdownOption = None,
    nsys: options.NsysOption = None,
) -> None:
    """Compare two traces: time, noise, and findings fixed and new."""
    spare_memory(tightly=True)

    from overlapcheck.analyzers.comparison import compare, compare_traces
    from overlapcheck.cli.delivery import exit_status, make_request, show, working, write_reports
    from overlapcheck.cli.ranks import trace_to_compare
    from overlapcheck.config import load_config, parse_percentage
    from overlapcheck.reports.comparison.html import html_comparison
    from overlapcheck.reports.comparison.json import json_comparison
    from overlapcheck.reports.comparison.markdown import markdown_comparison
    from overlapcheck.reports.comparison.terminal import terminal_comparison
    from overlapcheck.reports.job.wording import job_diagnosis
    from overlapcheck.studies.gates import comparison_failure

    limit = load_config().max_slowdown if max_slowdown is None else parse_percentage(max_slowdown)
    request = make_request(
        range_name=range_name,
        whole=whole,
        ignore=ignore,
        json=json,
        html=html,
        markdown=markdown,
        fail_on=fail_on,
        inputs=[before, after],
    )
    (first, job_before), (second, job_after) = (trace_to_compare(path, request, nsys) for path in (before, after))
    with working("Comparing"):
        comparison = compare_traces(first, second, request.settings)
        if job_before or job_after:
            sides = ((job_before, comparison.before), (job_after, comparison.after))
            comparison = compare(*(job_diagnosis(job, side) if job else side for job, side in sides))
    if max_slowdown is None and first.info.race_pass and second.info.race_pass:
        limit = None  # the limit in pyproject.toml is meant for traces that have times
    names = distinct_names(before, after)
    show(terminal_comparison(comparison), request)
    write_reports(
        request,
        json=lambda: json_comparison(comparison),
        html=lambda: html_comparison(comparison, names),
        markdown=lambda: markdown_comparison(comparison, names),
    )
    raise typer.Exit(exit_status(comparison_failure(comparison, limit, request.fail_on)))


def distinct_names(first: Path, second: Path) -> tuple[str, str]:
    """The shortest ends of the two paths that differ."""
    depths = range(1, max(len(first.parts), len(second.parts)) + 1)
    depth = next((depth for depth in depths if first.parts[-depth:] != second.parts[-depth:]), 1)
    return str(Path(*first.parts[-depth:])), str(Path(*second.parts[-depth:]))
