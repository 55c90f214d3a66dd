"""Works the timeline in Chromium as a user does: with a mouse, keys and fingers, on real recordings."""

import re
from importlib.resources import files

import pytest
from browsing import (
    at_phone_width,
    bars,
    click_first,
    first_bar,
    labels,
    layer,
    overlapping,
    pixel,
    row_y,
    selection,
    settled,
    span,
    spills,
    until,
    width,
)
from reportcases import diagnosed, fft_page
from tracebuilder import MS, Program

from overlapcheck.reports.diagnosis.html import html_report
from overlapcheck.reports.timeline import dataset


def demo():
    return html_report(diagnosed(files("overlapcheck") / "demo/before.octrace"))


def threads():
    return html_report(diagnosed("trial/cpp-threads-blocking.octrace"))


def two_processes():
    return html_report(diagnosed("importers/two_processes.sqlite.xz"))


def stepper(page):
    return page.inner_text("[data-action=step]")


def test_enter_takes_the_step_and_the_prediction_along_to_each_match(shared_page):
    page = shared_page(demo)
    page.fill("[type=search]", "smooth")
    for _ in range(13):
        page.press("[type=search]", "Enter")
    assert page.inner_text(".search output").startswith("13 of 20 runs")
    assert stepper(page).startswith("Step 5 of 5")
    start, end = span(page)
    recorded_run, predicted_run = bars(page, "selected")
    assert start < predicted_run[0] < end and predicted_run[2] > row_y(page, "Predicted") > recorded_run[2]


def test_the_slowest_step_opens_from_the_chart_of_steps(shared_page):
    page = shared_page(demo)
    times_ms = diagnosed(files("overlapcheck") / "demo/before.octrace").window.elapsed_ms
    assert page.locator(".steps span").count() == len(times_ms)
    page.click("text=Open the slowest")
    assert stepper(page).startswith(f"Step {times_ms.index(max(times_ms)) + 1} of 5")
    assert width(page) == pytest.approx(1.03 * max(times_ms), rel=0.01)
    assert settled(page, "[data-action=slowest]").is_disabled()


def test_the_keys_work_after_a_drag_a_link_and_the_last_step(shared_page):
    page = shared_page(demo)

    def zooms():
        before = width(page)
        page.keyboard.press("w")
        zoomed = width(page) < before
        page.keyboard.press("0")
        return zoomed

    page.mouse.move(*pixel(page, 2, 60))
    page.mouse.down()
    page.mouse.move(*pixel(page, 4, 60), steps=2)
    page.mouse.up()
    assert zooms()
    click_first(page, "upload")
    page.click(".selection .link >> nth=0")
    assert zooms()
    while settled(page, "[data-action=next]").is_enabled():
        page.click("[data-action=next]")
    assert zooms()


def test_a_control_that_would_do_nothing_is_disabled_with_the_reason(shared_page):
    page = shared_page(demo)
    assert settled(page, "[name=idle]").is_enabled() and page.is_disabled("[name=edges]")
    assert page.inner_text("label:has([name=edges])").endswith("(none)")
    page.click("[data-action=streams]")
    page.click("[data-action=all]")
    assert settled(page, "[name=idle]").is_disabled() and page.is_disabled("[data-action=all]")
    assert "shown by engine only" in page.inner_text("label:has([name=idle])")
    assert "everything is in view" in page.get_attribute("[data-action=all]", "title")


def test_the_caption_of_an_outline_goes_when_the_outline_does(shared_page):
    page = shared_page(demo)
    page.click("[data-show='0']")
    assert layer(page, "evidence") and page.is_visible(".outlined")
    page.keyboard.press("0")
    click_first(page, "compute")
    assert layer(page, "evidence") and page.is_visible(".outlined")
    page.click("[data-action=next]")
    assert not layer(page, "evidence") and page.is_hidden(".outlined")


def test_a_phone_shows_the_whole_step_and_every_table(shared_page):
    page = at_phone_width(shared_page(demo))
    assert spills(page) == []
    start, end = span(page)
    assert start < 0 < max(x for x, _ in layer(page, "step")) < end
    assert page.locator(".nsewdrag").bounding_box()["width"] > 300
    assert page.locator(".xtick").count() >= 2 and not overlapping(page, ".xtick text")


def test_on_a_phone_a_short_steps_time_stands_clear_of_its_title(open_page):
    page = open_page(html_report(diagnosed("host/case21_collate-trainer.octrace")), width=390)
    span(page)
    title = page.locator(".labels").get_by_text("Predicted", exact=True)
    title_end = title.evaluate("""(label) => {
      const range = document.createRange();
      range.selectNodeContents(label);
      return range.getBoundingClientRect().right;
    }""")
    times = page.locator(".timeline .textpoint text", has_text=re.compile(r"^[\d.]+ ms$")).all()
    assert len(times) == 2 and all(time.bounding_box()["x"] > title_end for time in times)


def test_a_tap_shows_details_and_swipes_scroll_pan_and_pinch(shared_page):
    page = at_phone_width(shared_page(demo))
    session = page.context.new_cdp_session(page)

    def swipe(*fingers):
        """Each finger goes from (x, y) by (dx, dy), and rests there so that nothing is flung."""
        for share in (0, 0.3, 0.6, 1, 1):
            points = [{"x": x + share * dx, "y": y + share * dy, "id": n} for n, (x, y, dx, dy) in enumerate(fingers)]
            session.send(
                "Input.dispatchTouchEvent", {"type": "touchMove" if share else "touchStart", "touchPoints": points}
            )
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    page.touchscreen.tap(*first_bar(page, "upload"))
    page.wait_for_selector(".selection h3:text('upload')")
    page.tap(".selection .close")
    step = span(page)
    _, y = pixel(page, 0, 80)
    swipe((150, y, -50, 0), (250, y, 50, 0))
    pinched = span(page)
    assert step[0] < pinched[0] < pinched[1] < step[1]
    swipe((250, y, -100, 0))
    assert span(page)[0] > pinched[0]
    top = page.evaluate("scrollY")
    swipe((200, y, 0, 120))
    until(page, f"scrollY < {top - 50}")


def test_every_operation_keeps_its_call_however_many_threads_there_are(shared_page):
    data = dataset(diagnosed("trial/cpp-threads-blocking.octrace"), predicted=False).data
    assert len(data["threads"]) > 8 >= len(data["threadRows"]) and None not in data["ops"]["call"]
    page = shared_page(threads)
    page.click(".steps [data-step='3']")
    assert stepper(page).startswith("Step 4") and "ranges" in labels(page)
    click_first(page, "upload")
    assert "cuMemcpyHtoD on thread" in selection(page).replace("threaded · ", "") and "threaded.cu:33" in selection(
        page
    )


def test_streams_stand_under_their_process(shared_page):
    page = shared_page(two_processes)
    page.click("[data-action=streams]")
    pids = diagnosed("importers/two_processes.sqlite.xz").trace.ops["pid"].unique()
    assert {label.split(" · ")[-1] for label in labels(page) if label.startswith("GPU")} == {
        f"pid {pid}" for pid in pids
    }
    assert page.eval_on_selector_all(".labels span", "all => all.every((span) => span.scrollWidth <= span.clientWidth)")


def test_details_open_in_view_under_sixteen_streams(open_page):
    page = open_page(html_report(diagnosed("field/case05_sixteen_streams.octrace")), height=500)
    page.click("[data-action=streams]")
    page.eval_on_selector(".timeline", "figure => figure.scrollIntoView()")
    left, right, y = next(bar for bar in bars(page, "compute") if bar[0] >= 0)
    frame, (start, end) = page.locator(".nsewdrag").bounding_box(), span(page)
    assert frame["y"] + frame["height"] > 500
    page.mouse.click(frame["x"] + ((left + right) / 2 - start) / (end - start) * frame["width"], frame["y"] + y)
    details = page.locator(".selection").bounding_box()
    assert page.locator(".nsewdrag").bounding_box()["y"] + y < details["y"] < details["y"] + details["height"] <= 500


def test_a_prediction_shows_pinned_copies_on_streams_of_their_own(open_page):
    page = open_page(html_report(diagnosed("nsys/pycuda_baseline.octrace")))
    page.click("[data-action=streams]")
    predicted = labels(page)[labels(page).index("Predicted") :]
    assert {"new upload stream", "new download stream"} < set(predicted)
    click_first(page, "download", "Predicted")
    assert "pinned host memory" in selection(page) and "a new stream" in selection(page)
    for box in page.locator("[name=fix]").all():
        box.uncheck()
    assert "pageable host memory" in selection(page) and not any("new" in label for label in labels(page))


def test_an_idle_engine_gives_the_cause_at_that_moment(shared_page):
    page = shared_page(fft_page)
    page.mouse.click(*pixel(page, 5.3, row_y(page, "compute")))
    assert "host held by a copy: cuMemcpyDtoHAsync" in selection(page) and layer(page, "selected")
    page.mouse.click(*pixel(page, 1.5, row_y(page, "compute")))
    assert page.inner_text(".selection h3") == "Idle: host busy outside CUDA"


def test_migrations_close_up_inside_the_kernel_once_prefetched(open_page):
    program = Program()
    for _ in program.steps():
        program.host(0.1)
        kernel = program.kernel(10)
        for start in range(kernel["start_ns"], kernel["start_ns"] + 9 * MS, MS):
            fault = {
                "kind": "migration",
                "start_ns": start,
                "end_ns": start + MS // 2,
                "bytes": 4 << 20,
                "correlation": None,
            }
            program.tables["ops"].append(kernel | fault)
    page = open_page(html_report(program.diagnose()))

    def last_end(name):
        ends = sorted(x for x, _ in layer(page, "step"))
        return max(right for left, right, _ in bars(page, name, "Predicted") if left < min(x for x in ends if x > 0))

    assert 1 < last_end("migration") < last_end("compute") < 6
    assert len([bar for bar in bars(page, "migration", "Predicted") if 0 < bar[0] < last_end("compute")]) >= 9
    page.uncheck("[name=fix]")
    assert 8 < last_end("migration") < last_end("compute")


def test_a_blocking_download_is_outlined_with_its_call(shared_page):
    page = shared_page(fft_page)
    page.click("summary:has-text('cupy_fft.py:32') [data-show]")
    outlines = bars(page, "evidence")
    assert {y for _, _, y in outlines} == {row_y(page, "host calls"), row_y(page, "download")}
    left, right, y = max(
        (bar for bar in outlines if bar[2] == row_y(page, "host calls")), key=lambda bar: bar[1] - bar[0]
    )
    page.mouse.click(*pixel(page, (left + right) / 2, y))
    assert page.inner_text(".selection h3") == "cuMemcpyDtoHAsync" and "cupy_fft.py:32" in selection(page)
