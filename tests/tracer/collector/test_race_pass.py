"""The race pass of the real collector, run against a fake driver."""

import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from recording_cases import PROGRAMS

from overlapcheck.errors import RecordingError
from overlapcheck.trace.octrace import read_octrace
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, record_program
from overlapcheck.tracer.launch.two_passes import record_timing_and_races

pytestmark = pytest.mark.usefixtures("fake_gpu")
PROGRAM = str(PROGRAMS / "memory_calls.py")


def record(case, status=0, **options):
    recording = record_program([PROGRAM, case], RecordOptions(races=True, **options))
    assert recording.exit_status == status
    return recording.trace


def by_call(trace):
    """Each call's accesses as (allocation, offset, bytes, mode, exact), with allocations numbered as they were made."""
    blocks = trace.allocations.select("address", "bytes").rows()
    calls = {}
    for call, address, size, mode, exact in trace.accesses.select("call", "address", "bytes", "mode", "exact").rows():
        [(number, start)] = [(i, start) for i, (start, room) in enumerate(blocks) if start <= address < start + room]
        calls.setdefault(call, set()).add((number, address - start, size, mode, exact))
    return list(calls.values())


def host_touches(trace):
    touches = trace.accesses.filter(pl.col("correlation").is_null(), pl.col("site").is_not_null())
    return [
        (trace.sites["code"][site].split("site: ")[-1], mode) for site, mode in touches.select("site", "mode").rows()
    ]


def test_what_kernels_write():
    trace = record("kernels")
    first, again, in_place, strided, by_offset = by_call(trace)
    assert first == again == {(0, 1024, 1021, "write", True), (1, 0, 4096, "read", False)}
    assert in_place == {(2, 0, 1021, "write", True)}
    assert strided == {(0, 2048, 1, "write", True), (0, 2048, 2044, "write", False), (1, 0, 4096, "read", False)}
    assert by_offset == {(2, 2051, 1018, "write", True), (1, 2560, 1536, "read", False)}
    assert trace.allocations["end_ns"].is_null().to_list() == [False, True, True]
    assert trace.info.race_pass


def test_the_tools_own_work_is_not_in_the_trace():
    trace = record("kernels")
    assert set(trace.ops["name"]) == {"store"}
    assert set(trace.calls["kind"]) == {"alloc", "launch", "free"}
    assert trace.allocations.height == 3


def test_a_write_of_the_same_values_is_known_from_a_later_launch():
    assert (0, 0, 4096, "write", False) in by_call(record("rewrite_first"))[0]


@pytest.mark.parametrize("case", ["leftovers", "pytorch_leftovers"])
def test_leftovers_in_a_struct_are_not_accesses(case):
    launches = by_call(record(case))
    assert len(launches) == 2
    for accesses in launches:
        assert {(block, mode) for block, _, _, mode, _ in accesses} == {(0, "write"), (1, "read"), (2, "unknown")}


def test_a_loop_is_compared_only_a_few_times(capfd):
    launches = by_call(record("loop"))
    assert launches == [{(0, 0, 4096, "write", True), (1, 0, 4096, "read", False)}] * 200
    assert int(capfd.readouterr().out) < 10


def test_pitched_ranges():
    trace = record("pitched")
    fill, copy = by_call(trace)
    assert fill == {(0, 0, 20, "write", True)}
    sources = {(0, 16 + 256 * (8 * layer + 1), 32, "read", True) for layer in (2, 3)}
    assert copy == sources | {(1, 0, 32, "write", True), (1, 2048, 32, "write", True)}
    assert trace.accesses.select("rows", "pitch").rows() == [(3, 512)] + [(4, 256)] * 4


@pytest.mark.parametrize(
    ("case", "touches"),
    [
        ("touches", [("read", "read"), ("refill", "write"), ("thread", "read")]),
        ("covered", []),
        ("neighbours", [("inside", "read")]),
        ("forks", []),
        ("own_handler", [("read", "read")]),
    ],
)
def test_host_touches(case, touches):
    assert host_touches(record(case)) == touches


@pytest.mark.skipif(not Path("/proc/self/pagemap").exists(), reason="needs the kernel's page map")
def test_use_after_a_wait_is_seen_without_a_guard():
    trace = record("uses")
    used, saved, _, source = buffers = trace.allocations.filter(memory="pinned")["address"].to_list()
    launch_ns = trace.calls.filter(kind="launch")["start_ns"].item()
    touches = trace.accesses.filter(pl.col("correlation").is_null()).select(
        "address", "mode", pl.col("time_ns") < launch_ns
    )
    assert set(touches.rows()) == {(used, "read", True), (saved, "read", True), (source, "write", False)}
    assert trace.accesses.filter("watched")["address"].to_list() == buffers


@pytest.mark.skipif(not shutil.which("addr2line"), reason="needs binutils")
def test_native_threads_that_trap_together(compile_c, fake_libraries):
    compile_c("-g", "-pthread", PROGRAMS / "native_touch.c", fake_libraries / "libcuda.so.1", "-o", "native")
    recording = record_program(["./native"], RecordOptions(races=True))
    assert recording.exit_status == 0
    assert host_touches(recording.trace) == [("alone", "write")] + [("parallel", "read")] * 50


def test_a_real_crash_reaches_the_programs_own_handler(capfd):
    record("crash", status=139)
    assert capfd.readouterr().err.count("Fatal Python error: Segmentation fault") == 1


def test_a_race_pass_begins_with_the_program():
    assert record("kernels", capture=Capture(delay_s=3600)).allocations.height == 3


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_both_runs_get_the_input_and_output_appears_once(source):
    Path("input").write_text("x" * 200_000)
    with open("input") as file:
        given = {"input": file.read()} if source == "pipe" else {"stdin": file}
        command = [sys.executable, "-m", "overlapcheck", "run", "--races", PROGRAM, "echo"]
        done = subprocess.run(command, capture_output=True, text=True, check=True, **given)
    assert Path("runs.txt").read_text().split() == ["200000"] * 2
    assert done.stdout.count("200000") == 1
    assert "runs twice" in done.stderr
    trace = read_octrace(Path("memory_calls.octrace"))
    assert trace.accesses.is_empty() and not trace.info.race_pass
    assert trace.race_trace.info.race_pass and trace.race_trace.accesses.height == 1


def test_a_program_that_cannot_run_twice_keeps_its_timing():
    said = []
    recording = record_timing_and_races([PROGRAM, "once_only"], RecordOptions(announce=said.append))
    assert (recording.exit_status, recording.trace.info.incomplete) == (0, None)
    assert "exit status 1" in recording.trace.race_trace.info.incomplete
    assert "--races-only" in said[-1] and "FileExistsError" in said[-1]


def test_races_need_cupti_and_say_so_before_any_run():
    for options in (RecordOptions(recorder="events"), RecordOptions(environment={"CUDA_INJECTION64_PATH": "other"})):
        with pytest.raises(RecordingError, match="races"):
            record_timing_and_races([PROGRAM, "once_only"], options)
    assert not Path("results").exists()
