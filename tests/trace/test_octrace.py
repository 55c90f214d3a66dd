"""The `.octrace` file. `data/formats` has a sample of each format version, with a digest of every column in it.

The version 1 sample joins two unrelated recordings, a timing pass and a race pass, so that every table has rows.
The version 2 sample is a recording with the host's samples.
"""

import dataclasses
import hashlib
import json
import zipfile

import folders
import polars as pl
import pytest

from overlapcheck.errors import BadTraceError, NewerFormatError, OverlapcheckError
from overlapcheck.trace.model import Trace, TraceInfo, make_trace
from overlapcheck.trace.octrace import FORMAT_VERSION, read_octrace, write_octrace

SAMPLES = folders.DATA / "formats"


def contents(trace):
    found = {}
    for prefix, part in [("", trace)] + ([("races/", trace.race_trace)] if trace.race_trace else []):
        info = json.loads(json.dumps(dataclasses.asdict(part.info)))
        found |= {f"{prefix}info.{name}": value for name, value in info.items()}
        for name, table in part.tables().items():
            for column in table if len(table) else ():
                found[f"{prefix}{name}.{column.name}"] = hashlib.sha256(repr(column.to_list()).encode()).hexdigest()[
                    :12
                ]
    return found


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_version_opens_whole(version):
    expected = json.loads((SAMPLES / f"v{version}.json").read_text())
    found = contents(read_octrace(SAMPLES / f"v{version}.octrace"))
    assert {name: found.get(name) for name in expected} == expected


def test_writing_loses_nothing(tmp_path):
    trace = read_octrace(SAMPLES / "v1.octrace")
    write_octrace(trace, tmp_path / "copy.octrace")
    assert contents(read_octrace(tmp_path / "copy.octrace")) == contents(trace)


def test_what_a_later_writer_adds_within_the_version_is_passed_over(tmp_path):
    manifest = {"format": "octrace", "version": FORMAT_VERSION, "info": {"source": "test", "added_later": 1}}
    with zipfile.ZipFile(tmp_path / "file", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.writestr("added_later.parquet", "")
        with archive.open("threads.parquet", "w") as member:
            pl.DataFrame({"tid": [7], "added_later": [1]}).write_parquet(member)
    trace = read_octrace(tmp_path / "file")
    assert (trace.info, trace.threads["tid"].to_list()) == (TraceInfo("test"), [7])


def test_host_samples_survive_the_file(tmp_path):
    trace = make_trace(
        TraceInfo("test"),
        samples=pl.DataFrame({"start_ns": [5, 1], "end_ns": [9, 5], "frame": [1, 0], "state": ["gil_wait", "io"]}),
        frames=pl.DataFrame({"parent": [None, 0], "function": ["main", "load"]}),
        processes=pl.DataFrame({"pid": [2], "parent": [1], "role": ["loader"]}),
    )
    write_octrace(trace, tmp_path / "host.octrace")
    read = read_octrace(tmp_path / "host.octrace")
    assert read.samples["state"].to_list() == ["io", "gil_wait"]
    assert all(table.equals(trace.tables()[name]) for name, table in read.tables().items())


def test_a_trace_is_built_without_the_host_tables():
    tables = list(read_octrace(SAMPLES / "v1.octrace").tables().values())
    assert Trace(TraceInfo("test"), *tables[:12], None).samples.is_empty()


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    target = tmp_path / "kept.octrace"
    target.write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OverlapcheckError, match="No space left"):
        write_octrace(read_octrace(SAMPLES / "v1.octrace"), target)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("kept.octrace", b"old")]


@pytest.mark.parametrize(
    ("manifest", "error", "text"),
    [
        ({"format": "octrace", "version": FORMAT_VERSION + 1}, NewerFormatError, "Upgrade"),
        ({"format": "something else"}, BadTraceError, "not an .octrace"),
    ],
)
def test_a_newer_file_and_a_foreign_one_are_different_errors(tmp_path, manifest, error, text):
    with zipfile.ZipFile(tmp_path / "file", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
    with pytest.raises(error, match=text):
        read_octrace(tmp_path / "file")
