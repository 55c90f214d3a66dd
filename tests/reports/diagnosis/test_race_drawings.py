"""The two drawings of a race pass, in Chromium, on real recordings."""

import pytest
from browsing import spills
from folders import DATA, unpacked

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.reports.diagnosis.html import html_report
from overlapcheck.trace.octrace import read_octrace


@pytest.fixture
def case_page(open_page):
    def page_of(name):
        return open_page(html_report(diagnose(read_octrace(unpacked("races/cases") / f"{name}.octrace"))), width=390)

    return page_of


def texts(page, selector):
    return page.locator(f"{selector} text").all_text_contents()


def test_a_free_that_conflicts_is_drawn(case_page):
    page = case_page("cpp-case13")
    assert texts(page, "#ownership .conflict") == ["✕ read with_cpp.cu:84", "✕ free with_cpp.cu:86"]
    assert spills(page) == []


def test_every_repeat_of_a_conflict_is_marked(case_page):
    page = case_page("pycuda-role_streams_race")
    assert page.locator("#graph .conflict").count() == page.locator("#ownership .conflict").count() == 6
    assert page.locator("#graph .link.missing").count() == 4


def test_a_sample_says_how_much_it_is_and_keeps_its_line_numbers(open_page):
    page = open_page(html_report(diagnose(read_octrace(DATA / "races/torch_prefetch.octrace"))))
    assert "24 of 7,063 accesses shown" in page.inner_text("#safety")
    assert {text.split(":")[-1] for text in texts(page, "#ownership")} == {"29", "32"}


def test_an_arrow_joins_its_two_ends_and_passes_no_other_box(case_page):
    page = case_page("cpp-case16")
    touched = page.eval_on_selector_all(
        "#graph .link",
        """(links) => links.map((link) => {
      const points = Array.from({ length: 101 }, (_, at) => link.getPointAtLength((at * link.getTotalLength()) / 100));
      return [...link.parentNode.querySelectorAll(".box")].filter((box) => {
        const [{ e, f }, { width, height }] = [box.transform.baseVal[0].matrix, box.querySelector("rect").getBBox()];
        return points.some(({ x, y }) => x > e - 2 && x < e + width + 2 && y > f - 2 && y < f + height + 2);
      }).length;
    })""",
    )
    assert touched == [2, 2, 2, 2]
