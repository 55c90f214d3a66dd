"""Every moment of the loop counts for one step."""

import pytest
from invariants import broken_invariants
from pins import pins
from rulecases import model_of
from tracebuilder import MS, Program, finding, raised


def loading_between_ranges(steps=6):
    p = Program()
    for _ in range(steps):
        p.host(100)
        with p.range():
            p.upload(0.01, line=5), p.kernel(3, line=6), p.sync(line=7)
    return p


@pytest.mark.parametrize("settings", [{}, {"range": "step"}])
def test_the_time_between_ranges_counts(settings):
    diagnosis = loading_between_ranges().diagnose(**settings)
    (device,), window = diagnosis.devices, diagnosis.window
    assert (window.measured_ms, window.mean_ms) == pytest.approx((3, 103), rel=0.01)
    assert device.idle_ns / device.window_ns == pytest.approx(0.97, abs=0.01)
    assert (diagnosis.verdict, diagnosis.bottleneck) == ("fixable", "host")
    assert finding(diagnosis, "host-gap").saving_ms == pytest.approx(100, rel=0.01)
    assert not broken_invariants(diagnosis)


def test_a_copy_between_named_ranges_is_judged_and_leaves_the_median_alone():
    p = Program()
    for _ in range(6):
        p.upload(4, pageable=True, line=3)
        with p.range():
            p.kernel(3), p.sync()
    diagnosis = p.diagnose(range="step")
    assert (diagnosis.window.measured_ms, diagnosis.window.mean_ms) == pytest.approx((3, 7), rel=0.01)
    assert finding(diagnosis, "pageable-copy").location.line == 3


def test_a_wait_straight_after_the_range_ends_its_step():
    p = Program()
    for _ in range(6):
        with p.range():
            p.chunk(1), p.chunk(2), p.chunk(3)
        p.sync()
    diagnosis = p.diagnose()
    assert (raised(diagnosis), diagnosis.window.mean_ms) == (set(), pytest.approx(19, rel=0.01))


def test_the_first_step_is_not_charged_for_the_queue_that_warm_up_left():
    p = Program()
    for name, count in (("warmup", 5), ("step", 4)):
        for _ in p.steps(count, name, sync=False):
            p.kernel(10)
    diagnosis = p.diagnose()
    assert diagnosis.window.elapsed_ms == pytest.approx([10] * 4, rel=0.01)
    assert diagnosis.devices[0].idle_ns < 0.1 * MS


@pins("model.BACKLOG_NS")
def test_a_capture_that_begins_behind_a_full_queue_counts_from_its_own_work():
    def step_ms(wait_ms):
        p = Program()
        with p.range():
            p.kernel(5, not_before=int(wait_ms * MS))
        return model_of(p).recorded_steps.mean_ns / MS

    assert (step_ms(2), step_ms(0.5)) == pytest.approx((5, 5.5), rel=0.01)


def test_the_time_of_another_kind_of_step_is_its_own():
    p = Program()
    for _ in range(3):
        for _ in p.steps(4, "train"):
            p.kernel(5, name="backward")
        p.host(2)
        for _ in p.steps(2, "eval"):
            p.kernel(3, name="forward")
    window = p.diagnose().window
    (other,) = window.other_kinds
    assert (window.mean_ms, other.mean_ms) == pytest.approx((5, 4), rel=0.01)
    assert window.mean_ms * 12 + other.mean_ms * 6 == pytest.approx(window.margins.working_ms, rel=0.01)
    assert p.diagnose(kind=2).window.range == other.range == "eval"
