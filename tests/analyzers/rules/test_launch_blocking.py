import pytest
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
