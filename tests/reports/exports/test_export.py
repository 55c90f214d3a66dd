"""Perfetto files are read back with Perfetto's own protobuf definitions."""

from collections import defaultdict
from dataclasses import replace

import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from reportcases import AWKWARD, awkward, inconclusive, raced, sourced

from overlapcheck.reports.exports.parquet import write_parquet
from overlapcheck.reports.exports.perfetto import write_perfetto
from overlapcheck.trace.model import TraceInfo, make_trace


def slices(diagnosis, path):
    """Each slice as (track path, start, end, name, begin event), by the format's rule that an end closes the latest."""
    write_perfetto(diagnosis, path)
    message = Trace.FromString(path.read_bytes())
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size
    tracks, names, stacks, found = {0: ()}, {}, defaultdict(list), []
    for packet in sorted(message.packet, key=lambda packet: packet.timestamp):
        names |= {name.iid: name.name for name in packet.interned_data.event_names}
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            tracks[track.uuid] = (*tracks[track.parent_uuid], track.name)
        elif packet.track_event.type == TrackEvent.TYPE_SLICE_BEGIN:
            stacks[packet.track_event.track_uuid].append(packet)
        elif packet.track_event.type == TrackEvent.TYPE_SLICE_END:
            begin = stacks[packet.track_event.track_uuid].pop()
            event = begin.track_event
            found.append((tracks[event.track_uuid], begin.timestamp, packet.timestamp, names[event.name_iid], event))
    assert not any(stacks.values())
    return found


def test_perfetto_holds_every_row_with_flows_and_findings(tmp_path):
    diagnosis = sourced()
    found, trace = slices(diagnosis, tmp_path / "t.pftrace"), diagnosis.trace
    ops = [row for row in found if row[0][-1].startswith("Stream")]
    calls = [row for row in found if row[0][-1] == "CUDA calls"]
    assert sorted(row[1:3] for row in ops) == sorted(trace.ops["start_ns", "end_ns"].rows())
    assert sorted(row[1:4] for row in calls) == sorted(trace.calls["start_ns", "end_ns", "name"].rows())
    started = {flow for *_, event in calls for flow in event.flow_ids}
    assert started == {flow for *_, event in ops for flow in event.terminating_flow_ids}
    assert len(started) == trace.ops.height
    assert calls[0][4].debug_annotations[0].string_value == "pipeline.py:41"
    assert "early-sync" in [name for track, _, _, name, _ in found if track[0] == "Findings"]


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=1, max_size=8))
def test_perfetto_keeps_slices_that_cross(tmp_path_factory, spans):
    rows = [(1, 1, start, start + length, f"r{number}") for number, (start, length) in enumerate(spans)]
    ranges = pl.DataFrame(rows, ["pid", "tid", "start_ns", "end_ns", "name"], orient="row")
    diagnosis = replace(inconclusive(), trace=make_trace(TraceInfo("test"), ranges=ranges))
    found = slices(diagnosis, tmp_path_factory.getbasetemp() / "crossing.pftrace")
    assert sorted(row[1:4] for row in found) == sorted(row[2:] for row in rows)


def test_perfetto_labels_a_race_pass(tmp_path):
    assert all("race pass" in track[0] for track, *_ in slices(raced(), tmp_path / "t.pftrace"))


def test_parquet_tables_join_up_and_keep_text_as_it_is(tmp_path):
    diagnosis = awkward()
    write_parquet(diagnosis, tmp_path)
    ops, calls, findings = (pl.read_parquet(tmp_path / f"{name}.parquet") for name in ("ops", "calls", "findings"))
    joined = ops.join(calls, "call")
    assert joined.height == diagnosis.trace.ops.height
    assert (joined["correlation"] == joined["correlation_right"]).all()
    assert ops["name"][0] == findings["message"][0] == AWKWARD


def test_parquet_has_the_same_files_and_columns_for_an_empty_trace(tmp_path):
    def schemas(diagnosis, folder):
        write_parquet(diagnosis, folder)
        return {file.name: pl.read_parquet_schema(file) for file in folder.iterdir()}

    assert schemas(inconclusive(), tmp_path / "empty") == schemas(sourced(), tmp_path / "full")
