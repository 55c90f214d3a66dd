import json
from collections import Counter

import pytest
from importer_samples import DATA, assert_same, assert_sound, event, launch, profile_file, written

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.settings import Settings
from overlapcheck.trace.kinds import Lack
from overlapcheck.tracer.importers.pytorch import stream
from overlapcheck.tracer.load import load_trace


@pytest.fixture
def load(tmp_path):
    return lambda events, **metadata: load_trace(profile_file(tmp_path / "trace.json", events, **metadata))


def test_a_real_trace():
    trace = load_trace(DATA / "torch_prefetch.pt.trace.json.xz")
    assert_sound(trace)
    assert Counter(trace.ops["kind"]) == {"kernel": 1428, "memset": 672, "h2d": 42, "d2d": 42}
    assert not trace.ops["call"].has_nulls()
    assert trace.streams.select("stream", "kind").rows() == [(7, "legacy"), (13, "non_blocking")]
    uploads = trace.ops.filter(kind="h2d")
    assert set(uploads["host_memory"]) == {"pinned"}
    places = trace.sites[trace.calls["site"].gather(uploads["call"])]
    assert set(places.select("file", "function", "library_frame", "operator").rows()) == {
        ("torch_cases.py", "step", "Tensor.copy_", "aten::copy_")
    }
    assert trace.sites.filter(operator="aten::gelu_backward")["library_frame"].to_list() == ["backward"]
    # The nsys recording of this program shows the same edges.
    records, waits = trace.calls.filter(kind="event_record"), trace.calls.filter(kind="stream_wait")
    assert (set(records["stream"]), set(waits["stream"])) == ({13}, {7})
    assert waits["event"].equals(records["event"])


def test_nanoseconds_survive_nineteen_digits(tmp_path):
    text = json.dumps({"traceEvents": launch(1, 111, 222, 333)})
    text = text.replace("111", "1712195495505573.001").replace("222", "1712195495505583.004").replace("333", "0.007")
    trace = load_trace(written(tmp_path / "trace.json", text))
    (start_ns, end_ns), call_ns = trace.ops["start_ns", "end_ns"].row(0), trace.calls["start_ns"][0]
    assert (start_ns - call_ns, end_ns - start_ns) == (10_003, 7)


def test_the_categories_and_stacks_of_2021(load):
    stack = "/env/site-packages/torch/nn/modules/module.py(9): _call_impl;train.py(46): <module>"
    trace = load(
        [
            event("Operator", "ProfilerStep#5", 1, 100, tid="1"),
            event("Operator", "aten::to", 2, 50, tid="1", Call_stack=stack),
            event("Operator", "aten::copy_", 3, 40, tid="1"),
            event("Runtime", "cudaMemcpyAsync", 4, 30, tid="1", correlation=9),
            event("Memcpy", "Memcpy HtoD (Pageable -> Device)", 9, 20, "stream 7", 0, correlation=9, bytes=64),
        ]
    )
    assert trace.ops.select("kind", "host_memory", "stream", "pid", "call").rows() == [("h2d", "pageable", 7, 1, 0)]
    assert trace.sites.select("file", "line", "operator").rows() == [("train.py", 46, "aten::to")]
    assert trace.ranges["name"].to_list() == ["ProfilerStep#5"]


@pytest.mark.parametrize(
    ("name", "arguments", "kind"),
    [
        ("ncclDevKernel_AllReduce_Sum_f32(ncclDevComm*)", {}, "communication"),
        ("void vllm::cross_device_reduce_1stage<half, 2>()", {}, "communication"),
        ("genericMultiShmOp", {"Collective_name": "allreduce"}, "communication"),
        ("void softmax<float, WarpAllReduce>(float*)", {}, "kernel"),
        ("triton_poi_fused_all_reduce_mul_0", {}, "kernel"),
    ],
)
def test_communication(load, name, arguments, kind):
    assert load(launch(1, 1, 9, 5, name=name, **arguments)).ops["kind"].to_list() == [kind]


def handover(consumer_start_us, **known):
    return [
        *launch(1, 10, 20, 100, stream=13),
        event("cuda_runtime", "cudaEventRecord", 30, 2, correlation=2),
        event("cuda_runtime", "cudaStreamWaitEvent", 40, 2, correlation=3),
        event("cuda_sync", "Stream Wait Event", 40, 1, correlation=3, stream=7, **known),
        *launch(4, 50, consumer_start_us, 10),
    ]


def test_a_stated_edge_is_kept(load):
    trace = load(handover(121, wait_on_stream=13, wait_on_cuda_event_record_corr_id=2))
    assert trace.calls["stream", "event"].rows()[1:3] == [(13, 2), (7, 2)]
    assert not trace.info.notices


def test_an_inferred_edge_must_fit_the_times(load):
    unknown = {"wait_on_stream": -1, "wait_on_cuda_event_record_corr_id": -1}
    assert load(handover(121, **unknown)).calls["stream", "event"].rows()[1:3] == [(13, 2), (7, 2)]
    early = load(handover(60, **unknown))
    assert early.calls["stream", "event"].rows()[1:3] == [(None, 2), (7, None)]
    assert "enable_cuda_sync_events" in early.info.lacks[Lack.EVENT_EDGES]


def test_a_stream_sync_waited_for_the_stream_that_released_it(load):
    sync = event("cuda_runtime", "cudaStreamSynchronize", 40, 82, correlation=3)
    trace = load([*launch(1, 10, 20, 100, stream=13), *launch(2, 20, 30, 500), sync])
    assert trace.calls.filter(kind="stream_sync")["stream"].to_list() == [13]


def test_a_call_newer_than_the_profiler_is_known_by_its_work(load):
    call, kernel = launch(1, 1, 9, 5)
    assert load([call | {"name": "INVALID"}, kernel], distributedInfo={"rank": 3}).calls["kind"].to_list() == ["launch"]


def test_a_cpu_only_trace_says_so(load):
    trace = load([event("cpu_op", "aten::add", 1, 2)], distributedInfo={"rank": 3})
    assert "ProfilerActivity.CUDA" in trace.info.lacks[Lack.GPU_ACTIVITY]
    assert trace.info.rank == 3


@pytest.mark.parametrize("block_bytes", [7, 64, 1000])
def test_the_blocks_of_the_stream_may_end_anywhere(tmp_path, monkeypatch, block_bytes):
    name = 'a"}, {"ph": ]\\'
    events = [each for at in range(1, 30) for each in launch(at, at * 10, at * 10 + 6, 3, name=name, x=[{}, {"a": 1}])]
    content = {
        "note": '"traceEvents": [',
        "traceEvents": events,
        "deviceProperties": [{"id": 0, "name": "A"}, {"b": 1}],
    }
    file = written(tmp_path / "trace.json", json.dumps(content))
    whole = load_trace(file)
    monkeypatch.setattr(stream, "BLOCK_BYTES", block_bytes)
    assert_same(load_trace(file), whole)
    assert (whole.ops["name"].to_list(), whole.devices["name"].to_list()) == ([name] * 29, ["A"])


def test_the_profilers_own_lapses_are_forgiven(tmp_path):
    text = json.dumps(launch(1, 1, 9, 5, name="NAME", bandwidth="RATE")).encode()
    text = text.replace(b"NAME", b"inf C:\\Users\t\xff").replace(b'"RATE"', b"inf")[:-1] + b",]"
    trace = load_trace(written(tmp_path / "trace.json", b"\xef\xbb\xbf" + text))
    assert trace.ops["name"].to_list() == ["inf C:\\Users \ufffd"]


@pytest.mark.parametrize(
    ("direction", "source", "target", "expected"),
    [
        ("HtoD", "pageable", "device", ("Memcpy HtoD (Pageable -> Device)", "h2d", "pageable")),
        ("DtoH", "device_static", "pinned", ("Memcpy DtoH (Device Static -> Pinned)", "d2h", "pinned")),
        (9, "pinned", "pageable", ("Memcpy HtoH (Pinned -> Pageable)", "h2h", None)),
        (0, "pinned", "device", ("Memcpy HtoD (Pinned -> Device)", "h2d", "pinned")),
    ],
)
def test_the_cupti_monitor_gives_a_copys_direction_in_its_arguments(load, direction, source, target, expected):
    trace = load([event("gpu_memcpy", "Memcpy", 9, 5, copy_kind=direction, src_kind=source, dst_kind=target)])
    assert trace.ops.select("name", "kind", "host_memory").row(0) == expected


def test_a_lane_for_display_is_no_stream(load):
    call, kernel = launch(1, 1, 9, 5, stream=9001)
    kernel["args"]["original_stream"] = 13
    assert load([call, kernel]).ops["stream"].to_list() == [13]


def test_the_python_exporter_misplaces_the_count_of_multiprocessors(load):
    for given, expected in ((132, (132, None)), (2048, (None, 2048))):
        trace = load(launch(1, 1, 9, 5), deviceProperties=[{"id": 0, "maxThreadsPerMultiprocessor": given}])
        assert trace.devices.select("sm_count", "threads_per_sm").row(0) == expected


def test_a_copy_of_unknown_direction_stays_unknown(load):
    def read(name):
        call = event("cuda_runtime", "cudaMemcpyAsync", 1, 5, correlation=1)
        copy = event("gpu_memcpy", name, 9, 5000, 7, 0, correlation=1, stream=7, copy_kind=0, src_kind="unknown")
        trace = load([call, copy, event("cuda_runtime", "cudaDeviceSynchronize", 7, 5004, correlation=2)])
        return trace.ops["kind"].item(), Lack.COPY_DIRECTIONS in trace.info.lacks, diagnose(trace, Settings()).verdict

    assert read("Memcpy") == ("copy", True, "inconclusive")
    assert read("CopyDeviceToDevice") == ("d2d", False, "healthy")


def test_in_an_old_trace_a_users_range_is_not_taken_for_an_operator(tmp_path):
    ranges, operators = ["Backward", "Trainer::step", "TorchServe"], ["aten::mm", "MmBackward0", "AddmmBackward"]
    events = [event("cpu_op", name, 10 * number, 5) for number, name in enumerate(ranges + operators, 1)]
    trace = load_trace(profile_file(tmp_path / "old.json", [*events, *launch(1, 100, 110, 5)]))
    assert trace.ranges["name"].to_list() == ranges


def test_an_operator_names_its_call_on_a_clock_that_is_negative(tmp_path):
    events = [event("cpu_op", "aten::mm", -100, 50), event("cpu_op", "aten::inner", -95, 40), *launch(1, -90, -80, 5)]
    trace = load_trace(profile_file(tmp_path / "trace.json", events))
    assert trace.sites["operator"].gather(trace.calls["site"]).to_list() == ["aten::mm"]
