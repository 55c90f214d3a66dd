from pathlib import Path
from typing import Annotated

import typer

RECORDINGS = Path(__file__).parents[1] / "demo"


def demo(
    html: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the report.")] = Path("demo.overlap.html"),
) -> None:
    """Diagnose a bundled recording and its fixed twin. Needs no GPU."""
    from rich.console import RenderableType

    from overlapcheck.analyzers.comparison import compare_traces
    from overlapcheck.analyzers.settings import Settings
    from overlapcheck.cli.delivery import Request, check_outputs, show, show_written, working, write_text
    from overlapcheck.reports.comparison.html import html_demo
    from overlapcheck.reports.comparison.terminal import terminal_comparison
    from overlapcheck.reports.diagnosis.terminal import line, paragraphs, terminal_report
    from overlapcheck.trace.octrace import read_octrace

    check_outputs([html])
    request = Request(Settings(), html=html)
    with working("Diagnosing"):
        before, after = (read_octrace(RECORDINGS / f"{name}.octrace") for name in ("before", "after"))
        comparison = compare_traces(before, after, request.settings)
        notice = (
            f"This is a recording of {before.info.program}, made earlier by `overlapcheck run` "
            f"(GPU: {comparison.before.devices[0].name}). Nothing ran on this machine's GPU."
        )
        write_text(html, html_demo(comparison, notice))
    sections: list[list[RenderableType]] = [
        [line(notice, "dim")],
        [terminal_report(comparison.before)],
        [line("The program was then fixed and recorded again. `overlapcheck diff` says:", "dim")],
        [terminal_comparison(comparison)],
    ]
    show(paragraphs(sections), request)
    show_written({"Report": html}, request)
