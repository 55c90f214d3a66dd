"""The kernels and lines that grew or shrank between two runs, and the page's title."""

import json

import pytest
from browsing import at_phone_width, spills
from tracebuilder import Program
from typer.testing import CliRunner

from overlapcheck.analyzers.comparison import compare
from overlapcheck.cli.main import app
from overlapcheck.reports.comparison.json import json_comparison
from overlapcheck.reports.comparison.kernels import gpu_changes
from overlapcheck.reports.comparison.markdown import markdown_comparison
from overlapcheck.reports.comparison.terminal import terminal_comparison
from overlapcheck.reports.diagnosis.terminal import plain_text
from overlapcheck.trace.octrace import write_octrace


def run(attention_ms=2.0, gemm_ms=4.0, first_line=10, steps=6, extra=False):
    program = Program()
    for _ in program.steps(steps):
        program.kernel(gemm_ms, name="gemm", line=first_line, code="y = x @ w")
        program.kernel(attention_ms, name="attention", line=first_line + 1, code="z = attend(y)")
        if extra:
            program.kernel(0.5, name="clip", line=first_line + 2, code="z.clip_()")
    return program


def compared(**after):
    return compare(run().diagnose(), run(**after).diagnose())


def test_kernels_and_lines_are_compared_for_one_step_although_the_lines_moved():
    changes = gpu_changes(compared(attention_ms=1, first_line=11, steps=9, extra=True))
    assert [(change.name, change.growth_ms) for change in changes.kernels] == [
        ("attention", pytest.approx(-1)),
        ("clip", pytest.approx(0.5)),
    ]
    assert [change.cells() for change in changes.lines] == [
        ("program.py:12", "−1.00 ms", "2.00 ms", "1.00 ms", "1"),
        ("program.py:13", "+500 µs", "new", "500 µs", "0 → 1"),
    ]


def test_the_noise_of_a_kernel_is_no_change():
    assert gpu_changes(compared(gemm_ms=4.15)).tables(5) == []


def test_every_text_report_shows_the_change():
    comparison = compared(attention_ms=3)
    assert "attention +1.00 ms 2.00 ms 3.00 ms 1" in " ".join(plain_text(terminal_comparison(comparison)).split())
    assert "| `program.py:11` | +1.00 ms |" in markdown_comparison(comparison, ("a", "b"))
    assert json.loads(json_comparison(comparison))["gpu_changes"]["kernels"][0]["after_ms"] == 3


def test_the_page_tells_two_traces_of_one_name_apart(open_page, tmp_path):
    paths = [tmp_path / folder / "x.octrace" for folder in ("main", "branch")]
    for path, program in zip(paths, (run(), run(attention_ms=1)), strict=True):
        path.parent.mkdir()
        write_octrace(program.trace(), path)
    CliRunner().invoke(app, ["diff", *map(str, paths), "--html", str(tmp_path / "diff.html")], catch_exceptions=False)
    page = open_page((tmp_path / "diff.html").read_text())
    assert page.title().startswith("main/x.octrace → branch/x.octrace")
    assert "attention\t−1.00 ms" in page.inner_text("#gpu-changes")
    assert spills(at_phone_width(page)) == []
