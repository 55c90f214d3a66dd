"""What the host ran while the GPU waited, on the page."""

import pytest
from browsing import at_phone_width, click_first, labels, selection, spills
from hostbuilder import FETCH, NEXT, SampledProgram, library, own
from reportcases import SLOW, recorded

from overlapcheck.reports.diagnosis.flame import flame_data
from overlapcheck.reports.diagnosis.html import html_report

MARKUP = "<img src=x onerror=alert(1)>"
LOADING = own(28, code="for batch in loader:") + NEXT + library("torch/utils/data/dataloader.py", "_next_data") + FETCH


def loading_page():
    program = SampledProgram()
    for _ in program.steps(6):
        for _ in range(3):
            program.runs(5, LOADING + own(12, "__getitem__", f"image = decode({MARKUP})"))
        program.runs(5, LOADING + own(11, "read_file", "data = file.read()"), "io")
        program.trains(5)
        program.runs(4, own(50, "log"))  # beside the kernel, so the GPU does not wait for it
    return html_report(program.diagnose())


def frames(page):
    """Each frame's share of the graph's width."""
    boxes = page.eval_on_selector_all(
        ".frames button", "all => all.map((frame) => [frame.textContent, frame.style.width])"
    )
    return {label: float(width.rstrip("%")) for label, width in boxes}


def test_the_flame_graph_weighs_only_the_wait_and_widens_a_frame(shared_page):
    page = shared_page(loading_page)
    shares = frames(page)
    assert (shares["__getitem__ · program.py:12"], shares["in I/O"]) == pytest.approx((75, 25), abs=1)
    assert "log · program.py:50" not in shares and "_next_data · torch" not in shares
    page.check("[name=libraries]")
    assert "_next_data · torch" in frames(page)
    page.click(".frames button:has-text('__getitem__')")
    assert frames(page)["__getitem__ · program.py:12"] == 100 and "in I/O" not in frames(page)
    assert "15.0 ms a step" in page.inner_text(".flame output") and MARKUP in page.inner_text(".flame output")
    assert spills(at_phone_width(page)) == []


def test_the_timeline_and_the_finding_name_the_hosts_function(shared_page):
    page = shared_page(loading_page)
    assert "host function" in labels(page)
    click_first(page, "frame_own")
    assert page.inner_text(".selection h3") == "__getitem__"
    assert "15.0 ms" in selection(page) and "program.py:12" in selection(page)
    assert page.inner_text(".host-frames li >> nth=0").split()[:2] == ["75%", "program.py:12"]
    assert page.locator("img").count() == 0


def test_a_trace_without_samples_has_no_flame_graph():
    assert flame_data(recorded(SLOW)) is None
