import json
import subprocess
import sys
from pathlib import Path

import pytest

from overlapcheck.analyzers.settings import Settings
from overlapcheck.cli.main import main
from overlapcheck.errors import OverlapcheckError, RecordingError
from overlapcheck.reports.series.html import lab_html_report
from overlapcheck.reports.series.lab import facts, summary_rows
from overlapcheck.studies import lab
from overlapcheck.studies.lab import STAGES, WORKLOADS, bundled_trace, run_lab, stage_recorder
from overlapcheck.tracer.launch.record import Recording, RecordOptions
from overlapcheck.tracer.machine import machine


@pytest.mark.parametrize("stage", STAGES, ids=lambda stage: stage.name)
def test_a_stage_has_a_script_and_a_recording_of_its_present_text(stage):
    assert (WORKLOADS / stage.command.split()[0]).is_file()
    assert {stage.follows, stage.fixed_by} <= {None, *(other.name for other in STAGES)}
    for file, line, code in bundled_trace(stage).sites.select("file", "line", "code").drop_nulls().rows():
        assert (WORKLOADS / Path(file).name).read_text().splitlines()[line - 1].strip() == code


def test_without_a_gpu_the_lab_shows_recordings_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "examine", lambda *_: machine.Machine(None, gpu_problem="No driver."))
    with pytest.raises(SystemExit) as exit:
        main(["lab", "--json", "lab.json"])
    out, err = capsys.readouterr()
    assert not exit.value.code, err
    for text in (out, (tmp_path / "lab.overlap.html").read_text()):
        assert "bundled recordings from an NVIDIA H" in text
    result = json.loads((tmp_path / "lab.json").read_text())
    assert result["recorded"]
    baseline, streams, events, graph = (stage["diagnosis"] for stage in result["stages"][:4])
    assert [found["verdict"] for found in (baseline, streams, events, graph)] == ["fixable"] * 2 + ["healthy"] * 2
    for slow in (baseline, streams):
        assert slow["window"]["predicted_ms"] == pytest.approx(events["window"]["measured_ms"], rel=0.1)
    submitted_ms = [stage["submitted_ms"] for stage in result["stages"][:4]]
    assert submitted_ms == sorted(submitted_ms, reverse=True)


def failing_at(*names):
    def trace_of(stage):
        if stage.name in names:
            raise RecordingError("Out of memory.")
        return bundled_trace(stage)

    return run_lab(trace_of, Settings("step"), stages=STAGES[1:4])


def test_a_failed_stage_loses_no_others():
    result = failing_at("events")
    assert [dict(facts(result, outcome)).get("Failed:") for outcome in result.outcomes] == [
        None,
        "Out of memory.",
        None,
    ]
    assert "Out of memory." in lab_html_report(result)


def test_a_lab_in_which_nothing_runs_gives_the_reason():
    with pytest.raises(OverlapcheckError, match="Out of memory"):
        failing_at("streams", "events", "graph")


def test_a_python_without_pycuda_is_refused_with_the_remedy():
    with pytest.raises(RecordingError, match="pip install pycuda"), stage_recorder(RecordOptions(python="false")):
        pass


def test_another_python_is_lent_the_workloads(monkeypatch, tmp_path):
    def record_program(command, options):
        bare = [sys.executable, "-S", "-c", "import overlapcheck.workloads"]
        return Recording(command, subprocess.run(bare, env=options.environment, cwd=tmp_path).returncode)

    monkeypatch.setattr(lab, "record_program", record_program)
    with stage_recorder(RecordOptions(python="true")) as record:
        assert record(STAGES[0])[1:] == [str(WORKLOADS / "progression.py"), "--stage", "baseline"]


def test_a_stage_names_its_gpu_and_its_note_and_no_rate_from_its_set_up():
    result = run_lab(bundled_trace, Settings(range="step"), stages=[s for s in STAGES if s.name == "l2-overfull"])
    assert dict(facts(result, result.outcomes[0]))["Hardware:"] == "NVIDIA H200, 132 SMs, 3 copy engines"
    assert summary_rows(result)[0][-1] == "l2-policy"
