"""The HTML report of one diagnosis."""

from typing import Any

from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.reports.diagnosis import kernels
from overlapcheck.reports.diagnosis.flame import flame_data
from overlapcheck.reports.diagnosis.safety import dependency_graph, ownership_view
from overlapcheck.reports.diagnosis.step_chart import step_spread
from overlapcheck.reports.page import packed, render_page, timeline_figure
from overlapcheck.reports.timeline import DETAIL_ROWS


def html_report(diagnosis: Diagnosis, name: str | None = None, budget: int = DETAIL_ROWS) -> str:
    """`name` titles the page where the trace does not name its program. `budget` rows are drawn one by one."""
    return render_page("report.html", name=name, **report_parts(diagnosis, budget))


def report_parts(diagnosis: Diagnosis, budget: int = DETAIL_ROWS) -> dict[str, Any]:
    safety = diagnosis.safety
    return {
        "diagnosis": diagnosis,
        "figure": timeline_figure([("Recorded", diagnosis)], predicted=True, budget=budget),
        "flame": (flame := flame_data(diagnosis)) and packed(flame),
        "kernels": kernels,
        "spread": step_spread(diagnosis.window),
        "graph": dependency_graph(safety) if safety else None,
        "ownership": ownership_view(safety) if safety else None,
    }
