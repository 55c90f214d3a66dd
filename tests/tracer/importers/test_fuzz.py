"""Whatever the damage, a load gives a message, or a sound trace that can be diagnosed."""

import json
import os

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from importer_samples import (
    API_CSV,
    GPU_CSV,
    GPU_TABLE,
    JSON_LINES,
    SQLITE,
    assert_sound,
    edited_export,
    event,
    launch,
    unpacked,
    written,
)

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.errors import BadTraceError
from overlapcheck.tracer.load import load_trace

fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "15")))

EVENTS = [
    event("user_annotation", "step", 1, 300),
    event("python_function", "train.py(3): step", 2, 200),
    event("cpu_op", "aten::add", 5, 100),
    *launch(1, 10, 20, 100, stream=13, grid=[1, 2, 3], block=[32, 1, 1], device=0, context=1),
    event("cuda_runtime", "cudaEventRecord", 30, 2, correlation=2),
    event("cuda_runtime", "cudaStreamWaitEvent", 40, 2, correlation=3),
    event("cuda_sync", "Stream Wait Event", 40, 1, correlation=3, stream=7, wait_on_stream=-1),
    event("cuda_runtime", "cudaMemcpyAsync", 50, 2, correlation=4),
    event("gpu_memcpy", "Memcpy DtoH (Device -> Pinned)", 121, 9, correlation=4, stream=7, bytes=8),
    event("cuda_runtime", "cudaStreamSynchronize", 60, 72, correlation=5),
    {"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": {"name": "main"}},
]
PROFILE = {
    "deviceProperties": [{"id": 0, "name": "A", "numSms": 8}],
    "distributedInfo": {"rank": 0},
    "traceEvents": EVENTS,
}
SAMPLES = {
    "pytorch": json.dumps(PROFILE).encode(),
    "json lines": unpacked(JSON_LINES),
    "gpu csv": GPU_CSV.read_bytes(),
    "api csv": API_CSV.read_bytes(),
    "console table": GPU_TABLE.read_bytes(),
    "sqlite": unpacked(SQLITE),
}
extremes = st.sampled_from([0, -1, 7, 2**31, 2**32 - 1, 2**62, 2**63 - 1, -(2**63)])
scalars = st.none() | st.booleans() | extremes | st.integers() | st.floats() | st.text(max_size=5)
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(st.text(max_size=2), scalars, max_size=1)
junk = st.binary(max_size=6) | st.sampled_from([b'"', b",", b"\n", b"{", b"]", b"\\", b"-", b"9" * 25, b"e9", b"."])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def assert_handled(*paths):
    try:
        trace = load_trace(paths)
    except BadTraceError as problem:
        assert not isinstance(problem.__cause__, pl.exceptions.PolarsError | pl.exceptions.PanicException)
        assert any(str(path) in str(problem) for path in paths)
    else:
        assert_sound(trace)
        assert diagnose(trace).headline


def slots(value):
    keys = range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    return [slot for key in keys for slot in [(value, key), *slots(value[key])]]


@pytest.mark.parametrize("form", SAMPLES)
@fuzz
@given(
    random=st.randoms(use_true_random=False), patches=st.lists(junk, min_size=1, max_size=3), keeps_length=st.booleans()
)
def test_damaged_bytes(folder, form, random, patches, keeps_length):
    content = bytearray(SAMPLES[form])
    for patch in patches:
        at = random.randrange(len(content))
        content[at : at + (len(patch) if keeps_length else random.randrange(9))] = patch
    assert_handled(written(folder / "sample", bytes(content)), *([GPU_CSV] if form == "api csv" else []))


@pytest.mark.parametrize("form", ["pytorch", "json lines"])
@fuzz
@given(random=st.randoms(use_true_random=False), replacements=st.lists(values, min_size=1, max_size=6))
def test_json_values_of_any_type(folder, form, random, replacements):
    records = [json.loads(line) for line in SAMPLES[form].splitlines()]
    places = [slot for record in records for slot in slots(record)]
    for replacement in replacements:
        parent, key = places[random.randrange(len(places))]
        parent[key] = replacement
    assert_handled(written(folder / "sample", "\n".join(map(json.dumps, records))))


COLUMNS = {
    "CUPTI_ACTIVITY_KIND_RUNTIME": "start end globalTid correlationId nameId returnValue callchainId",
    "CUPTI_ACTIVITY_KIND_KERNEL": "start end deviceId contextId streamId globalPid demangledName gridX blockY",
    "CUPTI_ACTIVITY_KIND_MEMCPY": "start end bytes copyKind srcKind correlationId",
    "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION": "streamId contextId eventId correlationId",
    "NVTX_EVENTS": "start end eventType globalTid textId text domainId",
    "TARGET_INFO_GPU": "name cuDevice smCount maxWarpsPerSm",
    "TARGET_INFO_CUDA_STREAM": "processId priority flag",
    "TARGET_INFO_CUDA_DEVICE": "cudaId pid",
    "StringIds": "value",
}
cells = st.sampled_from([(table, column) for table, columns in COLUMNS.items() for column in columns.split()])
literals = extremes.map(str) | st.sampled_from(["NULL", "''", "'x'", "1e300", "1.5", "x'ff00'"])


@fuzz
@given(edits=st.lists(st.tuples(cells, literals, st.integers(1, 4)), min_size=1, max_size=4))
def test_database_cells_of_any_type(folder, edits):
    script = "".join(
        f'UPDATE OR IGNORE {table} SET "{column}" = {literal} WHERE rowid % {every} = 0;'
        for (table, column), literal, every in edits
    )
    assert_handled(edited_export(folder, script))
