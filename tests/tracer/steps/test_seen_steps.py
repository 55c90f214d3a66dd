"""Steps of programs with no ranges, over the fake driver. OTHER_PYTHONS names more interpreters to try, like PATH."""

import os
import sys

import polars as pl
import pytest
from folders import ROOT

from overlapcheck.errors import RecordingError
from overlapcheck.trace.kinds import ASKED_STEP_DOMAIN, STEP_DOMAIN
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, record_program

PROGRAM = ROOT / "tests" / "programs" / "recording" / "unmarked_loops.py"
LINES = PROGRAM.read_text().splitlines()


@pytest.fixture(params=[sys.executable, *filter(None, os.environ.get("OTHER_PYTHONS", "").split(":"))])
def record(request, fake_gpu):
    def record(case, **capture):
        options = RecordOptions("cupti", request.param, capture=Capture(**capture))
        recording = record_program([str(PROGRAM), case], options)
        assert recording.exit_status == 0 and recording.trace.info.incomplete is None
        return recording.trace

    return record


def line_of(case, comment="the step"):
    first = next(number for number, line in enumerate(LINES) if line.startswith(f"def {case}("))
    return next(number + 1 for number in range(first, len(LINES)) if LINES[number].endswith(comment))


def loop(case, comment="the step"):
    return f"loop at unmarked_loops.py:{line_of(case, comment)}"


def steps(trace):
    """By name, each step's number. A step that held kernels of two numbers would be listed twice."""
    kernels = trace.ops.select("blocks", time_ns=trace.calls["start_ns"].gather(trace.ops["call"]))
    found = {}
    for name, start_ns, end_ns in trace.ranges.select("name", "start_ns", "end_ns").rows():
        numbers = kernels.filter(pl.col("time_ns").is_between(start_ns, end_ns))["blocks"].unique().to_list()
        found.setdefault(name, []).append(numbers[0] if len(numbers) == 1 else numbers)
    return found


def numbers(first, last):
    return list(range(first, last + 1))


@pytest.mark.parametrize("case", ["for_loop", "comprehension", "generator", "chunks", "epochs"])
def test_each_pass_of_the_loop_after_the_first_is_a_step(record, case):
    trace = record(case)
    assert steps(trace) == {loop(case): numbers(2, 10)}
    assert trace.ranges["domain"].unique().to_list() == [STEP_DOMAIN]
    assert trace.ranges["start_ns"][1:].to_list() == trace.ranges["end_ns"][:-1].to_list()


def test_the_observer_looks_with_tracing_suspended(record):
    assert steps(record("under_a_profiler")) == {loop("under_a_profiler"): numbers(2, 10)}


def test_passes_that_launch_nothing_are_no_steps(record):
    assert steps(record("while_loop"))[loop("while_loop")][:8] == numbers(2, 9)


def test_evaluation_stands_apart_from_optimizer_steps(record):
    assert steps(record("training")) == {
        "optimizer.step": numbers(2, 10) + numbers(12, 20),
        loop("training", "evaluation"): [100] * 5,
    }


def test_a_frame_that_outlives_its_call_never_joins_two_steps(record):
    seen = steps(record("frames_kept"))[loop("frames_kept")]
    assert all(isinstance(number, int) for number in seen) and seen[-10:] == numbers(31, 40)


@pytest.mark.parametrize("case", ["chunks", "epochs", "after_set_up", "training", "graph_replays"])
def test_skip_and_steps_need_no_range(record, case):
    trace = record(case, skip=4, steps=3)
    assert list(steps(trace).values()) == [[5, 6, 7]]
    assert sorted(trace.ops["blocks"].unique()) == [5, 6, 7]


def test_steps_alone_records_start_up_too(record):
    trace = record("after_set_up", steps=5)
    assert steps(trace) == {loop("after_set_up"): numbers(2, 6)}
    assert sorted(trace.ops["blocks"].unique()) == [*numbers(1, 6), 100]


@pytest.mark.parametrize(
    ("case", "place", "name"),
    [
        ("called", "train_step", "train_step()"),
        ("called", f"./unmarked_loops.py:{line_of('train_step', 'asked')}", None),
        ("while_loop", f"unmarked_loops.py:{line_of('while_loop')}", None),
    ],
)
def test_step_at(record, case, place, name):
    trace = record(case, step_at=place, skip=2, steps=3)
    assert steps(trace) == {name or place.removeprefix("./"): [3, 4, 5]}
    assert trace.ranges["domain"].unique().to_list() == [ASKED_STEP_DOMAIN]


def test_a_place_that_is_never_passed_is_named(record):
    trace = record("for_loop", step_at="train_stop")
    assert trace.ops.height == 30 and "did not pass --step-at train_stop" in trace.info.notices[0]


@pytest.mark.parametrize(
    ("capture", "message"),
    [
        ({"step_at": "train.py"}, "FILE:LINE"),
        ({"step_at": "train.py:0"}, "FILE:LINE"),
        ({"step_at": f"{PROGRAM}:2"}, "a line with no code"),
        ({"step_at": "work", "range_name": "step"}, "only one"),
        ({"stop": True, "skip": 3}, "needs a capture that ends"),
    ],
)
def test_refused_before_the_program_starts(capture, message):
    with pytest.raises(RecordingError, match=message):
        record_program([str(PROGRAM), "for_loop"], RecordOptions(capture=Capture(**capture)))


def test_stop_unwinds_the_program_quietly(record, capfd):
    assert list(steps(record("endless", skip=2, steps=3, stop=True)).values()) == [[3, 4, 5]]
    assert capfd.readouterr() == ("unwound\nexit handlers ran\n", "")


def test_stop_waits_for_every_process_and_ends_the_script_around_them(fake_gpu, capfd):
    worker = f"{sys.executable} {PROGRAM} endless"
    script = f"{worker} & {worker}; wait; echo published"
    recording = record_program(["sh", "-c", script], RecordOptions("cupti", capture=Capture(steps=150, stop=True)))
    assert (recording.exit_status, recording.stopped, recording.trace.info.incomplete) == (0, False, None)
    assert recording.trace.ranges["pid"].value_counts()["count"].to_list() == [150, 150]
    printed = capfd.readouterr().out
    assert printed.count("exit handlers ran") == 2 and "published" not in printed
