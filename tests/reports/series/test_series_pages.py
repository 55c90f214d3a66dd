"""The pages of `sweep` and `lab`, in a real browser."""

from functools import cache

from browsing import at_phone_width, overlapping, spills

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


@cache
def lab():
    stages = [*STAGES[1:3], *(stage for stage in STAGES if stage.name.startswith("sync-"))]
    return run_lab(bundled_trace, Settings("step"), "No GPU.", stages)


def lab_page():
    return lab_html_report(lab())


def test_the_lab_page_draws_a_timeline_for_each_stage(shared_page):
    page = shared_page(lab_page)
    assert page.locator("figure.timeline .js-plotly-plot").count() == 4
    assert "Stage 2 makes the change" in page.locator("#stage-1").inner_text()
    assert spills(at_phone_width(page)) == []


def test_the_sync_domain_stages_show_the_gain_in_their_slow_steps(shared_page):
    page = shared_page(lab_page)
    assert "3.43 → 2.37 ms a step, 1.4× as fast. The gain lies in the slow steps: 7.22 → 4.67 ms" in page.inner_text(
        "#stage-4"
    )
    page.click("#stage-4 >> text=Open the slowest")
    assert "slowest" in page.inner_text("#stage-4 [data-action=step]")
    shared, remote = (outcome.diagnosis for outcome in lab().outcomes[2:])
    assert shared.window.mean_ms - shared.findings[0].saving_ms >= shared.floor.time_ms
    assert remote.verdict is Verdict.HEALTHY


def sweep_of(*vary, step_ms):
    """`step_ms` gives a trial's time from its numbers: None if it fails, and negative if it is unsafe."""
    points = []
    for trial in plan_trials(vary, [f"{{{axis.split('=')[0]}}}" for axis in vary]):
        ms = step_ms(*map(int, trial.values.values()))
        use = {Lane.UPLOAD: 0.3, Lane.COMPUTE: 0.6, Lane.DOWNLOAD: 0.2}
        found = ms and Measurement(abs(ms), 0, 0.1, use, Verdict.UNSAFE if ms < 0 else Verdict.HEALTHY)
        points.append(Point(trial, found, None if found else "The program failed."))
    return Sweep(tuple(points))


def drawn(page, chart, expression):
    return (
        page.locator(".chart .plot")
        .nth(chart)
        .evaluate(f"plot => Object.fromEntries(plot.data.map(trace => [trace.name, {expression}]))")
    )


def test_a_sweep_is_sorted_marked_and_in_the_timelines_colours(open_page):
    sweep = sweep_of("streams=8,1,16,2,4", step_ms={1: 20, 2: 14, 4: 10, 8: -9, 16: None}.get)
    page = open_page(sweep_html_report(sweep, "pipeline.py"))
    values = ["1", "2", "4", "8", "16"]
    assert page.locator(".chart").first.locator(".xtick text").all_text_contents() == values
    assert page.locator("#points td:first-child").all_inner_texts() == values
    assert drawn(page, 0, "trace.x").items() >= {"best": [2], "unsafe": [3], "failed": [4]}.items()
    assert page.eval_on_selector_all("#points tr", "rows => rows.map((row) => row.className)")[3:] == [
        "best",
        "unsafe",
        "failed",
    ]
    for lane in ("upload", "compute", "download"):
        colour = page.evaluate(f"getComputedStyle(document.body).getPropertyValue('--{lane}')")
        assert drawn(page, 1, "trace.marker.color")[lane] == colour


def test_the_labels_of_64_points_do_not_overlap_even_on_a_phone(open_page):
    sweep = sweep_of("streams=8,1,16,2,4,3,6,12", "chunks=128,1,2,4,8,16,32,64", step_ms=lambda a, b: 9 + 8 / a + 8 / b)
    page = open_page(sweep_html_report(sweep, "pipeline.py"))
    ticks = ".chart:first-child .xtick text"
    assert page.locator(ticks).count() > 5 and not overlapping(page, ticks)
    at_phone_width(page)
    assert page.locator(ticks).count() > 2 and not overlapping(page, ticks)
    assert spills(page) == []
