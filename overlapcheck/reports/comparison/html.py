"""The HTML reports of a comparison."""

from typing import Any

from overlapcheck.analyzers.comparison import Comparison
from overlapcheck.reports.comparison import changes, kernels
from overlapcheck.reports.diagnosis.html import report_parts
from overlapcheck.reports.page import render_page, timeline_figure

_MOST_CHANGES = 20


def html_comparison(comparison: Comparison, names: tuple[str, str]) -> str:
    gpu_tables = kernels.gpu_changes(comparison).tables(_MOST_CHANGES)
    return render_page(
        "comparison.html", names=names, gpu_tables=gpu_tables, gpu_headings=kernels.HEADINGS, **_comparison(comparison)
    )


def html_demo(comparison: Comparison, notice: str) -> str:
    """The first trace's report, followed by what the fix really won."""
    return render_page(
        "demo.html", name=None, notice=notice, **report_parts(comparison.before), **_comparison(comparison)
    )


def _comparison(comparison: Comparison) -> dict[str, Any]:
    both = timeline_figure([("Before", comparison.before), ("After", comparison.after)])
    return {"comparison": comparison, "changes": changes, "both": both}
