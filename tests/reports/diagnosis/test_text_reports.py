"""The terminal, JSON and Markdown reports."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from reportcases import AWKWARD, BASELINE, FAST, SLOW, awkward, inconclusive, raced, recorded, sourced

from overlapcheck.analyzers.comparison import compare
from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnosis import Location, Severity, Verdict
from overlapcheck.analyzers.headline import Headline
from overlapcheck.analyzers.settings import Settings
from overlapcheck.reports.comparison.html import html_comparison
from overlapcheck.reports.comparison.json import json_comparison
from overlapcheck.reports.comparison.markdown import markdown_comparison
from overlapcheck.reports.comparison.terminal import terminal_comparison
from overlapcheck.reports.diagnosis import markdown
from overlapcheck.reports.diagnosis.html import html_report
from overlapcheck.reports.diagnosis.json import json_report
from overlapcheck.reports.diagnosis.markdown import markdown_report
from overlapcheck.reports.diagnosis.terminal import plain_text, terminal_report
from overlapcheck.reports.text import duration_ms, duration_pair, printable
from overlapcheck.studies.lab import RECORDINGS
from overlapcheck.trace.octrace import read_octrace

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = st.lists(st.sampled_from([*"`*_[]()<>|\\#-+=!~&@$:. \n\x1b", "a", "1", "&lt;", "```", "<b>"])).map("".join)


def terminal(diagnosis, verbose=False):
    return plain_text(terminal_report(diagnosis, verbose))


def visible_html(diagnosis):
    return re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", " ", html_report(diagnosis))


def token_types(text):
    return {child.type for token in PARSER.parse(text) for child in (token, *(token.children or ()))}


@pytest.mark.parametrize(
    ("time_ms", "text"),
    [(17.66, "17.7 ms"), (9.9, "9.90 ms"), (0.87, "870 µs"), (0.9999, "1.00 ms"), (99.99, "100 ms"), (2310, "2.31 s")],
)
def test_durations_have_three_figures(time_ms, text):
    assert duration_ms(time_ms) == text


def test_terminal_names_cause_line_saving_and_outlook():
    diagnosis = sourced()
    lines, window = terminal(diagnosis).splitlines(), diagnosis.window
    assert (
        lines[0] == f'NVIDIA H200 · range "step" × 5 · {duration_ms(window.measured_ms)} each · 0% of copy time hidden'
    )
    strips = [line for line in lines if "█" in line]
    assert [strip.split()[0] for strip in strips] == ["upload", "compute", "download"]
    assert all(len(re.findall("[█▒░]+", strip)) == 4 for strip in strips)
    assert any(re.match(r"early-sync  pipeline.py:41  stream.synchronize\(\) +saves 7\.\d+ ms", line) for line in lines)
    times = duration_pair(window.unrecorded_ms, " → ", window.predicted_unrecorded_ms)
    assert lines[-1].startswith(f"With this fix: {times}")
    assert len(lines) < 36


def test_healthy_terminal_is_short_and_offers_no_fix():
    text = terminal(recorded(FAST))
    assert "Healthy" in text
    assert "Fix" not in text
    assert "Not recorded:  source lines" in text
    assert len(text.splitlines()) < 20


def test_several_fixes_get_a_plan():
    assert "Fix plan:\n  1. " in terminal(recorded(BASELINE))


def test_notes_are_brief_until_asked_for():
    diagnosis = sourced()
    notes = tuple(replace(diagnosis.findings[0], severity=Severity.NOTE, fix=f"Remedy {n}.") for n in range(9))
    noted = replace(diagnosis, findings=(diagnosis.findings[0], *notes))
    assert "Remedy" not in terminal(noted)
    assert "4 more" in terminal(noted)
    assert terminal(noted, verbose=True).count("Remedy") == 9


def test_a_note_with_nothing_worse_beside_it_is_spelled_out():
    diagnosis = diagnose(read_octrace(RECORDINGS / "l2-overfull.octrace"))
    for report in (terminal, markdown_report, visible_html):
        assert "Use a hit ratio of" in report(diagnosis)
        assert "Nothing to fix" not in report(diagnosis)


def test_work_from_outside_the_window_is_not_shaded_as_the_windows_own():
    diagnosis = diagnose(read_octrace(RECORDINGS / "priority-equal.octrace"), Settings(range="step"))
    strip = next(row for row in terminal(diagnosis).splitlines() if row.startswith("  compute"))
    assert strip.count("·") > 5 * strip.count("█")


def test_a_faster_program_with_a_new_race_is_called_unsafe():
    race = raced()
    racy = replace(recorded(FAST), verdict=race.verdict, headline=race.headline, findings=race.findings)
    comparison = compare(recorded(SLOW), racy)
    assert comparison.change < 0
    assert "## overlapcheck: unsafe" in markdown_comparison(comparison, ("a", "b"))
    assert 'class="badge unsafe"' in html_comparison(comparison, ("a", "b"))
    assert "Faster" not in plain_text(terminal_comparison(comparison))


def test_json_has_the_promised_keys():
    data = json.loads(json_report(sourced()))
    assert (data["schema"], data["verdict"], data["bottleneck"]) == (1, "fixable", "compute")
    assert data["window"].keys() >= {"range", "instances", "measured_ms", "replayed_ms", "predicted_ms"}
    assert (data["window"]["range"], data["window"]["instances"]) == ("step", 5)
    [device] = data["devices"]
    assert (device["name"], device["kernels"], device["copies"], device["overlap_ns"]) == ("NVIDIA H200", 20, 40, 0)
    assert device["kernel_busy_ns"] > 0 < device["copy_busy_ns"]
    finding = data["findings"][0]
    assert finding.keys() >= {"rule", "severity", "confidence", "saving_ms", "count", "location", "message", "fix"}
    assert (finding["location"]["file"], finding["location"]["line"]) == ("pipeline.py", 41)
    predictions = ("predicted_ms", "predicted_mean_ms", "predicted_unrecorded_ms")
    assert data["plan"] == [{"findings": [0], **{key: data["window"][key] for key in predictions}}]


def test_markdown_has_the_times_the_plan_and_the_fix():
    diagnosis = sourced()
    page = PARSER.render(markdown_report(diagnosis))
    assert f"<td>{duration_ms(diagnosis.window.predicted_unrecorded_ms)}</td>" in page
    assert "<li><code>early-sync</code> at <code>pipeline.py:41</code>" in page
    assert "<strong>Fix:</strong>" in page


@pytest.mark.parametrize("report", [terminal, json_report, markdown_report, visible_html])
def test_every_report_copes_with_no_times(report):
    text = report(inconclusive())
    assert "no GPU activity" in text
    assert "None" not in text


@pytest.mark.parametrize("report", [terminal, json_report, markdown_report, visible_html])
def test_every_report_shows_the_participants(report):
    text = report(raced())
    for fact in ("an upload writes 4 MiB", "scale reads it", "4 MiB of device memory", "data = alloc()", "14"):
        assert fact in text


@pytest.mark.parametrize("report", [lambda d: terminal(d, verbose=True), markdown_report, visible_html])
def test_a_race_pass_is_never_timed(report):
    assert not re.search(r"\d (µs|ms|s)\b|\d%|█|77\d", report(raced()))


@pytest.mark.parametrize("side", [inconclusive, raced])
def test_comparisons_cope_with_no_times(side):
    for comparison in (compare(recorded(SLOW), side()), compare(side(), recorded(SLOW))):
        assert json.loads(json_comparison(comparison))["comparable"] is False
        assert "cannot be compared" in plain_text(terminal_comparison(comparison))
        assert "cannot be compared" in markdown_comparison(comparison, ("a", "b"))
        assert "cannot be compared" in html_comparison(comparison, ("a", "b"))


def test_terminal_and_json_pass_on_no_control_character():
    comparison = compare(awkward(), awkward())
    for text in (terminal(awkward(), True), plain_text(terminal_comparison(comparison)), json_report(awkward())):
        assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", text)
        assert "[red]red[/red]" in text
    assert json.loads(json_report(awkward()))["trace"]["program"] == AWKWARD


def test_markdown_gains_no_markup_from_a_trace():
    comparison = compare(awkward(), awkward())
    for text in (markdown_report(awkward()), markdown_comparison(comparison, (AWKWARD, AWKWARD))):
        assert not token_types(text) & {"html_inline", "html_block", "link_open", "image"}
        page = PARSER.render(text)
        assert "<h1>" not in page
        assert not re.search(r"@someone|#12|<strong>bold", re.sub(r"(?s)<code>.*?</code>", "", page))


@given(MARKUP)
@example("`a``b`")
@example("1. x")
@example("1)")
@example("\\`a`")
@example("a\\|b")
def test_markdown_pieces_stay_text(text):
    plain = {"paragraph_open", "paragraph_close", "inline", "text", "code_inline"}
    assert token_types(markdown.prose(text)) <= plain
    assert token_types("in " + markdown.code(text)) <= plain
    assert [token.type for token in PARSER.parse(markdown.fenced(text))] == ["fence"]
    cells = PARSER.render(markdown.table(["a", "b"], [[markdown.code(text), "end"]]))
    assert cells.split("<td>")[2].startswith("end</td>")
    if "`" not in text and text.strip():
        shown = "".join(child.content for child in PARSER.parse(markdown.prose(text))[1].children)
        assert shown.replace("\u2060", "") == printable(text.strip())


@pytest.mark.parametrize(
    ("verdict", "opening"), [(Verdict.UNSAFE, "Probably unsafe:"), (Verdict.FIXABLE, "Fixable on the host.")]
)
def test_a_qualified_verdict_is_said_once(verdict, opening):
    diagnosis = replace(
        recorded(FAST), verdict=verdict, headline=Headline(opening[:-1], f"{opening[-1]} ", "Look here.")
    )
    assert f"\n{opening} Look here.\n" in plain_text(terminal_report(diagnosis))
    assert markdown_report(diagnosis).startswith(f"## overlapcheck: {opening[:-1].lower()}\n\n**Look here.**")
    assert f">{opening[:-1]}</span> Look here.</h1>" in html_report(diagnosis)


def test_a_line_without_its_text_is_followed_by_the_operator():
    place = Location("train.py", 26, operator="aten::item")
    diagnosis = replace(recorded(SLOW), findings=(replace(recorded(SLOW).findings[0], location=place),))
    for report in (plain_text(terminal_report(diagnosis)), markdown_report(diagnosis), html_report(diagnosis)):
        assert "train.py:26 (aten::item)" in report
