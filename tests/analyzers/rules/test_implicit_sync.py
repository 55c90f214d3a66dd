from functools import cache

import pytest
from pins import pins
from rulecases import model_of, proposals
from tracebuilder import Program, finding, raised


def pipeline(*calls):
    p = Program()
    for _ in p.steps():
        for stream in (1, 2, 3, 4):
            p.chunk(stream)
            for name, waits, ms in calls:
                p.call(name, p.drained() * waits, line=6, ms=ms)
    return p.diagnose()


def test_hoisting_a_free_hoists_its_allocation():
    diagnosis = pipeline(("cuMemAlloc", False, 8), ("cuMemFree", True, 0.1))
    assert "pool" in finding(diagnosis, "implicit-sync").fix
    assert diagnosis.window.predicted_ms == pytest.approx(24, rel=0.01)


def test_slow_pinning_in_the_loop():
    assert finding(pipeline(("cuMemHostAlloc", False, 9)), "implicit-sync").fix.startswith("Pin once and reuse")


def test_an_allocation_that_stalls_nothing_is_fine():
    assert raised(pipeline(("cuMemAlloc", False, 0.1))) == set()


@cache
def pinning(times):
    p = Program()
    for step in p.steps(6):
        p.kernel(1)
        if step >= 6 - times:
            p.call("cuMemHostAlloc", line=6, ms=5)
        p.kernel(1)
    return model_of(p)


@pins("rules.REPEATED_MEMORY_CALLS")
def test_pinning_a_pair_of_buffers_is_set_up_and_pinning_every_step_is_not():
    assert proposals("implicit-sync", pinning(6)) and not proposals("implicit-sync", pinning(2))
