"""`run` and `doctor` as a user meets them, on the fake driver."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from recording_cases import DRIVER_CALLS, record_case

from overlapcheck.analyzers.settings import Calibration
from overlapcheck.cli.main import main
from overlapcheck.errors import RecordingError
from overlapcheck.trace.octrace import read_octrace
from overlapcheck.tracer.launch.program import full_command, program_name, users_python
from overlapcheck.tracer.machine import calibration

RUN = [sys.executable, "-m", "overlapcheck", "run"]


@pytest.fixture
def overlapcheck(capfd):
    def call(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(list(arguments))
        out, err = capfd.readouterr()
        return ending.value.code, out, err

    return call


def test_arguments_and_input_reach_the_program_and_its_output_stays_out_of_the_json(fake_gpu):
    command = [*RUN, "--json", "-", DRIVER_CALLS, "echo", "--json", "a b", "--help"]
    done = subprocess.run(command, input="typed", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["schema"] == 1
    assert "['--json', 'a b', '--help'] typed" in done.stderr
    assert sorted(os.listdir()) == ["driver_calls.octrace", "driver_calls.overlap.html"]


def test_a_signal_reaches_the_program_once_whether_sent_to_the_tool_or_to_the_group(fake_gpu):
    command = [*RUN, DRIVER_CALLS, "counts_signals"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as tool:
        assert tool.stdout.readline() == "ready\n"
        for send in (os.kill, os.killpg):
            send(tool.pid, signal.SIGINT)
            assert tool.stdout.readline() == "interrupt\n"
        tool.terminate()
        assert "interrupt\n" not in tool.stdout.readlines()
    assert tool.returncode == 7
    assert "status 7" in read_octrace(Path("driver_calls.octrace")).info.incomplete


def test_a_program_that_fails_before_cuda_leaves_the_earlier_trace_alone(fake_gpu, overlapcheck):
    Path("broken.py").write_text("raise SystemExit(5)")
    Path("broken.octrace").write_text("earlier")
    status, _, err = overlapcheck("run", "broken.py")
    assert (status, Path("broken.octrace").read_text()) == (5, "earlier")
    assert "nothing was recorded" in err


def test_a_capture_that_never_begins_leaves_the_earlier_trace_alone(fake_gpu, overlapcheck):
    Path("kept.octrace").write_text("earlier")
    capture = ["--range", "stpe", "--steps", "2"]
    status, _, err = overlapcheck("run", *capture, "-o", "kept.octrace", DRIVER_CALLS, "steps")
    assert (status, Path("kept.octrace").read_text()) == (2, "earlier")
    assert "Nothing was recorded" in err


def test_the_trace_is_kept_when_the_diagnosis_is_refused(fake_gpu, overlapcheck):
    status, _, err = overlapcheck("run", "--range", "stpe", "-o", "kept.octrace", DRIVER_CALLS, "steps")
    assert status == 2 and "kept.octrace" in err
    assert read_octrace(Path("kept.octrace")).ops.height == 8


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.py"], "does not exist"),
        (["--", "no-such-command"], "not found"),
        (["--stop", DRIVER_CALLS], "--steps"),
        (["--delay", "-1", DRIVER_CALLS], "--delay"),
        (["--python", "no-such-python", DRIVER_CALLS], "--python"),
        (["-o", "no/folder.octrace", DRIVER_CALLS], "folder does not exist"),
        (["-o", "main.py", "main.py"], "also an input"),
    ],
)
def test_bad_requests_are_refused_before_the_program_starts(fake_gpu, overlapcheck, arguments, words):
    status, _, err = overlapcheck("run", *arguments)
    assert status == 2 and words in err
    assert not os.listdir()


def test_without_a_gpu_run_points_to_analyze_and_demo(overlapcheck, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    status, _, err = overlapcheck("run", DRIVER_CALLS, "work")
    assert status == 2 and "overlapcheck analyze" in err and "overlapcheck demo" in err
    status, out, _ = overlapcheck("doctor")
    assert status == 0 and "cannot record" in out


@pytest.mark.parametrize(
    ("obstacle", "words"),
    [
        ({"FAKE_CUPTI_TAKEN": "1", "OVERLAPCHECK_CUPTI": "other"}, "MULTIPLE_SUBSCRIBERS"),
        ({"CUDA_INJECTION64_PATH": "libm.so.6"}, "another profiler"),
    ],
)
def test_where_cupti_cannot_be_used_events_stand_in_and_say_so(fake_gpu, obstacle, words):
    with pytest.raises(RecordingError, match=words):
        record_case("work", environment=obstacle)
    announced = []
    recording = record_case("work", recorder="auto", environment=obstacle, announce=announced.append)
    assert "events" in recording.trace.info.source and recording.exit_status == 0
    assert words in announced[0] and announced[0] in recording.trace.info.notices


def test_doctor_reports_each_part(fake_gpu, overlapcheck):
    status, out, _ = overlapcheck("doctor")
    assert status == 0
    for words in ("supports CUDA 13.0", "Fake GPU", "3 copy engines", "libcupti", "PyCUDA", "nsys", "any CUDA program"):
        assert words in out


def test_doctor_stores_the_rates_it_measures_for_later(fake_gpu, overlapcheck, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    measured = {"Fake GPU": Calibration(43.0, 48.0, 23.0, 31.0)}
    monkeypatch.setattr(calibration, "_measure_each_model", lambda: measured)
    assert overlapcheck("doctor", "--calibrate")[0] == 0
    assert calibration.load_calibrations() == measured
    assert "43.0" in overlapcheck("doctor")[1]


def test_the_active_environments_python_is_used_unless_another_is_named(tmp_path):
    python = tmp_path / "bin" / "python"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    assert users_python(None, {"VIRTUAL_ENV": str(tmp_path)}) == str(python)
    assert users_python(None, {"CONDA_PREFIX": str(tmp_path), "CONDA_DEFAULT_ENV": "work"}) == str(python)
    assert users_python(sys.executable, {"VIRTUAL_ENV": str(tmp_path)}) == sys.executable
    assert full_command(["python", "-c", "1"], str(python), True, None) == [str(python), "-c", "1"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("dir/train.py --out a.py", "train.py"),
        ("torchrun --nproc-per-node 2 train.py", "train.py"),
        ("python -m server --port 1", "server"),
        ("./solver -m 3", "solver"),
        ("./solver --script setup.py", "solver"),
    ],
)
def test_outputs_are_named_after_the_program(command, name):
    assert program_name(command.split()) == name
