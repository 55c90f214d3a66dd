"""A race pass that missed part of the program never clears it. These run the real collector on a fake driver."""

from pathlib import Path

import pytest
from recording_cases import PROGRAMS

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnosis import Severity
from overlapcheck.cli.main import main
from overlapcheck.studies.gates import gate_failure
from overlapcheck.trace.octrace import read_octrace
from overlapcheck.tracer.launch import two_passes
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, record_program
from overlapcheck.tracer.launch.two_passes import record_timing_and_races

pytestmark = pytest.mark.usefixtures("fake_gpu")
PROGRAM = PROGRAMS / "second_runs.py"
ONE_STEP = Capture(range_name="step", steps=1)


def both_runs(case, **options):
    return record_timing_and_races([str(PROGRAM), case], RecordOptions(**options)).trace


def why_not_cleared(trace):
    diagnosis = diagnose(trace)
    assert not diagnosis.safety.checked and gate_failure(diagnosis, Severity.ERROR)
    return diagnosis.safety.summary


def place(label):
    lines = PROGRAM.read_text().splitlines()
    return f"second_runs.py:{next(n for n, text in enumerate(lines, 1) if text.endswith(f'site: {label}'))}"


def test_a_second_run_that_resumes_is_not_cleared():
    reason = why_not_cleared(both_runs("resumes"))
    assert "1 of the first run's 5 kernels" in reason and place("loop") in reason and "--races-only" in reason


def test_a_second_run_that_skips_a_line_still_shows_its_races():
    trace = both_runs("skips_a_line")
    assert place("skipped") in trace.race_trace.info.incomplete
    assert diagnose(trace).verdict == "unsafe"


def test_a_first_run_that_handles_its_signal_is_not_started_again():
    reason = why_not_cleared(both_runs("stopped_in_first_run"))
    assert Path("runs").read_text() == "run\n"
    assert "first run was stopped" in reason and "--steps with --stop" in reason


@pytest.mark.parametrize("capture", [Capture(), ONE_STEP], ids=["whole", "the signal ends the step"])
def test_a_race_pass_that_handles_its_signal_is_not_cleared(capture):
    Path("runs").touch()
    recording = record_program([str(PROGRAM), "stopped_in_second_run"], RecordOptions(races=True, capture=capture))
    assert recording.exit_status == 0 and "stopped by a signal" in why_not_cleared(recording.trace)


def test_a_signal_after_the_second_runs_capture_leaves_a_full_verdict():
    said = []
    assert diagnose(both_runs("stopped_after_the_capture", capture=ONE_STEP, announce=said.append)).safety.checked
    assert not any("In the second run" in sentence for sentence in said)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("loses_kernels", "missing for 2 of"),
        ("loses_a_copy", "missing for 1 of"),
        ("child_is_not_recorded", "a process could not be recorded"),
    ],
)
def test_work_that_was_not_recorded_is_not_cleared(case, words):
    assert words in why_not_cleared(record_program([str(PROGRAM), case], RecordOptions(races=True)).trace)


def test_the_timing_survives_an_interrupt_between_the_runs(monkeypatch, capfd):
    def first_run_only(command, options):
        if options.races:
            raise KeyboardInterrupt
        return record_program(command, options)

    monkeypatch.setattr(two_passes, "record_program", first_run_only)
    with pytest.raises(SystemExit) as ending:
        main(["run", "--races", str(PROGRAM), "race"])
    assert ending.value.code == 130 and "saved as second_runs.octrace" in capfd.readouterr().err
    trace = read_octrace(Path("second_runs.octrace"))
    assert trace.ops.height == 3 and "stopped before it finished" in why_not_cleared(trace)


def test_an_empty_first_run_leaves_the_earlier_trace_alone():
    Path("idle.py").touch()
    Path("idle.octrace").write_text("earlier")
    with pytest.raises(SystemExit) as ending:
        main(["run", "--races", "idle.py"])
    assert (ending.value.code, Path("idle.octrace").read_text()) == (2, "earlier")
