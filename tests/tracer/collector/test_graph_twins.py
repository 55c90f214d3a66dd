"""A short graph's first launches are timed node by node, on a twin, and the later ones whole."""

import sys

import polars as pl
import pytest
from recording_cases import PROGRAMS

from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, record_program

pytestmark = pytest.mark.usefixtures("fake_gpu")


def recorded(case, **capture):
    """Every case has 40 launches of 25 kernels in its capture."""
    options = RecordOptions(capture=Capture(profiler_api=True, **capture))
    recording = record_program([sys.executable, str(PROGRAMS / "graph_twins.py"), case], options)
    assert recording.exit_status == 0
    assert recording.trace.ops.group_by("call").len()["len"].to_list() == [25] * 40
    return recording.trace


def test_later_launches_get_the_kernels_and_lines_of_the_first():
    trace = recorded("replayed")
    placed = trace.ops.filter("placed")
    assert placed.height == 8 * 25
    assert set(placed["name"]) == {"node"}
    assert all(code.endswith("# the node") for code in trace.sites["code"].gather(trace.ops["capture_site"]))
    assert placed["stream"].equals(trace.calls["stream"].gather(placed["call"]))
    # The fake driver's whole launches take 100 ns.
    assert set(placed.group_by("call").agg(ns=pl.col("end_ns").max() - pl.col("start_ns").min())["ns"]) == {100}
    assert any(notice.startswith("8 of the graph launches were timed whole") for notice in trace.info.notices)


@pytest.mark.parametrize("case", ["changed", "moved_to_another_stream", "unhurried", "replaced_again_and_again"])
def test_other_graphs_are_always_timed_node_by_node(case):
    trace = recorded(case)
    assert not trace.ops["placed"].any() and not trace.info.notices


@pytest.mark.parametrize("case", ["ended_in_mid_launch", "instantiated_in_mid_launch"])
def test_another_thread_can_break_neither_the_order_nor_cupti(case):
    assert not recorded(case).ops["placed"].any()


def test_a_graph_that_does_more_than_compute_has_no_twin(monkeypatch):
    monkeypatch.setenv("FAKE_HOST_NODES", "1")
    assert not recorded("without_a_twin").ops["placed"].any()


def test_every_node_is_timed_on_request():
    assert not recorded("without_a_twin", graph_nodes=True).ops["placed"].any()
