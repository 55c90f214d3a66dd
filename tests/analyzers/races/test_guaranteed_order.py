"""One test for each rule of CUDA's guaranteed order: what it orders, and what just misses."""

import pytest
from racebuilder import Pass, rules

from overlapcheck.trace.kinds import NOT_READY

RACE, CLEAN = ["missing-edge"], []


def handover(between, producer=1, consumer=2, **options):
    """One kernel writes and another reads, long enough afterwards that the timing hides any race."""
    p = Pass(**options)
    x = p.alloc()
    p.kernel(writes=[x], stream=producer, line=1)
    between(p)
    p.host(50)
    p.kernel(reads=[x], stream=consumer, line=2)
    return p


def nothing(p):
    pass


@pytest.mark.parametrize(("consumer", "expected"), [(1, CLEAN), (2, RACE)])
def test_a_stream_runs_in_order(consumer, expected):
    assert rules(handover(nothing, consumer=consumer)) == expected


@pytest.mark.parametrize(
    ("producer", "consumer", "blocking", "expected"),
    [(0, 1, [1], CLEAN), (1, 0, [1], CLEAN), (0, 1, [], RACE), (1, 0, [], RACE), (1, 2, [1, 2], RACE)],
)
def test_the_legacy_stream_fences_blocking_streams_only(producer, consumer, blocking, expected):
    assert rules(handover(nothing, producer, consumer, blocking=blocking)) == expected


def test_legacy_work_orders_two_blocking_streams():
    assert rules(handover(lambda p: p.memset(0), blocking=[1, 2])) == CLEAN


def test_a_wait_binds_to_the_latest_record_at_the_call():
    assert rules(handover(lambda p: (p.record(7, 1), p.wait(2, 7), p.record(7, 3)))) == CLEAN
    assert rules(handover(lambda p: (p.record(7, 3), p.wait(2, 7)))) == RACE
    assert rules(handover(lambda p: p.wait(2, 7))) == RACE


def test_order_passes_through_other_streams():
    assert rules(handover(lambda p: (p.edge(1, 3), p.edge(3, 2)))) == CLEAN
    assert rules(handover(lambda p: (p.edge(3, 2), p.edge(1, 3)))) == RACE


@pytest.mark.parametrize(("stream", "expected"), [(1, CLEAN), (None, CLEAN), (3, RACE)])
def test_a_host_wait_orders_what_it_covers(stream, expected):
    assert rules(handover(lambda p: p.sync(stream))) == expected


@pytest.mark.parametrize(("result", "expected"), [(0, CLEAN), (NOT_READY, RACE)])
def test_only_a_successful_query_orders(result, expected):
    assert rules(handover(lambda p: p.call("cuStreamQuery", stream=1, result=result))) == expected
    assert rules(handover(lambda p: (p.record(7, 1), p.call("cuEventQuery", event=7, result=result)))) == expected


@pytest.mark.parametrize(
    ("pinned", "blocking", "expected"), [(True, [], CLEAN), (False, [2], CLEAN), (False, [], RACE)]
)
def test_a_synchronous_pageable_upload_can_return_early(pinned, blocking, expected):
    p = Pass(blocking=blocking)
    x = p.alloc()
    p.send(x, p.pinned() if pinned else None, stream=0, blocking=True)
    p.kernel(reads=[x], stream=2)
    assert rules(p) == expected


@pytest.mark.parametrize(("api", "kind"), [("cuMemcpyDtoD", "d2d"), ("cuMemsetD8", "memset")])
def test_a_synchronous_device_copy_or_memset_does_not_wait(api, kind):
    p = Pass()
    x = p.alloc()
    p.access(p.op(api, kind, 1, 0, None), "write", x)
    p.kernel(reads=[x], stream=2)
    assert rules(p) == RACE


def test_captured_calls_order_nothing():
    def captured(p):
        p.call("cuEventRecord", stream=1, event=7, kind="captured")
        p.call("cuStreamWaitEvent", stream=2, event=7, kind="captured")

    assert rules(handover(captured)) == RACE


@pytest.mark.parametrize(("consumer", "expected"), [(1, CLEAN), (2, RACE)])
def test_a_graph_follows_its_stream_and_its_own_edges(consumer, expected):
    p = Pass()
    x = p.alloc()
    first = p.op("cuGraphLaunch", "kernel", 1, 1, "compute")
    p.tables["ops"].append(first | {"stream": 9, "start_ns": first["end_ns"], "end_ns": first["end_ns"] + 10})
    p.access(first, "write", x), p.access(first, "read", x)
    p.host(5)
    p.kernel(reads=[x], stream=consumer)
    assert rules(p) == expected


@pytest.mark.parametrize(("after_alloc", "before_free"), [(True, True), (False, True), (True, False)])
def test_stream_ordered_memory_lives_between_its_two_places(after_alloc, before_free):
    p = Pass()
    x = p.alloc(allocator="stream_ordered", stream=1)
    if after_alloc:
        p.edge(1, 2)
    p.kernel(writes=[x], stream=2)
    if before_free:
        p.edge(2, 1)
    p.free(x, stream=1)
    p.kernel(writes=[p.alloc(allocator="stream_ordered", stream=3, at=x)], stream=3)
    assert rules(p) == (CLEAN if after_alloc and before_free else ["buffer-lifetime"])


@pytest.mark.parametrize(("stream", "expected"), [(1, CLEAN), (2, ["host-race"])])
def test_a_host_function_has_its_place_in_the_stream(stream, expected):
    p = Pass()
    result = p.pinned()
    p.fetch(p.alloc(), result, stream=1)
    function = p.op("cuLaunchHostFunc", "host_function", 1, stream, None)
    with p.thread(99, join=False):
        p.now = function["start_ns"] + 1000
        p.touch(result)
    assert rules(p) == expected


@pytest.mark.parametrize(("stream", "expected"), [(1, CLEAN), (3, RACE)])
def test_a_host_function_may_tell_the_host_that_its_stream_is_done(stream, expected):
    assert rules(handover(lambda p: p.op("cuLaunchHostFunc", "host_function", 1, stream, None))) == expected


def test_destroying_a_stream_orders_nothing():
    assert rules(handover(lambda p: p.call("cuStreamDestroy", stream=1, ms=5))) == RACE


@pytest.mark.parametrize("api", ["cuStreamWaitValue32", "cuStreamWaitEvent"])
def test_a_wait_for_something_unnamed_is_an_unknown_edge(api):
    diagnosis = handover(lambda p: p.call(api, stream=2)).diagnose()
    assert not diagnosis.findings and "Undecided" in diagnosis.safety.summary
    assert rules(handover(lambda p: p.call(api, stream=3))) == RACE


@pytest.mark.parametrize("waits", [True, False])
def test_threads_may_hand_finished_work_over_unseen(waits):
    def worker(p):
        with p.thread(2):
            p.kernel(stream=3)
            p.sync(1 if waits else 3)

    p = Pass()
    x = p.alloc()
    with p.thread(2):
        p.kernel(writes=[x], stream=1)
        if waits:
            p.sync(1)
    p.kernel(reads=[x], stream=2)
    diagnosis = p.diagnose()
    assert [(f.rule, f.confidence) for f in diagnosis.findings] == ([] if waits else [("missing-edge", "likely")])
    assert ("threads wait for one another" in diagnosis.safety.summary) == waits
    assert rules(handover(worker)) == (CLEAN if waits else RACE)


def test_a_backward_thread_on_the_same_stream_is_clean():
    p = Pass()
    x = p.alloc()
    p.kernel(writes=[x])
    with p.thread(2):
        p.kernel(writes=[x])
    p.kernel(reads=[x])
    assert rules(p) == CLEAN and "Undecided" not in p.diagnose().safety.summary


def test_freeing_other_memory_excuses_no_race():
    assert rules(handover(lambda p: p.free(p.alloc()))) == RACE


def test_a_free_waits_for_the_work_on_its_own_block():
    p = Pass()
    x, result = p.alloc(), p.pinned()
    p.fetch(x, result, stream=1)
    p.free(x)
    p.touch(result)
    p.kernel(writes=[p.alloc(at=x)], stream=2)
    assert rules(p) == CLEAN


def test_a_pageable_download_has_ended_when_it_returns():
    p = Pass()
    x = p.alloc()
    p.fetch(x, stream=1)
    p.kernel(writes=[x], stream=2)
    assert rules(p) == CLEAN
    (found,) = handover(lambda p: p.fetch(p.alloc(), stream=1)).diagnose().findings
    assert found.severity == "note" and "Pinning" in found.message


def test_processes_do_not_share_addresses():
    def elsewhere(p):
        p.pid = 2

    assert rules(handover(elsewhere)) == CLEAN
