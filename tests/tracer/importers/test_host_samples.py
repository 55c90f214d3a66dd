"""What the host ran, from imported traces. The nsys rows have the shapes that nsys 2025.3 writes."""

import json

import polars as pl
from importer_samples import DATA, edited_export, event, launch, profile_file

from overlapcheck.tracer.load import load_trace

THREAD = "(SELECT globalTid FROM CUPTI_ACTIVITY_KIND_RUNTIME LIMIT 1)"
AFTER = "(SELECT max(end) FROM CUPTI_ACTIVITY_KIND_RUNTIME)"
TICKS = "WITH RECURSIVE tick(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM tick WHERE n < 9)"


def stacks(trace):
    """Milliseconds by state and stack, outermost frame first."""

    def path(row):
        parent, function, library = trace.frames.select("parent", "function", "library").row(row)
        return (*(() if parent is None else path(parent)), f"{library}:{function}" if library else function)

    assert trace.samples.filter(pl.col("start_ns") < pl.col("end_ns").shift().over("pid", "tid")).is_empty()
    times = trace.samples.group_by("state", "frame").agg((pl.col("end_ns") - pl.col("start_ns")).sum())
    return {(state, *path(row)): round(time_ns / 1e6, 1) for state, row, time_ns in times.rows()}


def test_pytorchs_python_events_and_operators_nest(tmp_path):
    events = [
        *launch(1, 0, 10, 90),
        *launch(2, 10_000, 10_010, 90),
        event("python_function", "train.py(3): collate", 1000, 8000),
        event("python_function", "<built-in method stack of type object at 0x7f>", 6000, 3000),
        event("cpu_op", "aten::stack", 7000, 2000),
        event("python_function", "Python GC", 9200, 500),
    ]
    trace = load_trace(profile_file(tmp_path / "trace.json", events))
    assert {stack: ms for stack, ms in stacks(trace).items() if stack[1] == "collate"} == {
        (None, "collate"): 5,
        (None, "collate", "<built-in>:stack"): 1,
        (None, "collate", "<built-in>:stack", "torch:aten::stack"): 2,
    }
    assert trace.frames.filter(function="collate").select("file", "line").rows() == [("train.py", 3)]
    assert (trace.collections["end_ns"] - trace.collections["start_ns"]).to_list() == [500_000]


def test_without_python_events_annotations_stand_in(tmp_path):
    loading = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
    events = [*launch(1, 0, 10, 90), *launch(2, 10_000, 10_010, 90)]
    events += [event("user_annotation", "ProfilerStep#7", 0, 10_000), event("user_annotation", loading, 1000, 8000)]
    found = stacks(load_trace(profile_file(tmp_path / "trace.json", events)))
    assert found[None, "torch:ProfilerStep", f"torch:{loading}"] == 8


def test_a_real_pytorch_trace_shows_the_users_function():
    assert any("step" in stack for stack in stacks(load_trace(DATA / "torch_prefetch.pt.trace.json.xz")))


def test_native_samples_give_way_to_os_calls(tmp_path):
    script = f"""
        INSERT INTO StringIds VALUES (90000, 'decode(int)'), (90001, '/srv/app'), (90002, 'main'), (90003, 'read');
        CREATE TABLE COMPOSITE_EVENTS (id, start, globalTid, cpuCycles);
        INSERT INTO COMPOSITE_EVENTS {TICKS} SELECT n, {AFTER} + n * 1000000, {THREAD}, 1 FROM tick;
        CREATE TABLE SAMPLING_CALLCHAINS (id, symbol, module, kernelMode, stackDepth);
        INSERT INTO SAMPLING_CALLCHAINS SELECT id, 90000, 90001, 0, 0 FROM COMPOSITE_EVENTS;
        INSERT INTO SAMPLING_CALLCHAINS SELECT id, 90002, 90001, 0, 1 FROM COMPOSITE_EVENTS;
        CREATE TABLE OSRT_API (start, end, globalTid, nameId, callchainId);
        INSERT INTO OSRT_API VALUES ({AFTER} + 9200000, {AFTER} + 12200000, {THREAD}, 90003, 1);
        CREATE TABLE OSRT_CALLCHAINS (id, symbol, module, kernelMode, stackDepth);
        INSERT INTO OSRT_CALLCHAINS VALUES (1, 90002, 90001, 0, 0);
    """
    found = stacks(load_trace(edited_export(tmp_path, script)))
    assert found == {("running", "main", "decode"): 9.7, ("io", "main", "libc:read"): 3}


def test_python_samples_take_their_state_from_the_gils_trace(tmp_path):
    frames = [{"Function": 90000, "File": 90001, "Line": 4}, {"Function": 90002, "File": 90001, "Line": 9}]
    sample = json.dumps({"Python Periodic Sampling": {"Thread state": "Running", "Frames": frames}})
    script = f"""
        INSERT INTO StringIds VALUES (90000, 'prepare'), (90001, '/home/me/train.py'), (90002, '&lt;module&gt;');
        INSERT INTO NVTX_EVENTS (start, end, eventType, globalTid, domainId, text) VALUES
            (1, NULL, 75, {THREAD}, 8, 'Python Periodic Sampling'), (1, NULL, 75, {THREAD}, 9, 'GIL Trace'),
            ({AFTER} + 500000, {AFTER} + 3500000, 59, {THREAD}, 9, 'Waiting for GIL');
        INSERT INTO NVTX_EVENTS (start, eventType, globalTid, domainId, jsonText)
        {TICKS} SELECT {AFTER} + n * 1000000, 34, {THREAD}, 8, '{sample}' FROM tick;
    """
    trace = load_trace(edited_export(tmp_path, script))
    assert stacks(trace) == {("running", "<module>", "prepare"): 7, ("gil_wait", "<module>", "prepare"): 3}
    assert trace.frames.select("file", "line").rows() == [("train.py", 9), ("train.py", 4)]
    assert "Waiting for GIL" not in trace.ranges["name"].to_list()
