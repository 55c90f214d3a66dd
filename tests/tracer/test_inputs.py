"""Folders, archives and pipes: every file is read, or named with the reason."""

import bz2
import gzip
import io
import json
import os
import shutil
import sqlite3
import sys
import tarfile
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from importer_samples import API_CSV, GPU_CSV, PARQUET, SQLITE, assert_same, launch, unpacked, written

from overlapcheck.errors import BadTraceError
from overlapcheck.trace.octrace import write_octrace
from overlapcheck.tracer.importers import archives, source
from overlapcheck.tracer.inputs import group_inputs, opened_inputs
from overlapcheck.tracer.load import load_trace

EXPORT = unpacked(SQLITE)
PROFILE = json.dumps({"traceEvents": launch(1, 1, 9, 5)}).encode()
REPORT = b"NVIDIA Tegra Profiler Report 36398880.\n"
UNFINISHED = b"U3w[END]NVIDIA Nsight Systems Stream 2025.3.1.0!\n"


def filled(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        written(folder / name, content)
    return folder


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(files, links=()):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return packed.getvalue()


def sorted_out(path):
    with opened_inputs([path]) as inputs:
        traces = [os.path.relpath(inputs.in_users_terms(str(trace[0])), path) for trace in inputs.traces]
        return traces, {os.path.relpath(each.file, path): each.reason for each in inputs.skipped}


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """No test here may leave a copy behind."""
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("scratch")))
    yield
    assert not list(folder.iterdir())


def test_a_folder_is_sorted_by_content(tmp_path):
    with closing(sqlite3.connect(tmp_path / "optuna.sqlite3")) as database:
        database.execute("CREATE TABLE trials (id)")
    ranks = {
        "rank0": PROFILE,
        "rank1.json.bz2": bz2.compress(PROFILE),
        "rank2.log": PROFILE,
        "rank3.sqlite3": EXPORT,
        "rank4.qdstrm": UNFINISHED,
        "rank5.json": b"",
        "rank6.gz": gzip.compress(PROFILE)[:12],
        "rank10.zip": zipped({"trace.json": PROFILE}),
    }
    others = {
        "config.json": b'{"lr": 0.1}',
        "settings.json": b"// no comments in JSON",
        "metrics2.jsonl": b'{"loss": 1}\n{"loss": 0.5}\n',
        "model0.pt": zipped({"model/data.pkl": b""}),
        "notes.txt": b"slow again",
    }
    filled(tmp_path, ranks | others | {"old/rank0.json": PROFILE, "code.zip": zipped({"a.py": ""}), ".hidden": PROFILE})
    traces, skipped = sorted_out(tmp_path)
    assert traces == list(ranks)
    assert skipped.pop("old") == "a folder"
    assert skipped.pop("code.zip").startswith("an archive")
    assert skipped == dict.fromkeys([*others, "optuna.sqlite3"], "not a trace")


def test_ranks_that_differ_only_in_their_suffix_all_count(tmp_path):
    assert sorted_out(filled(tmp_path, {"trace.0": PROFILE, "trace.1": PROFILE})) == (["trace.0", "trace.1"], {})


def test_a_lone_trace_says_what_lay_beside_it(tmp_path):
    trace = load_trace(filled(tmp_path, {"run.json": PROFILE, "config.json": "{}", "b.xplane.pb": "?"}))
    assert trace.info.notices[0] == "Skipped b.xplane.pb (an XPlane profile); config.json (not a trace)."


@pytest.mark.parametrize(
    ("export_s", "read", "skipped"),
    [
        (99, "run.nsys-rep", {"run.sqlite": "older than run.nsys-rep"}),
        (100, "run.sqlite", {"run.nsys-rep": "named like run.sqlite"}),
    ],
)
def test_an_export_wins_unless_its_report_is_newer(tmp_path, export_s, read, skipped):
    folder = filled(tmp_path / "in", {"run.nsys-rep": REPORT, "run.sqlite": EXPORT})
    os.utime(folder / "run.nsys-rep", (100, 100))
    os.utime(folder / "run.sqlite", (export_s, export_s))
    assert sorted_out(folder) == ([read], skipped)
    assert sorted_out(Path(shutil.make_archive(tmp_path / "job", "tar", folder))) == ([read], skipped)


def test_reports_of_one_capture_stay_together_and_give_way_to_its_export(tmp_path):
    for name in ("a", "b"):
        shutil.copy(GPU_CSV, tmp_path / f"{name}_cuda_gpu_trace.csv")
        shutil.copy(API_CSV, tmp_path / f"{name}_cuda_api_trace.csv")
    written(tmp_path / "b.sqlite", EXPORT)
    assert [len(group) for group in group_inputs([tmp_path])] == [2, 1]


def test_a_tensorboard_log_is_searched(tmp_path):
    names = [f"run/plugins/profile/10_31/worker{rank}.17.pt.trace.json" for rank in (0, 1)]
    filled(tmp_path, dict.fromkeys(names, PROFILE) | {"run/events.out.tfevents.1": b"\x18\0"})
    (tmp_path / "run/again").symlink_to(tmp_path)
    assert sorted_out(tmp_path) == (names, {"run/events.out.tfevents.1": "not a trace"})


def test_a_folder_for_each_rank_is_a_job_and_one_for_each_run_is_not(tmp_path):
    ranks = ["rank0/0907/trace.json", "rank1/0908/trace.json"]
    assert sorted_out(filled(tmp_path / "job", dict.fromkeys(ranks, PROFILE))) == (ranks, {})
    with pytest.raises(BadTraceError, match="may be different runs: after, before"):
        sorted_out(filled(tmp_path / "runs", dict.fromkeys(["before/rank0.json", "after/rank0.json"], PROFILE)))


def test_a_folder_without_traces_says_what_it_holds(tmp_path):
    with pytest.raises(BadTraceError, match=r"no trace.*profile/host.xplane.pb \(an XPlane profile\)"):
        load_trace(filled(tmp_path, {"profile/host.xplane.pb": "?", "events": "?"}))


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: gzip.compress(tarred(files))])
def test_an_archive_of_a_trace_or_of_ranks(tmp_path, pack):
    one = written(tmp_path / "one", pack({"out/run.sqlite.xz": SQLITE.read_bytes(), "__MACOSX/._run.sqlite": b"?"}))
    assert_same(load_trace(one), load_trace(SQLITE))
    job = written(tmp_path / "job", pack({"./t/rank1.json": PROFILE, "t/rank0.json": PROFILE, "t/README": b"?"}))
    assert sorted_out(job) == (["t/rank0.json", "t/rank1.json"], {"t/README": "not a trace"})
    with pytest.raises(BadTraceError, match=f"^{job} holds 2 traces"):
        load_trace(job)


def test_a_recording_that_was_zipped_again_is_still_one(tmp_path):
    write_octrace(trace := load_trace(SQLITE), tmp_path / "run.octrace")
    with zipfile.ZipFile(tmp_path / "run.octrace") as archive:
        members = {name: archive.read(name) for name in reversed(archive.namelist())}
    assert_same(load_trace(written(tmp_path / "again", zipped(members))), trace)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tarred({"../rank0.json": PROFILE}), "leads out of it"),
        (tarred({}, [("rank0.json", str(SQLITE))]), "/rank0.json is empty"),
        (tarred({"rank0.json": PROFILE, "rank1.json": PROFILE})[:1024], "cut short"),
        (tarred({"rank0.json": PROFILE})[:600], "cut short"),
        (zipped({"rank0.json": PROFILE})[:-30], "cut short"),
        (zipped({"rank0.zip": zipped({"rank0.json": PROFILE})}), "archive inside"),
        (zipped(dict.fromkeys("abcd", b"")), "limit of 3 files"),
        (zipped({"a": bytes(9 << 20)}), "expands beyond"),
    ],
    ids=["climbing", "link", "cut between", "cut within", "cut zip", "nested", "many", "large"],
)
def test_a_bad_archive_is_named_as_the_user_named_it(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    monkeypatch.setattr(source, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    with pytest.raises(BadTraceError, match=f"^{tmp_path}/job.*{cause}"):
        load_trace(written(tmp_path / "job", content))


def test_a_damaged_archive_among_others_costs_only_its_rank(tmp_path):
    bad = written(tmp_path / "rank1.zip", zipped({"trace.json": PROFILE})[:-30])
    with opened_inputs([PARQUET, bad]) as inputs:
        assert [trace[0].name for trace in inputs.traces] == ["pycuda_sync_each_chunk.parquetdir", "rank1.zip"]


def test_standard_input(monkeypatch):
    def piped(content):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return load_trace("-")

    assert piped(gzip.compress(PROFILE)).ops.height == piped(zipped({"a.json": PROFILE})).ops.height == 1
    with pytest.raises(BadTraceError, match=r"^standard input is empty"):
        piped(b"")
    monkeypatch.setattr(source, "MAX_DECOMPRESSED_BYTES", 10)
    with pytest.raises(BadTraceError, match="over the limit"):
        piped(PROFILE)


def test_rows_that_are_only_in_the_write_ahead_log_are_read(tmp_path):
    table = "CUPTI_ACTIVITY_KIND_KERNEL"
    with closing(sqlite3.connect(written(tmp_path / "run.sqlite", EXPORT), isolation_level=None)) as database:
        database.executescript(f"CREATE TABLE later AS SELECT * FROM {table}; DELETE FROM {table}")
        database.executescript(f"PRAGMA journal_mode = WAL; INSERT INTO {table} SELECT * FROM later")
        before = {file: file.read_bytes() for file in tmp_path.iterdir()}
        trace = load_trace(tmp_path)
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    assert_same(trace, load_trace(SQLITE))
    assert not trace.info.notices


@pytest.mark.parametrize("original", [SQLITE, PARQUET, GPU_CSV], ids=["sqlite", "parquet", "csv"])
def test_a_path_that_is_not_utf8_is_read(tmp_path, original):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    if original == PARQUET:
        with tarfile.open(PARQUET) as archive:
            filled(folder, {each.name: archive.extractfile(each).read() for each in archive if each.isfile()})
    else:
        written(folder / os.fsdecode(b"\xff"), EXPORT if original == SQLITE else original.read_bytes())
    assert load_trace(folder).ops.height == 72
