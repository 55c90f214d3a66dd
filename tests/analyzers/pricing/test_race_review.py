"""What a race pass adds to the speed advice."""

import pytest
from racebuilder import Pass
from tracebuilder import finding, raised


def chunks(streams=4, waits=True, watched=True, shared=False, after_wait=None, state=None, feeds=False):
    p = Pass(watched=watched)
    sources, results = ([p.pinned(line=1) for _ in range(5)] for _ in range(2))
    devices = [p.alloc(line=2)] * 4 if shared else [p.alloc(line=2) for _ in range(4)]
    carried = [p.alloc(line=3) for _ in range(5)]
    for _ in p.steps():
        for n, device in enumerate(devices):
            stream = 1 + n % streams
            p.send(device, results[n - 1] if feeds else sources[n], stream, 2, line=10)
            extra = {"read": ([carried[n]], [carried[n + 1]]), "update": ([], carried[:1]), None: ([], [])}[state]
            p.kernel(3, stream, extra[0], [device, *extra[1]], line=11)
            p.fetch(device, results[n], stream, 2, line=12)
            if waits:
                p.sync(stream, line=13)
            if after_wait:
                after_wait(p, results[n], sources[n + 1])
    return p


def test_independent_chunks_prove_the_advice():
    found = finding(chunks().both_runs(), "early-sync")
    assert (found.severity, found.confidence, found.assumptions) == ("warning", "proven", ())


def test_an_unwatched_download_keeps_the_assumption():
    found = finding(chunks(watched=False).both_runs(), "early-sync")
    assert found.confidence == "likely" and found.assumptions


@pytest.mark.parametrize(("line", "place"), [(14, "at program.py:14"), (None, "after this wait")])
def test_a_wait_whose_data_the_host_uses_is_deferred(line, place):
    found = finding(chunks(after_wait=lambda p, result, _: p.touch(result, line=line)).both_runs(), "early-sync")
    assert found.fix.startswith(f"The host reads the downloaded data {place}. So the wait cannot simply go.")
    assert found.confidence == "likely"


@pytest.mark.parametrize(("options", "rule"), [({}, "early-sync"), ({"streams": 1, "waits": False}, "single-stream")])
def test_a_shared_buffer_is_named(options, rule):
    found = finding(chunks(shared=True, **options).both_runs(), rule)
    assert found.fix.startswith(
        "Double-buffer first: the chunks share the 1 MiB device buffer allocated at program.py:2"
    )
    assert found.confidence == "likely"


@pytest.mark.parametrize(
    "options",
    [
        {"state": "read"},
        {"feeds": True},
        {"after_wait": lambda p, result, source: (p.touch(result, line=14), p.touch(source, "write", line=14))},
    ],
)
def test_the_advice_is_withdrawn_where_a_result_feeds_the_next_chunk(options):
    p = chunks(**options)
    assert "early-sync" in raised(p.both_runs(dropped_records=1))
    assert "early-sync" not in raised(p.both_runs())


def test_a_value_that_the_host_reads_stays_on_the_gpu():
    p = Pass(watched=True)
    loss, on_host = p.alloc(4), p.pinned(4)
    for _ in p.steps():
        for _ in range(4):
            p.host(1), p.kernel(1, writes=[loss], line=1)
            p.fetch(loss, on_host, ms=0.002, bytes=4, line=2), p.sync(1, line=2), p.touch(on_host)
    found = finding(p.both_runs(), "early-sync")
    assert found.fix.startswith("The host uses the value after this wait") and "on the GPU" in found.fix


def test_one_stream_of_independent_chunks_is_proven():
    assert finding(chunks(streams=1, waits=False).both_runs(), "single-stream").confidence == "proven"


@pytest.mark.parametrize("state", ["read", "update"])
def test_kernels_that_carry_state_stay_in_order(state):
    found = finding(chunks(streams=1, waits=False, state=state).both_runs(), "single-stream")
    assert found.fix.startswith("Keep the kernels in order") and "program.py:3" in found.fix


def test_a_device_wait_is_told_which_edge_it_stands_for():
    p = Pass(watched=True)
    buffers = [(p.pinned(), p.alloc(), p.pinned()) for _ in range(4)]
    for _ in p.steps():
        for source, device, result in buffers:
            p.send(device, source, 1, 2, line=1), p.sync(line=2)
            p.kernel(3, 2, writes=[device], line=3), p.sync(line=2)
            p.fetch(device, result, 3, 2, line=4)
    found = finding(p.both_runs(), "broad-sync")
    assert "It orders the upload at program.py:1 before the kernel at program.py:3" in found.fix
    assert found.confidence == "proven"


@pytest.mark.parametrize("shared", [False, True])
def test_a_barrier_that_carries_data_needs_events_first(shared):
    p = Pass(blocking=range(1, 5))
    buffers = [(p.pinned(), p.alloc(), p.alloc()) for _ in range(4)]
    for _ in p.steps():
        for stream, (host, device, flag) in enumerate(buffers, 1):
            flag = buffers[0][2] if shared else flag
            p.access(p.memset(0, line=1), "write", flag)
            (
                p.send(device, host, stream, 2),
                p.kernel(3, stream, writes=[device, flag]),
                p.fetch(device, host, stream, 2),
            )
    found = finding(p.both_runs(), "default-stream-barrier")
    assert (found.fix.startswith("Add events first"), found.confidence) == (shared, "likely" if shared else "proven")
