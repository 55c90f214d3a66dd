"""The HTML reports of the commands that record a series of runs: `sweep` and `lab`."""

from collections.abc import Callable

from overlapcheck.analyzers.diagnosis import Lane
from overlapcheck.reports.diagnosis.step_chart import step_spread
from overlapcheck.reports.page import chart_figure, render_page, timeline_figure
from overlapcheck.reports.series import lab as lab_words
from overlapcheck.reports.series import sweep as sweep_words
from overlapcheck.reports.timeline import DETAIL_ROWS
from overlapcheck.studies.results.lab import Lab
from overlapcheck.studies.results.sweep import Measurement, Sweep


def sweep_html_report(sweep: Sweep, program: str) -> str:
    points, marks = [sweep.points[index] for index in sweep_words.shown_order(sweep)], sweep_words.marks(sweep)

    def series(value: Callable[[Measurement], float | None]) -> list[float | None]:
        return [value(point.measurement) if point.measurement else None for point in points]

    def busy_percent(lane: Lane) -> list[float | None]:
        return series(lambda found: 100 * found.engine_use.get(lane, 0.0))

    axis = ", ".join(sweep.names), [", ".join(point.trial.values.values()) for point in points]
    times = {"step": series(lambda found: found.step_ms), "CPU submission": series(lambda found: found.submission_ms)}
    use = {str(lane): busy_percent(lane) for lane in sweep_words.lanes(sweep)}
    bars = sweep.order() is None  # a line between unordered values would suggest a trend
    return render_page(
        "sweep.html",
        sweep=sweep,
        program=program,
        words=sweep_words,
        marks=marks,
        times=chart_figure(*axis, "milliseconds", times, bars, marks),
        use=chart_figure(*axis, "% of the step", use, bars, marks),
    )


def lab_html_report(lab: Lab) -> str:
    budget = DETAIL_ROWS // len(lab.outcomes)
    figures = [
        outcome.diagnosis and timeline_figure([("Recorded", outcome.diagnosis)], predicted=True, budget=budget)
        for outcome in lab.outcomes
    ]
    spreads = [outcome.diagnosis and step_spread(outcome.diagnosis.window) for outcome in lab.outcomes]
    return render_page("lab.html", lab=lab, words=lab_words, figures=figures, spreads=spreads)
