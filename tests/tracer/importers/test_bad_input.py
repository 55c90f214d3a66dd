import dataclasses
import gzip
import io
import json
import os
import sqlite3
import sys
import threading
import zipfile
from contextlib import closing

import polars as pl
import pytest
from importer_samples import JSON_LINES, PARQUET, SQLITE, assert_same, launch, unpacked, written, zstd

from overlapcheck.errors import BadTraceError, NewerFormatError
from overlapcheck.trace.octrace import write_octrace
from overlapcheck.tracer.importers import progress, source
from overlapcheck.tracer.importers.pytorch import stream
from overlapcheck.tracer.inputs import group_inputs
from overlapcheck.tracer.load import load_trace

PROFILE = json.dumps({"traceEvents": launch(1, 1, 9, 5)})


def database(*tables):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript("".join(f"CREATE TABLE {table} (id);" for table in tables))
        return connection.serialize()


CASES = {
    "empty": (b"", "is empty"),
    "empty and compressed": (gzip.compress(b""), "is empty"),
    "LFS pointer": ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    "prose": ("Dear diary", "not a trace"),
    "web page": ("<!DOCTYPE html><html>", "web page"),
    "other database": (database("users"), "not an nsys export"),
    "nvprof database": (database("StringTable", "CUPTI_ACTIVITY_KIND_DEVICE"), "nvprof"),
    "rocprof database": (database("rocpd_kernel_dispatch_0001"), "written by rocprof"),
    "rocprof JSON": ('{"rocprofiler-sdk-tool": [{"metadata": {}}]}', "written by rocprof"),
    "rocprof CSV": ('"Kind","Agent_Id","Correlation_Id","Start_Timestamp","End_Timestamp"\n', "written by rocprof"),
    "first rocprof's CSV": ("Index,KernelName,DispatchNs,BeginNs,EndNs,CompleteNs\n", "written by rocprof"),
    "XPlane": (b"\x0a\xd2\x09\x08\x01\x12\x0d/device:GPU:0\x1a", "XPlane profile"),
    "unfinished capture": (b"U3w[END]NVIDIA Nsight Systems Stream 2025.3.1.0!", "nsys import"),
    "nvprof text": ("==16002== NVPROF is profiling process 16002\n", "nvprof"),
    "summary": ("Time (%),Total Time (ns),Instances,Name\n100,5,1,k\n", "summary report, which has no timeline"),
    "other JSON": ('{"name": "package"}', "neither a PyTorch"),
    "other JSON list": ("[1, 2, 3]", "neither a PyTorch"),
    "a browser's trace": ('{"traceEvents": [{"ph": "X", "cat": "v8", "ts": 1}]}', "neither a PyTorch"),
    "JSON cut within its first event": (PROFILE[:30], "cut short"),
    "cut JSON lines": (unpacked(JSON_LINES)[:30000], "cut short at line"),
    "cut database": (unpacked(SQLITE)[:100000], "cut short"),
    "damaged schema": (database("users").replace(b"CREATE TABLE", b"CREATE \x81ABLE"), "damaged"),
    "a program": ("#!/usr/bin/env python\nimport cupy\n", "Record it with `overlapcheck run`"),
    "cut xz": (SQLITE.read_bytes()[:5000], "cut short"),
    "cut zstd": (zstd.compress(unpacked(SQLITE))[:5000], "cut short"),
    "cut zip": (b"PK\3\4" + bytes(40), "cut short"),
    "damaged Parquet": (unpacked(PARQUET).replace(b"PAR1", b"RAP1"), "damaged"),
    "one Parquet file": (b"PAR1....", "whole folder"),
    "deep JSON": ('{"traceEvents": [{"args": {"a": ' + "[" * 100_000, "deeper than the limit"),
    "layers": (gzip.compress(gzip.compress(gzip.compress(b"x"))), "compressed more than 2 times"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_message_names_the_file_the_cause_and_a_next_step(tmp_path, case):
    content, cause = CASES[case]
    file = written(tmp_path / "input", content)
    with pytest.raises(BadTraceError, match=cause) as caught:
        load_trace(file)
    assert str(caught.value).startswith((f"{file} ", f"{file}/"))
    assert ". " in str(caught.value)


def test_paths_that_are_no_files(tmp_path):
    for path, cause in [(tmp_path / "absent", "does not exist"), (tmp_path, "holds no trace"), (os.devnull, "device")]:
        with pytest.raises(BadTraceError, match=cause):
            load_trace(path)
    with pytest.raises(BadTraceError, match="holds no trace"):
        group_inputs([tmp_path])


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=written, args=(pipe, SQLITE.read_bytes()), daemon=True).start()
    assert load_trace(pipe).ops.height == 72


def test_expansion_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", bytes(8 << 20))
    for bomb in (zstd.compress(b"SQLite format 3\0" + bytes(8 << 20)), packed.getvalue()):
        with pytest.raises(BadTraceError, match="expands beyond the limit"):
            load_trace(written(tmp_path / "bomb", bomb))


def test_one_json_value_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "MAX_VALUE_BYTES", 1 << 20)
    with pytest.raises(BadTraceError, match="over 1 MiB"):
        load_trace(written(tmp_path / "long.json", '{"traceEvents": [{"name": "' + "x" * (4 << 20)))


@pytest.fixture(scope="module")
def trace():
    return load_trace(SQLITE)


def test_rows_are_counted_before_they_are_decoded(tmp_path, monkeypatch):
    rows = io.BytesIO()
    pl.select(start_ns=pl.repeat(1, 200_000)).write_parquet(rows)
    with zipfile.ZipFile(file := tmp_path / "run.octrace", "w") as archive:
        archive.writestr("manifest.json", "{}")
        archive.writestr("races/ops.parquet", rows.getvalue())
    (export := tmp_path / "export").mkdir()
    written(export / "StringIds.parquet", rows.getvalue())
    monkeypatch.setattr(source, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    for bomb in (file, export):
        with pytest.raises(BadTraceError, match="200,000 rows, which expand beyond the limit"):
            load_trace(bomb)


def test_a_compressed_recording_is_read(trace, tmp_path):
    write_octrace(trace, file := tmp_path / "run.octrace")
    assert_same(load_trace(written(tmp_path / "run.gz", gzip.compress(file.read_bytes()))), trace)


def test_a_newer_recording_is_named_as_the_user_named_it(tmp_path):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("manifest.json", '{"format": "octrace", "version": 999}')
    with pytest.raises(NewerFormatError, match=r"run\.gz has format version 999"):
        load_trace(written(tmp_path / "run.gz", gzip.compress(packed.getvalue())))


@pytest.mark.parametrize(
    "damage",
    [
        lambda trace: {"ops": trace.ops.with_columns(call=pl.col("call") + 1000)},
        lambda trace: {"ops": trace.ops.with_columns(end_ns=pl.col("start_ns") - 1)},
        lambda trace: {"calls": trace.calls.reverse()},
        lambda trace: {"calls": trace.calls.with_columns(site=pl.lit(0, pl.Int32))},
        lambda trace: {"info": dataclasses.replace(trace.info, dropped_records="many")},
    ],
)
def test_a_recording_that_breaks_the_schema(trace, tmp_path, damage):
    write_octrace(dataclasses.replace(trace, **damage(trace)), file := tmp_path / "run.octrace")
    with pytest.raises(BadTraceError, match="damaged"):
        load_trace(file)


def test_progress_shows_on_a_terminal_and_keeps_text_as_text(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_PATIENCE_S", 0)
    polled = threading.Event()
    with progress.progress("Reading [red]\x1b]0;x", polled.set):
        assert polled.wait(30)
    assert "Reading [red]?]0;x" in terminal.getvalue()
