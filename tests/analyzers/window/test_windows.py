import pytest
from tracebuilder import Program, raised

from overlapcheck.errors import OverlapcheckError
from overlapcheck.reports.wording import about_window


def test_the_outer_repeating_range_is_chosen_and_warm_up_left_out():
    p = Program()
    for name, count in (("warmup", 2), ("step", 4)):
        for _ in p.steps(count, name):
            for _ in range(3):
                with p.range("chunk"):
                    p.chunk()
    diagnosis = p.diagnose()
    assert diagnosis.window.description == 'range "step" × 4'
    assert diagnosis.devices[0].kernels == 12


def test_numbered_ranges_repeat():
    p = Program()
    for number in range(4):
        with p.range(f"ProfilerStep#{number}"):
            p.kernel(1), p.sync()
    assert len(p.diagnose().window.instance_ms) == len(p.diagnose(range="ProfilerStep").window.instance_ms) == 4


def test_without_ranges_the_repeating_calls_are_the_window():
    p = Program()
    p.host(500), p.upload(30, bytes=12345)
    for _ in range(12):
        p.chunk(), p.sync(1)
    diagnosis = p.diagnose()
    assert diagnosis.window.description.startswith("repeating call sequence")
    assert (diagnosis.window.measured_ms, diagnosis.window.predicted_ms) == pytest.approx((9, 5), rel=0.01)
    assert raised(diagnosis) == {"early-sync", "single-stream"}


def test_an_unmarked_healthy_loop_keeps_its_final_wait():
    p = Program()
    for _ in range(8):
        p.chunk(1), p.chunk(2), p.chunk(3), p.sync()
    diagnosis = p.diagnose()
    assert (diagnosis.verdict, diagnosis.window.measured_ms) == ("healthy", pytest.approx(19, rel=0.01))


def test_the_whole_trace_is_one_instance():
    p = Program()
    for _ in p.steps(3):
        p.chunk()
    assert p.diagnose(whole=True).window.instance_ms == (pytest.approx(27, rel=0.01),)


def test_an_unknown_range_suggests_the_nearest():
    p = Program()
    for _ in p.steps():
        p.kernel(1)
    with pytest.raises(OverlapcheckError, match=r'no range named "stepp"\. Its ranges include "step"'):
        p.diagnose(range="stepp")


def test_a_range_with_no_gpu_work_is_inconclusive():
    p = Program()
    with p.range("loading"):
        p.host(5)
    p.kernel(1), p.sync()
    assert "no GPU work was submitted" in p.diagnose(range="loading").headline


def test_a_row_of_stream_waits_ends_an_unmarked_step():
    p = Program()
    for _ in range(8):
        p.chunk(1), p.chunk(2), p.chunk(3), p.sync(1), p.sync(2), p.sync(3)
    assert p.diagnose().verdict == "healthy"


def test_one_slow_instance_does_not_set_the_bottleneck():
    p = Program()
    for number in p.steps(5):
        p.host(500 * (number == 0)), p.kernel(1)
    diagnosis = p.diagnose(range="step")
    assert (diagnosis.bottleneck, diagnosis.findings) == ("compute", ())


def test_start_up_is_summed_up_and_is_no_caveat():
    p = Program()
    p.upload(20, pageable=True)
    for _ in p.steps(30):
        p.kernel(1)
    diagnosis = p.diagnose()
    assert not diagnosis.caveats
    assert dict(about_window(diagnosis))["Left out"].startswith("20.0 ms of start-up (40% of the GPU's work);")
