"""The HTML reports of one diagnosis and of a comparison."""

from typing import Any

from overlapcheck.analyzers.comparison import Comparison
from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.reports.diagnosis import changes, kernels
from overlapcheck.reports.diagnosis.safety import dependency_graph, ownership_view
from overlapcheck.reports.diagnosis.step_chart import step_spread
from overlapcheck.reports.page import render_page, timeline_figure
from overlapcheck.reports.timeline import DETAIL_ROWS


def html_report(diagnosis: Diagnosis, name: str | None = None, budget: int = DETAIL_ROWS) -> str:
    """`name` titles the page where the trace does not name its program. `budget` rows are drawn one by one."""
    return render_page("report.html", name=name, **_report(diagnosis, budget))


def html_comparison(comparison: Comparison, names: tuple[str, str]) -> str:
    return render_page("comparison.html", names=names, **_comparison(comparison))


def html_demo(comparison: Comparison, notice: str) -> str:
    """The first trace's report, followed by what the fix really won."""
    return render_page("demo.html", name=None, notice=notice, **_report(comparison.before), **_comparison(comparison))


def _report(diagnosis: Diagnosis, budget: int = DETAIL_ROWS) -> dict[str, Any]:
    safety = diagnosis.safety
    return {
        "diagnosis": diagnosis,
        "figure": timeline_figure([("Recorded", diagnosis)], predicted=True, budget=budget),
        "kernels": kernels,
        "spread": step_spread(diagnosis.window),
        "graph": dependency_graph(safety) if safety else None,
        "ownership": ownership_view(safety) if safety else None,
    }


def _comparison(comparison: Comparison) -> dict[str, Any]:
    both = timeline_figure([("Before", comparison.before), ("After", comparison.after)])
    return {"comparison": comparison, "changes": changes, "both": both}
