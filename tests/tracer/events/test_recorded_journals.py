"""Journals from an H200, each beside what CUPTI measured of the same operations in the same run.

The CSV files hold the operations in submission order, with times from the start of the first step.
"""

import lzma

import folders
import polars as pl
import pytest

from overlapcheck.trace.octrace import read_octrace, write_octrace
from overlapcheck.tracer.events.decode import decode_events

DATA = folders.DATA / "events"


def decoded(folder, name, length=None):
    (folder / "1.events").write_bytes(lzma.decompress((DATA / f"{name}.events.xz").read_bytes())[:length])
    return decode_events(folder)


@pytest.mark.parametrize("name", ["overlapped", "narrow-kernels", "launch-blocking", "blocking-copy"])
def test_rebuilt_times_match_cupti(tmp_path, name):
    trace, truth = decoded(tmp_path, name), pl.read_csv(DATA / f"{name}-cupti.csv")
    ops = trace.ops.sort("call").tail(truth.height)
    assert ops["kind"].to_list() == truth["kind"].to_list()
    # The two tools stamp the first step's start at different moments, so only the spread of the errors counts.
    shift_ns = (ops["end_ns"] - truth["end_ns"]).median()
    assert (ops["start_ns"] - truth["start_ns"] - shift_ns).abs().max() < 50_000
    assert (ops["end_ns"] - truth["end_ns"] - shift_ns).abs().quantile(0.9) < 50_000


def test_operations_lie_between_their_call_and_the_wait_that_covers_them(tmp_path):
    trace = decoded(tmp_path, "overlapped")
    ops = trace.ops.with_columns(called_ns=trace.calls["start_ns"].gather(trace.ops["call"]))
    assert (ops["start_ns"] > ops["called_ns"]).all()
    waits = trace.calls.filter(pl.col("kind") == "stream_sync").select("stream", "start_ns", "end_ns")
    covered = ops.join(waits, on="stream", suffix="_wait").filter(pl.col("called_ns") < pl.col("start_ns_wait"))
    assert covered.height > ops.height
    assert (covered["end_ns"] < covered["end_ns_wait"]).all()


@pytest.mark.parametrize("length", [0, 10, 1500, 12_000, -5])
def test_a_journal_cut_anywhere_gives_an_incomplete_trace_that_can_be_saved(tmp_path, length):
    write_octrace(decoded(tmp_path, "overlapped", length), tmp_path / "cut.octrace")
    assert read_octrace(tmp_path / "cut.octrace").info.incomplete
