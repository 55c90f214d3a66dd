import pytest
from hostbuilder import SampledProgram, own
from tracebuilder import Program, finding, raised


def pipeline(holds, **info):
    p = Program(**info)
    for _ in p.steps():
        for stream in (1, 2, 3):
            p.upload(2, stream), p.kernel(5, stream, holds=holds), p.download(2, stream)
    return p.diagnose()


@pytest.mark.parametrize(("environment", "confidence"), [({"CUDA_LAUNCH_BLOCKING": "1"}, "proven"), ({}, "likely")])
def test_it_is_found_with_or_without_the_variable(environment, confidence):
    diagnosis = pipeline(True, cuda_environment=environment)
    assert finding(diagnosis, "launch-blocking").confidence == confidence
    assert diagnosis.window.predicted_ms == pytest.approx(19, rel=0.01)


def test_launches_that_return_at_once_are_fine():
    assert raised(pipeline(False, cuda_environment={"CUDA_LAUNCH_BLOCKING": "0"})) == set()


def test_a_thread_locked_out_by_a_blocking_launch_needs_no_fix_of_its_own():
    p = SampledProgram(cuda_environment={"CUDA_LAUNCH_BLOCKING": "1"})
    for _ in p.steps():
        with p.thread(2, join=False):
            p.kernel(0.01, 2, holds=True, narrow=True), p.runs(0.1, own(8))
            p.runs(4, own(8), "gil_wait"), p.runs(3, own(8)), p.kernel(0.01, 2, holds=True, narrow=True)
            done_ns = p.now
        p.seen(4.2, own(9)), p.kernel(4.2, holds=True, narrow=True)
        p.now = done_ns
    diagnosis = p.diagnose()
    assert "gil-contention" not in raised(diagnosis)
    assert diagnosis.window.predicted_ms == pytest.approx(4.2, rel=0.05)
