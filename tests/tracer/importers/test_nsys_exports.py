import dataclasses
import gzip
import json
import sqlite3
import tarfile
from collections import Counter
from contextlib import closing

import polars as pl
import pytest
from importer_samples import (
    DATA,
    JSON_LINES,
    PARQUET,
    SQLITE,
    assert_same,
    assert_sound,
    edited_export,
    unpacked,
    written,
    zstd,
)

from overlapcheck.trace.kinds import Lack, Library
from overlapcheck.tracer.importers.nsys import sqlite
from overlapcheck.tracer.load import load_trace

ROLE_STREAMS = DATA / "pycuda_role_streams.sqlite.xz"
API, KERNEL, COPY = (f"CUPTI_ACTIVITY_KIND_{name}" for name in ("RUNTIME", "KERNEL", "MEMCPY"))
THREAD = f"(SELECT globalTid FROM {API} LIMIT 1)"


@pytest.fixture(scope="module")
def reference():
    return load_trace(SQLITE)


def test_a_real_export(reference):
    assert_sound(reference)
    assert Counter(reference.ops["kind"]) == {"h2d": 24, "kernel": 24, "d2h": 24}
    upload, kernel = reference.ops.head(2).to_dicts()
    assert (upload["start_ns"], upload["bytes"], upload["host_memory"]) == (1291769028, 64 << 20, "pinned")
    assert (kernel["name"], kernel["blocks"], kernel["block_threads"], kernel["registers"]) == (
        "smooth",
        65536,
        256,
        16,
    )
    assert reference.calls["name"][upload["call"]] == "cuMemcpyHtoDAsync"
    assert reference.calls.filter(kind="stream_sync")["stream"].head(4).to_list() == [13, 14, 15, 16]
    assert set(reference.streams["kind"]) == {"non_blocking"}
    assert reference.devices.select("name", "sm_count", "threads_per_sm").rows() == [("NVIDIA H200", 132, 2048)]
    assert Counter(reference.ranges["name"]) == {"warmup": 1, "step": 5}
    assert (reference.info.source, reference.info.library) == ("nsys 2025.3 SQLite export", Library.PYCUDA)
    assert "--python-backtrace" in reference.info.lacks[Lack.SOURCE_LINES]


@pytest.mark.parametrize(
    "compress", [bytes, gzip.compress, zstd.compress, lambda raw: gzip.compress(zstd.compress(raw))]
)
def test_content_decides_and_not_the_name(reference, tmp_path, compress):
    assert_same(load_trace(written(tmp_path / "a b?#%20[1].csv", compress(unpacked(SQLITE)))), reference)


def test_nothing_is_written_beside_the_input(reference, tmp_path):
    file = edited_export(tmp_path, "PRAGMA journal_mode = WAL;")
    before = file.read_bytes(), tmp_path.stat().st_mtime_ns
    file.chmod(0o444)
    tmp_path.chmod(0o555)
    assert_same(load_trace(file), reference)
    assert (file.read_bytes(), tmp_path.stat().st_mtime_ns) == before
    tmp_path.chmod(0o755)


def test_a_long_table_is_read_in_pieces(reference, monkeypatch):
    monkeypatch.setattr(sqlite, "_PIECE_ROWS", 50)
    assert_same(load_trace(SQLITE), reference)


def test_parquet_agrees_with_sqlite(reference, tmp_path):
    assert_same(load_trace(PARQUET), reference)
    with tarfile.open(PARQUET) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            written(tmp_path / member.name.split("/")[-1], archive.extractfile(member).read())
    assert_same(load_trace(tmp_path), reference)


def test_json_agrees_with_sqlite(reference):
    trace = load_trace(JSON_LINES)
    assert_same(trace, reference, ["calls", "ops", "ranges"])
    assert Lack.STREAM_FLAGS in trace.info.lacks


def test_json_lines_of_table_rows_agree_with_sqlite(reference, tmp_path):
    with closing(sqlite3.connect(edited_export(tmp_path))) as database:
        database.row_factory = sqlite3.Row
        tables = [row[0] for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        rows = [{**row, "table": table} for table in tables for row in database.execute(f"SELECT * FROM {table}")]
    lines = (json.dumps({key: value for key, value in sorted(row.items()) if value is not None}) for row in rows)
    assert_same(load_trace(written(tmp_path / "report.jsonl", "\n".join(lines))), reference)


@pytest.mark.parametrize("script", ["", "ALTER TABLE CUPTI_ACTIVITY_KIND_CUDA_EVENT DROP COLUMN eventSyncId"])
def test_each_wait_binds_to_a_record_on_the_stream_before_it(tmp_path, script):
    latest, edges = {}, Counter()
    for kind, stream, event in (
        load_trace(edited_export(tmp_path, script, ROLE_STREAMS)).calls["kind", "stream", "event"].rows()
    ):
        if kind == "event_record":
            latest[event] = stream
        elif kind == "stream_wait":
            edges[latest[event], stream] += 1
    assert edges == {(13, 14): 24, (14, 15): 24}


def test_a_wait_without_its_record_is_an_unknown_edge(tmp_path):
    trace = load_trace(edited_export(tmp_path, "DROP TABLE CUPTI_ACTIVITY_KIND_CUDA_EVENT", ROLE_STREAMS))
    assert trace.calls.filter(kind="stream_wait")["event"].to_list() == [None] * 48
    assert "--cuda-event-trace" in trace.info.lacks[Lack.EVENT_EDGES]


def test_captured_launches_did_not_run():
    trace = load_trace(DATA / "torch_graph.sqlite.xz")
    assert trace.calls.filter(kind="captured").height == 1000
    assert trace.ops.filter(kind="graph").height == trace.calls.filter(kind="graph_launch").height == 7
    assert trace.info.library is Library.PYTORCH


def test_ids_belong_to_their_process_and_the_gpu_to_both():
    trace = load_trace(DATA / "two_processes.sqlite.xz")
    assert trace.ops["pid"].n_unique() == 2
    assert trace.calls["pid"].gather(trace.ops["call"]).equals(trace.ops["pid"])
    assert trace.devices.height == 1


def test_an_ordinal_is_mapped_to_the_physical_gpu(tmp_path):
    script = "UPDATE TARGET_INFO_GPU SET id = 5, cuDevice = 3; UPDATE TARGET_INFO_CUDA_DEVICE SET gpuId = 5"
    trace = load_trace(edited_export(tmp_path, script))
    assert set(trace.ops["device"]) == {5}
    assert trace.devices.select("device", "name").rows() == [(5, "NVIDIA H200")]


def test_of_the_environment_only_two_variables_are_read(tmp_path):
    script = f"""
        INSERT INTO META_DATA_CAPTURE VALUES ('PROCESS_0:ENVIRONMENT_VARIABLE', 'TOKEN="hunter2"');
        INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES
            (1, '', 'DeviceEnvironment', 1, 'A=hunter2;CUDA_DEVICE_MAX_CONNECTIONS=4');
        INSERT INTO StringIds VALUES (90000, 'hunter2');
        INSERT INTO PROCESSES VALUES (1, 1, 'hunter2');
        INSERT INTO ThreadNames VALUES (90000, 0, {THREAD} + 12345);
    """
    trace = load_trace(edited_export(tmp_path, script, DATA / "pycuda_launch_blocking.sqlite.xz"))
    assert trace.info.cuda_environment == {"CUDA_LAUNCH_BLOCKING": "1", "CUDA_DEVICE_MAX_CONNECTIONS": "4"}
    assert "hunter2" not in repr([dataclasses.asdict(trace.info), *(table.rows() for table in trace.tables().values())])


def test_dropped_records_are_counted(tmp_path):
    script = "INSERT INTO DIAGNOSTIC_EVENT VALUES (1, 1, 1, 2, 'CUPTI dropped 41 records. Some might be missing.', 1)"
    assert load_trace(edited_export(tmp_path, script)).info.dropped_records == 41


def test_a_driver_call_inside_a_runtime_call_leaves_one_linked_row(reference, tmp_path):
    script = f"""
        INSERT INTO StringIds VALUES (90000, 'cudaLaunchKernel_v7000');
        INSERT INTO {API} SELECT start - 10, end + 10, 0, globalTid, correlationId + 70000, 90000, 0, NULL FROM {API}
        WHERE correlationId IN (SELECT correlationId FROM {KERNEL});
    """
    trace = load_trace(edited_export(tmp_path, script))
    assert_sound(trace)
    assert trace.calls.height == reference.calls.height
    assert trace.calls["name"].gather(trace.ops.filter(kind="kernel")["call"]).to_list() == ["cudaLaunchKernel"] * 24


def test_backtraces_give_the_users_frame(tmp_path):
    frames = [{"Function": 90004, "File": 90005, "Line": 9}, {"Function": 90006, "File": 90007, "Line": 41}]
    script = f"""
        INSERT INTO StringIds VALUES (90000, 'cuLaunchKernel'), (90001, '/usr/lib/libcuda.so.1'), (90002, 'solve()'),
            (90003, '/srv/app'), (90004, 'get'), (90005, '/v/site-packages/pycuda/gpuarray.py'),
            (90006, '&lt;module&gt;'), (90007, 'pipeline.py');
        CREATE TABLE CUDA_CALLCHAINS (id, symbol, module, stackDepth);
        INSERT INTO CUDA_CALLCHAINS VALUES (3, 90000, 90001, 0), (3, 90002, 90003, 1);
        UPDATE {API} SET callchainId = 3 WHERE correlationId IN (25, 27);
        INSERT INTO NVTX_EVENTS (start, eventType, globalTid, domainId, text)
        VALUES (1, 75, {THREAD}, 2, 'Python Backtrace on CUDA');
        INSERT INTO NVTX_EVENTS (start, eventType, globalTid, domainId, jsonText)
        SELECT start, 34, globalTid, 2, '{json.dumps({"Python Backtrace on CUDA": {"Frames": frames}})}'
        FROM {API} WHERE correlationId = 25;
    """
    trace = load_trace(edited_export(tmp_path, script))
    assert trace.sites[trace.calls["site"].drop_nulls()].select("file", "line", "function", "library_frame").rows() == [
        ("pipeline.py", 41, "<module>", "get"),
        (None, None, "solve()", None),
    ]
    assert Lack.SOURCE_LINES not in trace.info.lacks


def test_absurd_values_are_left_out_and_counted(tmp_path):
    script = f"""
        UPDATE {KERNEL} SET end = start - 1 WHERE rowid = 1;
        UPDATE {KERNEL} SET start = 0, end = 0 WHERE rowid = 2;
        UPDATE {KERNEL} SET end = 'soon' WHERE rowid = 3;
        UPDATE {KERNEL} SET gridX = -4 WHERE rowid = 4;
        UPDATE {COPY} SET end = 9223372036854775807 WHERE rowid = 1;
        UPDATE StringIds SET value = CAST(x'66ff6f' AS TEXT) WHERE value = 'smooth';
        UPDATE NVTX_EVENTS SET end = NULL WHERE rowid = 6;
    """
    trace = load_trace(edited_export(tmp_path, script))
    assert_sound(trace)
    assert trace.info.notices == ("4 records have no usable times and were left out.",)
    assert trace.ops.filter(kind="kernel").select("name", "blocks").row(0) == ("f\ufffdo", None)
    assert trace.ranges.filter(~pl.col("closed"))["end_ns"].to_list() == [trace.calls["end_ns"].max()]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (f"DROP TABLE {API}", "--trace=cuda"),
        ("", "WSL"),
        (f"UPDATE {API} SET returnValue = 222", "error 222"),
        (f"DELETE FROM {API} WHERE correlationId > 9", "launched no kernel"),
    ],
)
def test_no_gpu_activity_has_a_likely_reason(tmp_path, script, reason):
    trace = load_trace(edited_export(tmp_path, f"DROP TABLE {KERNEL}; DROP TABLE {COPY}; {script}"))
    assert reason in trace.info.lacks[Lack.GPU_ACTIVITY]


def test_a_view_in_a_tables_place_is_never_run(tmp_path):
    endless = "WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start + 1 FROM n) SELECT * FROM n"
    trace = load_trace(edited_export(tmp_path, f"DROP TABLE {KERNEL}; CREATE VIEW {KERNEL} AS {endless}"))
    assert set(trace.ops["kind"]) == {"h2d", "d2h"}


def test_json_lines_that_another_tool_wrote_back(tmp_path):
    records = [json.loads(line, parse_int=float) for line in unpacked(JSON_LINES).splitlines()]
    lines = [json.dumps(dict(reversed(record.items()))) for record in records]
    assert_same(load_trace(written(tmp_path / "export.json", "\n".join(lines))), load_trace(JSON_LINES))
