"""The HTML reports in a real Chromium. `open_page` also fails a test on console errors and requests."""

import re
from dataclasses import replace

import polars as pl
import pytest
from browsing import bars, click_first, labels, layer, pixel, plot, selection, span, width
from reportcases import BASELINE, EDGES, FAST, SLOW, awkward, inconclusive, raced, recorded, sourced

from overlapcheck.analyzers.comparison import compare
from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.api import Result
from overlapcheck.reports.comparison.html import html_comparison
from overlapcheck.reports.diagnosis.html import html_report
from overlapcheck.reports.text import duration_ms


def test_first_screen_and_the_operation_under_a_click(open_page):
    diagnosis = sourced()
    page = open_page(html_report(diagnosis))

    for part in ("h1", "#times", "#plan"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] < 768
    assert "Fixable" in page.inner_text("h1")
    for time_ms in (diagnosis.window.unrecorded_ms, diagnosis.window.predicted_unrecorded_ms):
        assert duration_ms(time_ms) in page.inner_text("#times")
    assert "pipeline.py:41" in page.inner_text("#plan")
    assert page.inner_text("#finding-0 .here") == "41stream.synchronize()"

    engines = ["upload", "compute", "download"]
    assert labels(page) == ["Recorded", "ranges", "host calls", *engines, "Predicted", *engines]
    assert "typical" in page.inner_text("[data-action=step]")
    assert width(page) == pytest.approx(diagnosis.window.measured_ms, rel=0.05)
    assert layer(page, "host_wait")

    click_first(page, "upload")
    for fact in ("GB/s", "MiB", "cuMemcpyHtoDAsync", "pipeline.py:41", "stream.synchronize()", "Why it waited"):
        assert fact in selection(page)
    page.click(".selection button:has-text('cuMemcpyHtoDAsync')")
    assert page.inner_text(".selection h3") == "cuMemcpyHtoDAsync"


def test_findings_zoom_and_ticks_change_the_prediction(open_page):
    diagnosis = recorded(BASELINE)
    fixes = [found.fix_id for found in diagnosis.findings if found.fix_id is not None]
    page = open_page(html_report(diagnosis))

    page.click("[data-action=all]")
    everything = width(page)
    page.click("#finding-0 summary")
    evidence = diagnosis.findings[0].evidence
    assert width(page) == pytest.approx(1.16 * (evidence.end_ns - evidence.start_ns) / 1e6, rel=0.01)
    assert width(page) < everything / 2
    assert layer(page, "evidence")

    page.click("[data-action=step]")
    assert duration_ms(diagnosis.window.predicted_unrecorded_ms) in page.inner_text(".fixes output")
    all_fixed = layer(page, "compute")
    assert page.locator("[name=fix]").count() == len(fixes) > 1
    for number, box in enumerate(page.locator("[name=fix]").all(), 1):
        box.uncheck()
        predicted_ms = diagnosis.timeline.replay(fixes[number:]).unrecorded_ms
        assert duration_ms(predicted_ms) in page.inner_text(".fixes output")
    assert layer(page, "compute") != all_fixed


def test_lanes_overlays_search_and_dragging(open_page):
    diagnosis = recorded(EDGES)
    page = open_page(html_report(diagnosis))
    assert "Predicted" not in labels(page)

    page.click("[data-action=streams]")
    streams = diagnosis.trace.ops[diagnosis.timeline.ops["op"]]["stream"].unique()
    assert {label for label in labels(page) if "stream" in label} == {f"stream {stream}" for stream in streams}

    assert not layer(page, "edges")
    page.check("[name=edges]")
    assert layer(page, "edges")
    page.check("[name=critical]")
    assert "critical path" in labels(page)

    kernel = diagnosis.trace.ops.filter(kind="kernel")["name"][-1]
    page.fill("[type=search]", kernel[:4].upper())
    assert page.inner_text(".search output").startswith(f"{diagnosis.devices[0].kernels} runs ·")
    page.press("[type=search]", "Enter")
    assert page.inner_text(".selection h3") == kernel
    page.fill("[type=search]", "no such kernel")
    assert page.inner_text(".search output") == "no match"

    page.click("[data-action=step]")
    step = span(page)
    page.mouse.move(*pixel(page, 2, 60))
    page.mouse.down()
    page.mouse.move(*pixel(page, 4, 60), steps=3)
    page.mouse.up()
    assert span(page) == pytest.approx([2, 4], abs=0.05)
    page.mouse.dblclick(*pixel(page, 3, 60))
    assert span(page) == step


def test_keyboard_dark_theme_and_a_narrow_window(open_page):
    page = open_page(html_report(recorded(SLOW)), width=1024, color_scheme="dark")
    assert page.eval_on_selector("html", "root => root.scrollWidth <= root.clientWidth")
    dark = plot(page, "plot.layout.font.color")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.get_attribute("html", "data-theme") == "light"
    assert plot(page, "plot.layout.font.color") != dark

    page.press("[data-show]", "Enter")
    page.keyboard.press("0")
    step = span(page)
    page.keyboard.press("w")
    zoomed = span(page)
    assert step[0] < zoomed[0] < zoomed[1] < step[1]
    page.keyboard.press("d")
    assert span(page)[0] > zoomed[0]
    page.keyboard.press("ArrowRight")
    assert page.inner_text(".selection h3") == "upload"
    page.keyboard.press("ArrowDown")
    assert "compute" in selection(page)
    page.keyboard.press("Escape")
    assert selection(page) == ""


def test_a_long_trace_is_summed_and_a_search_reaches_the_summed_part(open_page):
    trace = recorded(SLOW).trace
    late = (pl.col("kind") == "kernel") & pl.col("start_ns").is_between(*recorded(SLOW).window.spans_ns[3])
    ops = trace.ops.with_columns(
        name=pl.when(late).then(pl.lit("knob_35", pl.Categorical)).otherwise("name"),
        end_ns=pl.when(late).then(pl.col("start_ns") + 5000).otherwise("end_ns"),  # long ones are always drawn
    )
    diagnosis = diagnose(replace(trace, ops=ops))
    page = open_page(html_report(diagnosis, budget=60))
    assert "are drawn one by one" in page.inner_text("figcaption")
    page.click("[data-action=all]")
    calls = [x for x, _ in layer(page, "host_submit")]
    assert max(calls) - min(calls) > 4 * diagnosis.window.measured_ms

    page.fill("[type=search]", "knob_35")
    assert re.fullmatch(r"4 runs · .*s, in the summed part", page.inner_text(".search output"))
    assert len(bars(page, "accent")) == 4
    page.press("[type=search]", "Enter")
    assert page.inner_text("[data-action=step]").startswith("Step 4 of 5") and "1 run" in selection(page)


def test_comparison_shares_one_scale(open_page):
    before, after = recorded(SLOW), recorded(FAST)
    page = open_page(html_comparison(compare(before, after), ("a", "b")))
    assert "Faster" in page.inner_text("h1")
    assert "early-sync" in page.inner_text("#fixed")
    assert [label for label in labels(page) if label.istitle()] == ["Before", "After"]
    ends = sorted({x for x, _ in layer(page, "step")})
    assert ends == pytest.approx([0, after.window.measured_ms, before.window.measured_ms], rel=0.02)
    page.fill("[type=search]", "upload")
    assert page.inner_text(".search output").count("20 runs · ") == 2


def test_races_show_both_views_and_no_times(open_page):
    page = open_page(html_report(raced()))
    assert page.locator("#graph .box").count() == 5
    assert page.locator("#graph .link.missing").count() == 1
    assert page.locator("#ownership .conflict").count() == 2
    for fact in ("First access", "stream 14", "race.py:20", "Allocation", "data = alloc()"):
        assert fact in page.inner_text("#finding-0")
    assert page.locator(".timeline, #times, #accounts").count() == 0

    page.click("#finding-0 summary")
    page.locator("#ownership .conflict").first.click()
    assert page.get_attribute("#finding-0", "open") is not None


def test_inconclusive_report_says_why(open_page):
    assert "no GPU activity" in open_page(html_report(inconclusive())).inner_text("h1")


def test_markup_in_a_trace_stays_text(open_page):
    page = open_page(html_report(awkward()))
    click_first(page, "compute")
    assert page.inner_text(".selection h3").startswith("</script></title></pre><img src=x")
    assert "<a href='#x'>link</a>" in page.text_content(".plot")
    assert page.title().startswith("</script></title>")
    assert page.locator("img, .plot a, a[href='#x'], body#run").count() == 0


def test_several_gpus_each_get_their_lanes(open_page):
    trace = recorded(FAST).trace
    ops = trace.ops.with_columns(device=(pl.col("stream") % 2).cast(pl.Int32))
    devices = pl.concat([trace.devices.head(1).with_columns(device=pl.lit(number, pl.Int32)) for number in (0, 1)])
    page = open_page(html_report(diagnose(replace(trace, ops=ops, devices=devices))))
    assert labels(page)[3::4][:2] == ["GPU 0 · NVIDIA H200", "GPU 1 · NVIDIA H200"]


def test_the_notebook_frame_draws_its_timeline(open_page):
    page = open_page(Result(**vars(recorded(SLOW)))._repr_html_(), ready=False)
    report = page.frame_locator("iframe")
    report.locator("body[data-ready]").wait_for()
    assert "upload" in report.locator(".plot").text_content()
