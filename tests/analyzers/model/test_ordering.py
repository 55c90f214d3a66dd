import pytest
from tracebuilder import Program

from overlapcheck.analyzers.model.ordering import build_ordering
from overlapcheck.analyzers.window.activity import gather_activity
from overlapcheck.analyzers.window.windows import whole_trace
from overlapcheck.trace.kinds import NOT_READY


def ordered(program, first, second):
    """Whether the graph guarantees that one operation ends before the other starts."""
    trace = program.trace()
    activity = gather_activity(trace, whole_trace(trace))
    ordering = build_ordering(activity)
    correlations = list(activity.op_column("correlation"))
    a, b = (ordering.nodes.of_op[[correlations.index(op["correlation"])]] for op in (first, second))
    return ordering.last_before(a)[b[0]] == a[0]


@pytest.mark.parametrize(("stream", "expected"), [(1, True), (2, False)])
def test_only_one_stream_runs_in_order(stream, expected):
    p = Program()
    assert ordered(p, p.kernel(1, 1), p.kernel(1, stream)) == expected


@pytest.mark.parametrize("streams", [(0, 1), (1, 0)])
@pytest.mark.parametrize("blocking", [True, False])
def test_the_legacy_stream_fences_blocking_streams_only(streams, blocking):
    p = Program(blocking=[1] if blocking else [])
    assert ordered(p, p.kernel(1, streams[0]), p.kernel(1, streams[1])) == blocking


def test_blocking_streams_are_ordered_only_through_legacy_work():
    p = Program(blocking=[1, 2])
    first, beside = p.kernel(1, 1), p.kernel(1, 2)
    p.memset(0)
    after = p.kernel(1, 2)
    assert not ordered(p, first, beside)
    assert ordered(p, first, after)


def test_a_wait_binds_to_the_latest_record_before_it():
    p = Program()
    covered = p.kernel(1, 1)
    p.record(7, 1), p.wait(2, 7)
    later = p.kernel(1, 1)
    p.record(7, 1)
    consumer = p.kernel(1, 2)
    assert ordered(p, covered, consumer)
    assert not ordered(p, later, consumer)


@pytest.mark.parametrize(("waited", "expected"), [({}, True), ({"stream": 1}, True), ({"stream": 3}, False)])
def test_a_host_wait_orders_what_it_covers(waited, expected):
    p = Program()
    first = p.kernel(1, 1)
    p.sync(**waited)
    assert ordered(p, first, p.kernel(1, 2)) == expected


@pytest.mark.parametrize(("result", "expected"), [(0, True), (NOT_READY, False)])
def test_only_a_successful_query_orders(result, expected):
    p = Program()
    first = p.kernel(1, 1)
    p.record(7, 1), p.host(2), p.call("cuEventQuery", event=7, result=result)
    assert ordered(p, first, p.kernel(1, 2)) == expected


@pytest.mark.parametrize("pageable", [True, False])
def test_a_synchronous_upload_may_return_early_from_pageable_memory(pageable):
    p = Program()
    assert ordered(p, p.upload(1, 0, blocking=True, pageable=pageable), p.kernel(1, 2)) != pageable


def test_a_free_that_happens_to_wait_orders_nothing():
    p = Program()
    first = p.kernel(1, 1)
    p.call("cuMemFree", p.drained())
    assert not ordered(p, first, p.kernel(1, 2))


def test_a_device_wait_covers_its_own_context():
    p = Program()
    first = p.kernel(1, 1)
    p.device = 1
    p.kernel(1, 2), p.sync()
    assert not ordered(p, first, p.kernel(1, 2))
