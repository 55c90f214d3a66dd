"""The cupti recorder on a real GPU, under each library."""

import importlib.util
import shutil
import subprocess
import sys

import polars as pl
import pytest
from recording_cases import (
    CAPTURES,
    DRIVER_CALLS,
    PROGRAMS,
    calls_at,
    check_children,
    check_edges,
    record_blocks,
    record_case,
)

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.trace.octrace import write_octrace
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, record_program

pytestmark = pytest.mark.gpu
LIBRARIES = str(PROGRAMS / "libraries.py")


def needs(module):
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"needs {module}")


@pytest.fixture
def record(tmp_path):
    """Records a program that must succeed, and keeps the trace for whoever has to debug a failure."""

    def record(*command, **options):
        recording = record_program(command, RecordOptions("cupti", sys.executable, **options))
        write_octrace(recording.trace, tmp_path / "trace.octrace")
        assert (recording.exit_status, recording.trace.info.incomplete) == (0, None)
        return recording.trace

    return record


def test_driver_calls(record):
    trace = record(DRIVER_CALLS, "edges")
    check_edges(trace)
    assert trace.ops["queue"].null_count() == 0
    assert trace.devices["sm_count"].item() > 0


def test_children(record):
    check_children(record(DRIVER_CALLS, "children"))


@pytest.mark.parametrize("name", ["steps", "profiler", "long delay"])
def test_capture(record, name):
    capture, steps = CAPTURES[name]
    assert record(DRIVER_CALLS, "steps", capture=capture).ops["blocks"].to_list() == steps


def test_delay_and_duration(record):
    trace = record(DRIVER_CALLS, "busy", "9", capture=Capture(delay_s=7, duration_s=0.5))
    assert trace.ops.height > 0
    assert trace.calls.filter(kind="module_load").is_empty()
    assert trace.calls["end_ns"].max() < 1e9


def test_steps_that_end_with_no_wait_keep_all_their_work(record):
    needs("torch")
    trace = record(LIBRARIES, "queued", capture=Capture(range_name="step", skip=4, steps=5))
    assert trace.ranges.filter(name="step", closed=True).height == 5
    assert trace.ops.filter(kind="kernel").height == trace.calls.filter(kind="launch").height == 5


def test_a_killed_program_keeps_what_was_flushed():
    recording = record_case("killed")
    assert recording.exit_status == 137
    assert recording.trace.ops["blocks"][0] == 777


@pytest.mark.parametrize(("library", "module"), [("pycuda",) * 2, ("cupy",) * 2, ("jax",) * 2, ("pytorch", "torch")])
def test_library(record, library, module):
    needs(module)
    trace = record(LIBRARIES, library)
    assert trace.info.library == library
    assert trace.info.lacks == {}
    assert trace.ranges.filter(name="step").height == 3
    assert {"h2d", "kernel", "d2h"} <= set(trace.ops["kind"])
    assert trace.ops["call"].null_count() == 0
    assert calls_at(trace, library).filter(kind="launch").height >= 4
    if library == "pycuda":
        assert "pycuda.gpuarray.GPUArray.__mul__" in calls_at(trace, library)["library_frame"]
    if library == "pytorch":
        assert calls_at(trace, "backward")["tid"].n_unique() == 2


def test_torchrun(record):
    needs("torch")
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29617"]
    trace = record(*launcher, LIBRARIES, "ranks")
    assert trace.ranges.filter(name="step").group_by("pid").len()["len"].to_list() == [3, 3]
    assert trace.devices.height == 1


def test_a_data_loader_forks_workers(record):
    needs("torch")
    trace = record(LIBRARIES, "loader")
    assert trace.ops.filter(kind="h2d", host_memory="pinned").height == 4


def test_torch_profiler_is_told_of(record):
    needs("torch")
    assert any("torch.profiler" in notice for notice in record(LIBRARIES, "profiled").info.notices)


def test_blocks_are_recorded_after_cuda_and_nvtx_have_started(tmp_path):
    needs("torch")
    for count, trace in record_blocks(LIBRARIES, tmp_path).items():
        assert trace.ranges.filter(name="step").height == count
        assert trace.ranges.filter(name="torch range").height == count + 1
        assert trace.ops.filter(kind="h2d").height == count + 1


def compile_cuda(folder, *flags, name="features"):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    program = str(folder / name)
    subprocess.run(["nvcc", "-g", "-arch=native", *flags, PROGRAMS / f"{name}.cu", "-o", program], check=True)
    return program


def test_managed_memory(record, tmp_path):
    assert record(compile_cuda(tmp_path), "managed").ops.filter(kind="migration")["bytes"].sum() >= 4 << 20


@pytest.mark.parametrize("flags", [[], ["-O2", "--default-stream=per-thread"]], ids=["plain", "optimised"])
def test_cuda_cpp(record, flags, tmp_path):
    trace = record(compile_cuda(tmp_path, *flags))
    calls, ops = trace.calls, trace.ops
    for label, kind in {"upload": "copy_async", "plain launch": "launch", "template launch": "launch"}.items():
        assert calls_at(trace, label).filter(kind=kind).height == 3, label
    for label in ("bad launch", "bad allocation", "bad copy"):
        assert calls_at(trace, label).filter(pl.col("result") != 0).height == 1, label
    assert trace.ranges.filter(domain="app")["name"].to_list() == ["größer"]
    assert calls.filter(kind="stream_query")["result"].to_list() == [600] * 3
    assert calls.filter(kind="event_query")["result"].null_count() == 0
    assert calls.filter(kind="captured").height == 7
    assert ops.filter(blocks=7).group_by("call").len()["len"].to_list() == [2, 2]
    assert ops.filter(kind="host_function").height == 3
    assert ops.filter(blocks=5)["stream"].null_count() == 0 and calls_at(trace, "thread")["tid"].n_unique() == 2
    assert trace.streams.filter(priority=-1)["kind"].to_list() == ["blocking"]
    assert calls.filter(pl.col("kind").is_in(["alloc_async", "free_async"]))["stream"].null_count() == 0
    settings = set(trace.policies.select("setting", "scope").rows())
    assert {("window", "stream"), ("window", "graph_node"), ("set_aside", "context"), ("reset", "context")} <= settings
    assert {("sync_domain", "launch"), ("sync_domain_map", "stream")} <= settings


def captured_code(trace):
    return {line.strip() for line in trace.sites["code"].gather(trace.ops["capture_site"]).drop_nulls()}


def test_the_nodes_of_a_cloned_graph_keep_their_lines(record, tmp_path):
    trace = record(compile_cuda(tmp_path, name="graph_lines"))
    calls = {line.partition("(")[0].partition("<")[0] for line in captured_code(trace)}
    assert calls == {"cudaMemsetAsync", "captured", "cudaMemcpyAsync", "cudaGraphAddKernelNode"}


def test_a_graph_that_pytorch_captured_keeps_its_lines(record):
    needs("torch")
    trace = record(str(PROGRAMS / "graph_lines_torch.py"))
    assert captured_code(trace) >= {"hidden = batch @ weight", "active = torch.tanh(hidden)", "loss.backward()"}


@pytest.mark.parametrize("case", ["one_stream", "two_streams", "threads"])
def test_a_short_graph_does_the_same_work_on_its_twin_and_timed_whole(record, case):
    needs("torch")
    trace = record(str(PROGRAMS / "graph_replays_torch.py"), case, capture=Capture(profiler_api=True))
    nodes = trace.ops.filter(pl.col("capture_site").is_not_null())
    mistimed = any("an end before their start" in notice for notice in trace.info.notices)  # beside other tests
    sizes = nodes.group_by("call").len()["len"]
    assert sizes.max() == 62 and (mistimed or sizes.min() == 62)
    # The switch stays as it is under another thread's launch, so several threads may keep it off for long.
    assert case == "threads" or nodes.filter("placed").height > nodes.height / 2
    assert captured_code(trace) == {"counter.add_(1)", "other.add_(2)", "total.copy_(counter)", "total.add_(other)"}


def test_a_graph_with_an_upload_is_always_timed_node_by_node(record):
    needs("torch")
    trace = record(str(PROGRAMS / "graph_replays_torch.py"), "uploading", capture=Capture(profiler_api=True))
    assert trace.ops.filter(kind="h2d").height == 200 and not trace.ops["placed"].any()


def test_the_replays_of_a_graph_are_the_steps_and_its_warm_up_is_not(record):
    needs("torch")
    trace = record(str(PROGRAMS.parent / "trial/training_loop.py"), "60", "graph")
    assert diagnose(trace).window.instances > 50
