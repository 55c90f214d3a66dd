from functools import cache

import pytest
from pins import pins
from rulecases import model_of, proposals
from tracebuilder import Program, raised


def test_one_engine_and_depth_first_issue():
    p = Program(copy_engines=1)
    for _ in p.steps():
        for stream in (1, 2, 3):
            p.chunk(stream)
    diagnosis = p.diagnose()
    assert raised(diagnosis) == {"copy-engine-order"}
    assert diagnosis.window.predicted_ms == pytest.approx(19, rel=0.01)


@pytest.mark.parametrize(("kernel_ms", "expected"), [(4, {"copy-engine-order"}), (0.02, set())])
def test_a_small_upload_behind_a_large_one_matters_if_work_waits_for_it(kernel_ms, expected):
    p = Program()
    for _ in p.steps():
        p.upload(4, 1), p.upload(0.002, 2), p.kernel(kernel_ms, 2)
    assert raised(p.diagnose()) == expected


@cache
def behind_a_large_upload(ms):
    p = Program()
    for _ in p.steps():
        p.upload(4, 1), p.upload(ms, 2), p.kernel(4, 2)
    return model_of(p)


@pins("rules.LARGER_COPY_RATIO")
def test_copies_of_like_size_simply_take_turns():
    assert proposals("copy-engine-order", behind_a_large_upload(0.1))
    assert not proposals("copy-engine-order", behind_a_large_upload(0.5))
