import numpy as np
import pytest
from modelbuilder import US, modelled, shift
from pins import pins
from tracebuilder import MS, Program

from overlapcheck.analyzers.base.arrays import where
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.recorded import TimedEdges
from overlapcheck.analyzers.proposals.wait_edits import narrow
from overlapcheck.analyzers.replay.dispatch import without_dispatch
from overlapcheck.analyzers.replay.replay import Edit, replay
from overlapcheck.trace.kinds import CallKind


def starts_ms(model, *edits):
    start = replay(model, edits).start[model.nodes.of_op]
    return pytest.approx(((start - start.min()) / MS).tolist(), abs=0.008)


@modelled
def two_launches(gap_ms, thread=1):
    p = Program()
    with p.range():
        p.kernel(20, 1, narrow=True)
        with p.thread(thread):
            p.host(gap_ms), p.kernel(1, 2, "other", narrow=True)
    return p


def test_an_added_edge_holds_its_target_back():
    model = two_launches(1)
    first, second = model.nodes.of_op[:1], model.nodes.of_op[1:]
    assert starts_ms(model, Edit(add=(TimedEdges.of(first, second, Edge.EVENT, 0.5 * MS),))) == [0, 20.5]
    assert starts_ms(model) == [0, 1]


@pytest.mark.parametrize("thread", [1, 2])
def test_host_time_is_cut_and_then_scaled_whatever_the_order_of_the_edits(thread):
    model = two_launches(10, thread)
    second = model.ops.call[1:]
    cut, halved = Edit(cut_host=((second, 4.0 * MS),)), Edit(scale_host=((second, 0.5),))
    assert starts_ms(model, cut) == [0, 6]
    assert starts_ms(model, halved) == [0, 5]
    assert starts_ms(model, cut, halved) == [0, 3] and starts_ms(model, halved, cut) == [0, 3]


def test_new_host_work_is_not_scaled_with_the_recorded_work():
    model = two_launches(10)
    second = model.ops.call[1:]
    assert starts_ms(model, Edit(add_host=((second, 2.0 * MS),)), Edit(scale_host=((second, 0.5),))) == [0, 7]


def test_cuts_add_up_to_no_more_than_the_gap():
    model = two_launches(10)
    cut = Edit(cut_host=((model.ops.call[1:], np.array([4.0 * MS])),))
    assert starts_ms(model, cut, cut) == [0, 2]
    assert starts_ms(model, cut, cut, cut) == [0, 0]


@pins("replay.DISPATCH_GAP_NS")
def test_a_call_that_is_never_made_takes_its_dispatch_with_it_but_no_other_work():
    for gap_ms, left_ms in ((0.05, 0), (0.2, 0.2)):
        model = two_launches(gap_ms)
        shorten, scale = without_dispatch(model, model.ops.call[1:])
        assert starts_ms(model, Edit(shorten=shorten, scale=scale)) == [0, left_ms]


@modelled
def device_wait_for_a_short_kernel():
    p = Program()
    p.kernel(20, 1, narrow=True), p.kernel(2, 2, "short", narrow=True), p.sync(), p.upload(1, 3)
    return p


def test_a_narrowed_wait_keeps_its_threads_latest_work():
    model = device_wait_for_a_short_kernel()
    waits = where(model.activity.calls_of(CallKind.DEVICE_SYNC))
    assert starts_ms(model, narrow(model, waits)) == [0, 0, 2.005]


@modelled
def overtaken_in_the_queue():
    """A kernel that is submitted just as the engine falls free goes before one that was waiting."""
    p = Program()
    running = p.kernel(1, 1)
    shift(p.kernel(5, 2), 5, 5)
    p.now = running["end_ns"] - p.call_ns
    shift(p.kernel(5, 3), -5, -5)
    return p


@pins("replay.TURN_KEPT_NS")
def test_a_few_microseconds_do_not_swap_two_long_kernels():
    def swapped(earlier_ms):
        model = overtaken_in_the_queue()
        start = replay(model, [Edit(scale=((model.nodes.of_op[:1], 1 - earlier_ms),))]).start[model.nodes.of_op]
        return start[2] < start[1]

    assert not swapped(10 * US)
    assert swapped(40 * US)


def test_a_device_wait_still_includes_work_that_leaves_its_stream():
    p = Program()
    for _ in p.steps():
        for _ in range(3):
            p.chunk(1), p.call("cuMemFreeAsync", stream=1)
    assert p.diagnose().window.predicted_ms == pytest.approx(19, rel=0.01)
