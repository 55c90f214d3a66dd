"""Decodes bytes that the collector wrote on an H200. Only the folder names in their texts were changed."""

import lzma
import struct
from functools import cache
from pathlib import Path

import folders
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from recording_cases import with_sites

from overlapcheck.errors import RecordingError
from overlapcheck.trace.kinds import Lack, Library
from overlapcheck.tracer.cupti.decode import decode_spools
from overlapcheck.tracer.cupti.spool import Record, read_spool

DATA = folders.DATA / "recording"


@cache
def recorded(name):
    return lzma.decompress((DATA / f"{name}.spool.xz").read_bytes())


def decode(*contents):
    return decode_spools([read_spool(content) for content in contents], Path("/app"))


@pytest.fixture(scope="module")
def training():
    """Seven steps of six batches, each uploaded on a side stream and ended by loss.item()."""
    return decode(recorded("torch_prefetch_item"))


@pytest.fixture(scope="module")
def features():
    """programs/features.cu"""
    return decode(recorded("cuda_cpp_features"))


def test_every_operation_follows_its_call_on_the_same_clock_and_stream(training):
    calls = training.calls[training.ops["call"]]
    assert training.ops.height == 2242
    assert (training.ops["start_ns"] > calls["start_ns"]).all()
    assert (training.ops["stream"] == calls["stream"]).all()
    assert (training.info.library, training.info.lacks, training.info.incomplete) == (Library.PYTORCH, {}, None)


def test_uploads_have_addresses_a_stream_kind_and_a_queue(training):
    uploads = training.ops.filter(kind="h2d", host_memory="pinned").join(training.streams, "stream")
    assert uploads.select("bytes", "kind_right").unique().rows() == [(8192 * 4096 * 4, "non_blocking")]
    assert (uploads.height, uploads["source"].n_unique(), uploads["destination"].n_unique()) == (42, 6, 6)
    assert not set(uploads["queue"]) & set(training.ops.filter(kind="kernel")["queue"])


def test_each_wait_has_an_event_of_its_own(training):
    waits = training.calls.filter(kind="stream_wait")
    assert waits["event"].n_unique() == waits.height == 42
    assert set(waits["event"]) <= set(training.calls.filter(kind="event_record")["event"])


def test_the_backward_thread_gets_the_line_that_called_backward(training):
    backward = training.threads.filter(name="pt_autograd_0")["tid"].item()
    places = with_sites(training).filter(tid=backward).select("file", "line", "library_frame").unique()
    assert places.rows() == [("torch_cases.py", 34, "torch._tensor.Tensor.backward")]


def test_an_operation_that_ends_before_it_starts_is_left_out_aloud(training):
    spool = read_spool(recorded("torch_prefetch_item"))
    row, start_ns = pl.int_range(pl.len()), pl.col("start_ns")
    backwards, unfinished = row == 100, row == 200
    end_ns = pl.when(backwards).then(start_ns - 56_000).when(unfinished).then(0).otherwise("end_ns")
    spool.tables[Record.OP] = spool.tables[Record.OP].with_columns(end_ns=end_ns)
    trace = decode_spools([spool], Path("/app"))
    [notice] = set(trace.info.notices) - set(training.info.notices)
    assert trace.ops.height == training.ops.height - 2
    assert notice.startswith("CUPTI gave 1 of the GPU's operations an end before their start")


def test_the_device_is_described(training):
    described = training.devices.select("name", "sm_count", "copy_engines", "l2_bytes", "sharing")
    assert described.rows() == [("NVIDIA H200", 132, 3, 60 << 20, None)]
    assert training.devices["uuid"].null_count() == 0


def test_cupti_12_gives_the_same_tables():
    trace = decode(recorded("pycuda_cupti12"))
    assert trace.info.library == Library.PYCUDA
    assert trace.ops["kind"].to_list() == ["h2d", "kernel", "d2h"] * 4
    assert "pycuda.gpuarray.GPUArray.__mul__" in trace.sites["library_frame"]


def test_captured_calls_make_no_work_and_a_graph_launch_owns_its_nodes(features):
    assert features.calls.filter(kind="captured").height == 7
    nodes = features.ops.filter(blocks=7)
    assert features.calls[nodes["call"]]["kind"].to_list() == ["graph_launch"] * 4


def test_failures_and_queries_keep_their_results(features):
    assert features.calls.filter(pl.col("result") != 0).select("name", "result").rows() == [
        *[("cuStreamQuery", 600)] * 3,
        ("cuStreamSetAttribute", 1),
        ("cuLaunchKernel", 1),
        ("cuMemAlloc", 2),
        ("cudaMemcpy", 21),
    ]


def test_host_functions_take_their_place_in_a_stream(features):
    urgent = features.streams.filter(priority=-1)["stream"].item()
    assert features.ops.filter(stream=urgent)["kind"].to_list() == ["kernel", "kernel", "host_function"] * 3


def test_migrations_begin_inside_the_kernel_that_faults(features):
    kernel, first = features.ops.filter(kind="kernel")[-1], features.ops.filter(kind="migration")[0]
    assert kernel["start_ns"].item() < first["start_ns"].item() < kernel["end_ns"].item()


def test_policies(features):
    assert features.policies.select("setting", "scope", "bytes", "hit_ratio", "domain").rows() == [
        ("set_aside", "context", 11796480, None, None),  # the default, read back before the first window
        ("window", "graph_node", 4096, 0.25, None),
        ("set_aside", "context", 3932160, None, None),  # 1 MiB was asked for
        ("window", "stream", 1 << 20, 0.5, None),
        ("window", "stream", 1 << 36, 0.5, None),
        ("sync_domain_map", "stream", None, None, None),
        ("sync_domain", "launch", None, None, 1),
        ("reset", "context", None, None, None),
    ]


def test_a_missing_executable_costs_only_the_lines(features):
    assert list(features.info.lacks) == [Lack.SOURCE_LINES]


def test_processes_with_one_pid_stay_apart_and_share_the_device():
    trace = decode(recorded("pycuda_cupti12"), recorded("pycuda_cupti12"))
    assert trace.ops.group_by("pid").len()["len"].to_list() == [12, 12]
    assert trace.devices.height == 1


@settings(max_examples=25)
@given(st.floats(0, 1))
def test_a_file_cut_anywhere_gives_a_part_of_the_trace(share):
    content = recorded("pycuda_cupti12")
    kinds = decode(content[: int(len(content) * share)]).ops["kind"].to_list()
    assert set(kinds) <= {"h2d", "kernel", "d2h"} and len(kinds) <= 12


def test_an_unknown_type_of_record_is_skipped():
    content = recorded("pycuda_cupti12")
    newer = content[:16] + struct.pack("<IIQ", 200, 8, 16) + bytes(16) + content[16:]
    assert decode(newer).ops.equals(decode(content).ops)


def test_another_format_is_refused():
    with pytest.raises(RecordingError, match="Reinstall"):
        read_spool(b"OCSPOOL9" + bytes(100))
