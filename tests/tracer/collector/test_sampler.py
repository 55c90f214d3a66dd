"""The host sampler, run against the fake driver. Only what a stretch is attributed to is checked, never its length."""

import os

import polars as pl
import pytest
from recording_cases import PROGRAMS, PYTHONS, interpreter

from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, record_program

pytestmark = pytest.mark.usefixtures("fake_gpu")


def record(case, **options):
    recording = record_program([str(PROGRAMS / "host_work.py"), case], RecordOptions("cupti", **options))
    assert recording.exit_status == 0
    return recording.trace


def stack(trace, row):
    """From the innermost frame outwards."""
    frames = []
    while row is not None:
        frames.append(trace.frames.row(row, named=True))
        row = frames[-1]["parent"]
    return frames


def under(trace, label):
    """The samples whose stack passes through the line that is marked `site: label`."""
    rows = trace.samples["frame"].drop_nulls().unique()
    chosen = [row for row in rows if any(f"site: {label}" in (frame["code"] or "") for frame in stack(trace, row))]
    return trace.samples.filter(pl.col("frame").is_in(chosen))


def mostly(samples, *columns):
    times = samples.group_by(columns).agg(time=(pl.col("end_ns") - pl.col("start_ns")).sum())
    return times.sort("time").row(-1)[:-1]


def test_steps_are_sampled_before_the_first_call_and_after_the_last():
    trace = record("around_the_calls", capture=Capture(range_name="step", skip=1, steps=2))
    first_call_ns, last_call_ns = trace.calls["start_ns"].min(), trace.calls["end_ns"].max()
    assert under(trace, "prepares")["start_ns"].min() < first_call_ns
    assert under(trace, "tidies")["end_ns"].max() > last_call_ns
    assert trace.collections["start_ns"].min() < first_call_ns < last_call_ns < trace.collections["start_ns"].max()


@pytest.mark.parametrize("version", PYTHONS)
def test_each_python_shows_lines_states_and_collections(version):
    trace = record("states", python=interpreter(version))
    seen = {label: mostly(under(trace, label), "state", "holds_gil") for label in ("runs", "sleeps", "reads")}
    assert seen == {"runs": ("running", True), "sleeps": ("sleeping", False), "reads": ("io", False)}
    frames = stack(trace, *mostly(under(trace, "runs"), "frame"))
    assert [frame["function"] for frame in frames] == ["spin", "spin_in_generator", "states", "<module>"]
    assert (frames[1]["file"], frames[1]["code"], frames[1]["library"]) == ("host_work.py", "yield spin(", None)

    assert "gil_wait" in under(trace, "contends")["state"]
    rival = under(trace, "spin").filter(pl.col("tid") != pl.col("pid"), "holds_gil")
    assert stack(trace, rival["frame"][0])[-1]["library"] == "<standard library>"

    [full] = trace.collections.filter(generation=2)["frame"]
    assert stack(trace, full)[0]["code"].endswith("site: collects")
    overlaps = pl.col("start_ns") < pl.col("end_ns").shift().over("pid", "tid")
    assert trace.samples.filter(overlaps).is_empty()
    assert trace.processes["cores"].item() >= 1
    assert not trace.info.notices


def test_forked_and_spawned_workers_are_followed():
    trace = record("workers")
    working = under(trace, "worker")
    assert working["pid"].n_unique() == 2
    children = trace.processes.filter(pl.col("pid").is_in(working["pid"].implode()))
    assert children.select("parent", "role").rows() == [(trace.calls["pid"][0], "child")] * 2
    assert all(frame["function"] != "workers" for row in working["frame"].unique() for frame in stack(trace, row))


def test_stacks_that_change_under_the_sampler_do_no_harm():
    trace = record("churn")
    files = set(trace.frames.filter(pl.col("library").is_null())["file"])
    assert files - {"driver_calls.py"} == {"host_work.py"}
    assert trace.frames["function"].str.contains("recurse").any()


def test_a_refusal_is_reported_and_the_rest_is_recorded(compile_c, tmp_path):
    compile_c("-shared", "-fPIC", PROGRAMS / "refusing.c", "-o", tmp_path / "refusing.so")
    preloaded = f"{os.environ.get('LD_PRELOAD', '')} {tmp_path / 'refusing.so'}"
    trace = record("states", environment={"LD_PRELOAD": preloaded})
    assert trace.samples.is_empty() and not trace.ops.is_empty() and not trace.collections.is_empty()
    assert "refuses process_vm_readv" in trace.info.notices[0]


def test_sampling_can_be_declined():
    trace = record("churn", environment={"OVERLAPCHECK_SAMPLING": "0"})
    assert trace.samples.is_empty() and not trace.info.notices


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
def test_native_threads_are_unwound_and_no_system_call_is_interrupted(compile_c, fake_libraries, optimisation):
    compile_c("-g", optimisation, PROGRAMS / "host_work.c", fake_libraries / "libcuda.so.1", "-o", "host_work")
    recording = record_program(["./host_work"], RecordOptions("cupti"))
    trace = recording.trace
    assert recording.exit_status == 0
    if trace.info.notices:
        pytest.skip(trace.info.notices[0])

    def own_functions(samples):
        return [f["function"] for f in stack(trace, *mostly(samples, "frame")) if f["library"] is None]

    assert mostly(under(trace, "computes"), "state") == ("running",)
    assert own_functions(under(trace, "calls")) == ["prepare_batch", "main"]
    assert mostly(under(trace, "sleeps"), "state") == ("sleeping",)
    assert own_functions(under(trace, "sleeps")) == ["wait_for_input", "main"]
