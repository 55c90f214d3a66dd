"""The pages of `sweep` and `lab`, in a real browser."""

from overlapcheck.analyzers.diagnosis import Lane, Verdict
from overlapcheck.analyzers.settings import Settings
from overlapcheck.reports.series.html import lab_html_report, sweep_html_report
from overlapcheck.studies.lab import STAGES, bundled_trace, run_lab
from overlapcheck.studies.results.sweep import Measurement, Point, Sweep
from overlapcheck.studies.sweep import plan_trials


def test_the_sweep_page_plots_each_point_and_keeps_values_as_text(open_page):
    markup = "<img src=x onerror=alert(1)>"
    first, failed, last = plan_trials([f"mode=a,b,{markup}"], ["{mode}"])
    slow, fast = (Measurement(ms, 0, 0.1, {Lane.COMPUTE: 9 / ms}, Verdict.HEALTHY) for ms in (20, 10))
    sweep = Sweep((Point(first, slow), Point(failed, failure=markup), Point(last, fast)))
    page = open_page(sweep_html_report(sweep, markup))
    assert page.locator("tr.best td").first.inner_text() == markup
    assert page.locator("img").count() == 0
    assert page.evaluate("document.querySelector('.chart .plot').data[0].y") == [20, None, 10]


def test_the_lab_page_draws_a_timeline_for_each_stage(open_page):
    page = open_page(lab_html_report(run_lab(bundled_trace, Settings("step"), "No GPU.", STAGES[1:3])))
    assert page.locator("figure.timeline .js-plotly-plot").count() == 2
    assert "Stage 2 makes the change" in page.locator("#stage-1").inner_text()
