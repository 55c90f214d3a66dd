"""The real collector, run against a fake driver."""

import shutil

import polars as pl
import pytest
from recording_cases import (
    CAPTURES,
    DRIVER_CALLS,
    PROGRAMS,
    PYTHONS,
    calls_at,
    check_children,
    check_edges,
    interpreter,
    record_blocks,
    record_case,
    with_sites,
)

from overlapcheck.trace.kinds import Lack
from overlapcheck.tracer.launch.record import record_program

pytestmark = pytest.mark.usefixtures("fake_gpu")


def test_streams_events_addresses_and_failures():
    trace = record_case("edges", environment={"CUDA_LAUNCH_BLOCKING": "1", "CUDA_SECRET": "x"}).trace
    check_edges(trace)
    assert trace.info.cuda_environment == {"CUDA_LAUNCH_BLOCKING": "1"}
    assert trace.info.program == "driver_calls.py"
    assert trace.ops.filter(kind="kernel")["name"].unique().to_list() == ["nothing()"]


def test_a_copy_of_unknown_direction_stays_unknown():
    trace = record_case("copy_kinds").trace
    known = ["h2d", "d2h", "h2d", "d2h", "d2d", "d2d", "d2d", "d2d", "h2h", "p2p"]
    assert trace.ops.sort("bytes")["kind"].to_list() == ["copy", *known, "copy"]
    assert Lack.COPY_DIRECTIONS in trace.info.lacks


@pytest.mark.parametrize("version", PYTHONS)
def test_python_frames_are_read(version):
    calls = with_sites(record_case("frames", python=interpreter(version)).trace)
    calls = calls.filter(pl.col("code").str.contains("# "))
    seen = calls.group_by(
        pl.col("code").str.split("# ").list.last(), pl.col("function").str.split(".").list.last()
    ).len()
    assert sorted(seen.rows()) == [
        ("in a constructor", "__init__", 50),
        ("in a generator", "generate", 50),
        ("in a thread", "線程", 1),
        ("under C code", "<lambda>", 50),
    ]
    assert calls["tid"].n_unique() == 2


def test_another_python_is_recorded_without_lines_and_says_so():
    trace = record_case("work", python=interpreter("3.9")).trace
    assert trace.ops.height == 1
    assert "Python 3.9" in trace.info.lacks[Lack.SOURCE_LINES]


def test_ranges_of_every_form():
    ranges = record_case("steps").trace.ranges.filter(pl.col("domain").ne_missing("overlapcheck.step"))
    assert sorted(ranges.group_by("name", "domain", "closed").len().rows()) == [
        ("before CUDA", None, True, 1),
        ("inner", "app", True, 8),
        ("loop", "app", True, 1),
        ("never closed", None, False, 1),
        ("step", None, True, 8),
    ]


@pytest.mark.parametrize("name", CAPTURES)
def test_capture(name):
    capture, steps = CAPTURES[name]
    trace = record_case("steps", capture=capture).trace
    assert trace.ops["blocks"].to_list() == steps
    assert trace.ranges.filter(name="inner", closed=True).height == len(steps)
    assert trace.info.incomplete is None
    assert (Lack.GPU_ACTIVITY in trace.info.lacks) == (not steps)


def test_children_of_every_start_method():
    check_children(record_case("children").trace)


@pytest.mark.parametrize(
    ("case", "status", "why"), [("fails", 1, "status 1"), ("interrupted", 130, "SIGINT"), ("killed", 137, "SIGKILL")]
)
def test_a_program_that_dies_leaves_an_incomplete_trace(case, status, why):
    recording = record_case(case)
    assert recording.exit_status == status
    assert why in recording.trace.info.incomplete
    assert recording.trace.ops.height >= 1
    assert recording.trace.calls.filter(kind="launch").height == recording.trace.ops.height


def test_ending_a_long_job_after_its_capture_leaves_a_complete_trace():
    recording = record_case("stopped_later", capture=CAPTURES["steps"][0])
    assert (recording.exit_status, recording.trace.info.incomplete, recording.trace.ops.height) == (130, None, 3)


def test_a_full_disk_stops_the_recording_and_not_the_program():
    recording = record_case("disk_fills")
    assert recording.exit_status == 0
    assert "ran out of space" in recording.trace.info.incomplete


def test_blocks_are_recorded_in_process(tmp_path):
    for count, trace in record_blocks(DRIVER_CALLS, tmp_path).items():
        assert trace.ops["blocks"].to_list() == [count] * count
        assert trace.ranges["name"].to_list() == ["step"] * count
        assert with_sites(trace).filter(kind="launch")["function"].to_list() == ["launch"] * count


@pytest.mark.skipif(not shutil.which("addr2line"), reason="needs addr2line")
@pytest.mark.parametrize("flags", [["-g"], ["-g", "-O2"], []])
def test_a_native_program_gets_lines_from_its_debug_information(flags, compile_c, fake_libraries):
    compile_c(*flags, PROGRAMS / "native.c", fake_libraries / "libcuda.so.1", "-o", "native")
    trace = record_program(["native"]).trace
    assert trace.ops.height == 6
    if flags:
        assert [calls_at(trace, label).height for label in ("first", "second")] == [3, 3]
    else:
        assert "-g" in trace.info.lacks[Lack.SOURCE_LINES]
        assert set(with_sites(trace)["function"]) == {"step"}
