import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from importer_samples import PARQUET
from reportcases import FAST, SLOW, inconclusive, recorded, with_source

import overlapcheck
from overlapcheck.analyzers.rules import all_rules
from overlapcheck.cli.streams import panics_unprinted
from overlapcheck.trace.octrace import write_octrace

PROGRAM = [sys.executable, "-m", "overlapcheck"]


def test_version(command):
    assert command("--version").out == f"overlapcheck {overlapcheck.__version__}\n"


def test_help_loads_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, text=True)
    assert "analyze" in done.stdout
    assert not [name for name in ("polars", "numpy", "plotly", "jinja2") if name in done.stderr]


def test_analyze_prints_plain_text_and_writes_nothing_unasked(command):
    done = command("analyze", SLOW)
    assert done.status == 0
    assert "early-sync" in done.out
    assert "\x1b" not in done.out
    assert os.listdir() == []


def test_colour_obeys_no_color(command, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" in command("analyze", SLOW).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in command("analyze", SLOW).out


def test_json_has_standard_output_to_itself(command):
    done = command("analyze", SLOW, "--json", "-", "--html", "r.html", "--markdown", "r.md")
    assert json.loads(done.out)["verdict"] == "fixable"
    assert "Report: r.html" in done.err
    assert "early-sync" in Path("r.html").read_text()
    assert "early-sync" in Path("r.md").read_text()


def test_an_ascii_pipe_whose_reader_leaves_changes_nothing(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    arguments = [*PROGRAM, "analyze", SLOW, "--json", tmp_path / "r.json"]
    done = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "fixable"


@pytest.mark.parametrize(
    ("trace", "options", "status"),
    [
        (SLOW, ["--fail-on", "warning"], 1),
        (SLOW, ["--fail-on", "error"], 0),
        (FAST, ["--fail-on", "warning"], 0),
        (SLOW, ["--fail-on", "warning", "--ignore", "early-sync"], 0),
    ],
)
def test_gates(command, trace, options, status):
    assert command("analyze", trace, *options).status == status


def test_an_inconclusive_trace_fails_any_gate_and_only_a_gate(command):
    write_octrace(inconclusive().trace, Path("empty.octrace"))
    assert command("analyze", "empty.octrace", "--html", "r.html").status == 0
    assert command("analyze", "empty.octrace", "--fail-on", "error").status == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["analyze", "absent.sqlite"], "absent.sqlite"),
        (["analyze", SLOW, "--range", "stop"], '"step"'),
        (["analyze", SLOW, "--range", "step", "--whole"], "Choose one"),
        (["analyze", SLOW, "--ignore", "early-synk"], 'Did you mean "early-sync"?'),
        (["analyze", SLOW, "--json", "-", "--markdown", "-"], "Only one report"),
        (["analyze", SLOW, "--json", "a", "--html", "a"], "another output"),
        (["analyze", SLOW, "--html", "absent/r.html"], "folder does not exist"),
        (["analyze", SLOW, "--html", "."], "it is a folder"),
        (["analyze", SLOW, "--fail-on", "fatal"], "fatal"),
        (["diff", SLOW, FAST, "--max-slowdown", "0.05"], "like 5%"),
        (["diff", SLOW, FAST, "--max-slowdown", "nan%"], "like 5%"),
        (["export", SLOW], "--perfetto"),
        (["explain", "\x1b[2J"], "\\x1b[2J"),
    ],
)
def test_bad_input_gets_a_sentence_and_status_two(command, arguments, message):
    done = command(*arguments)
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert "Traceback" not in done.err


def test_no_output_replaces_the_input(command):
    shutil.copy(SLOW, "trace.xz")
    os.symlink("trace.xz", "link")
    assert command("analyze", "trace.xz", "--json", "link").status == 2
    assert command("export", "trace.xz", "--perfetto", "trace.xz").status == 2
    assert Path("trace.xz").read_bytes() == SLOW.read_bytes()


def test_a_fault_is_owned_up_to(command, monkeypatch):
    monkeypatch.setattr("overlapcheck.cli.delivery.terminal_report", lambda *_: 1 / 0)
    done = command("analyze", SLOW)
    assert done.status == 2
    assert "a fault in overlapcheck" in done.err
    assert "Traceback" not in done.err
    monkeypatch.setenv("OVERLAPCHECK_DEBUG", "1")
    assert "Traceback" in command("analyze", SLOW).err


def test_project_settings_apply_below_their_folder_and_options_win(command, monkeypatch):
    Path("pyproject.toml").write_text('[tool.overlapcheck]\nwhole = true\nfail-on = "warning"\n')
    Path("inner").mkdir()
    Path("inner/pyproject.toml").write_text('[project]\ndependencies = ["overlapcheck"]\n')
    monkeypatch.chdir("inner")
    assert json.loads(command("analyze", SLOW, "--json", "-").out)["window"]["instances"] == 1
    assert command("analyze", SLOW, "--range", "step").status == 1
    assert command("analyze", SLOW, "--range", "step", "--fail-on", "error").status == 0
    Path("pyproject.toml").write_text('[tool.overlapcheck]\nignore = ["early-sync"]\n')
    ignored = json.loads(command("analyze", SLOW, "--json", "-").out)
    assert "early-sync" not in [found["rule"] for found in ignored["findings"]]
    assert "Ignored, and so left out of the verdict: early-sync." in ignored["caveats"]


@pytest.mark.parametrize(
    "setting",
    [
        'ignore = "early-sync"',
        'ignore = ["x"]',
        "ignore = [1]",
        'fail_on = "note"',
        'fail-on = "x"',
        "max-slowdown = 5",
        "[",
    ],
)
def test_a_bad_setting_names_its_file(command, setting):
    Path("pyproject.toml").write_text(f"[tool.overlapcheck]\n{setting}\n")
    done = command("analyze", SLOW)
    assert done.status == 2
    assert "pyproject.toml" in done.err


@pytest.mark.parametrize(("rule", "status"), [("early-sync", 0), ("pageable-copy", 1), ("erly-sync", 1)])
def test_a_comment_ignores_its_rule_on_its_line(command, rule, status):
    code = f"stream.synchronize()  # overlapcheck: ignore[{rule}]"
    write_octrace(with_source(recorded(SLOW).trace, code), Path("t.octrace"))
    done = command("analyze", "t.octrace", "--fail-on", "warning")
    assert done.status == status
    assert ('pipeline.py:41: There is no rule "erly-sync"' in done.err) == (rule == "erly-sync")


def test_diff_reports_and_gates(command):
    done = command("diff", SLOW, FAST, "--max-slowdown", "5%", "--json", "-", "--html", "d.html", "--markdown", "d.md")
    assert done.status == 0
    assert [found["rule"] for found in json.loads(done.out)["fixed"]] == ["early-sync"]
    for text in (done.err, Path("d.html").read_text(), Path("d.md").read_text()):
        assert "Predicted gain" in text
        assert "beyond the step-to-step noise" in text
    assert command("diff", FAST, SLOW).status == 0
    Path("pyproject.toml").write_text('[tool.overlapcheck]\nmax-slowdown = "5%"\n')
    assert command("diff", FAST, SLOW).status == 1
    assert command("diff", FAST, SLOW, "--max-slowdown", "200%").status == 0


def test_export_writes_both_formats(command):
    assert command("export", SLOW, "--perfetto", "t.pftrace", "--parquet", "tables").status == 0
    assert b"early-sync" in Path("t.pftrace").read_bytes()
    assert Path("tables/ops.parquet").is_file()


def test_explain_lists_every_rule_and_shows_a_page(command):
    listing = command("explain").out
    assert all(name in listing for name in all_rules())
    assert command("explain", "early-sync").out.split() == all_rules()["early-sync"].page.split()


def test_demo_says_it_is_a_recording_and_writes_its_report(command):
    done = command("demo")
    assert done.status == 0
    for text in (done.out, Path("demo.overlap.html").read_text()):
        for fact in ("This is a recording", "early-sync", "pipeline.py:", "Predicted gain"):
            assert fact in text


def test_a_damaged_parquet_page_gets_our_message_and_no_rust_backtrace(tmp_path):
    with tarfile.open(PARQUET) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            content = bytearray(archive.extractfile(member).read())
            if "KIND_RUNTIME" in member.name:
                content[4516] = 101  # a page's size, which makes Polars panic
            (tmp_path / Path(member.name).name).write_bytes(content)
    done = subprocess.run([*PROGRAM, "analyze", tmp_path], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr == f"overlapcheck: {tmp_path} is damaged or cut short. Copy it again, or export it again.\n"


def test_other_native_output_is_passed_on(capfd):
    with panics_unprinted():
        os.write(2, b"a warning")
    assert capfd.readouterr().err == "a warning"


def test_bad_input_is_status_2_when_nobody_reads_the_message():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as gone:
        assert subprocess.run([*PROGRAM, "explain", "no-such-rule"], stderr=gone).returncode == 2


def test_closed_streams_lose_no_report(command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        patch.setattr(sys, "stderr", None)
        assert command("analyze", SLOW, "--json", "result.json").status == 0
    assert json.loads(Path("result.json").read_text())["verdict"] == "fixable"


def test_a_read_only_folder_is_refused_before_any_work(command, monkeypatch):
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)  # permissions do not bind root
    done = command("analyze", SLOW, "--html", "report.html")
    assert (done.status, done.out) == (2, "")
    assert "read-only" in done.err


def test_a_narrow_terminal_still_shows_the_whole_step(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    strips = [row for row in command("analyze", SLOW).out.splitlines() if "█" in row or "▒" in row]
    assert len(strips) == 3
    assert all(len(row) == 40 and row.endswith("%") for row in strips)
