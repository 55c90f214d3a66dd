from functools import cache

import pytest
from pins import pins
from rulecases import model_of, proposals
from tracebuilder import Program, finding


def overlapped(together_ms):
    p = Program()
    for _ in p.steps(1, "warmup"):
        p.kernel(2, 1, narrow=True)
    for _ in p.steps():
        p.kernel(together_ms, 1, narrow=True), p.kernel(together_ms, 2, narrow=True)
    return p.diagnose()


def test_kernels_that_share_a_limit_are_a_note_with_no_gain():
    found = finding(overlapped(3.9), "contention")
    assert (found.severity, found.saving_ms) == ("note", None)


def test_it_is_a_warning_where_taking_turns_is_faster():
    assert finding(overlapped(6), "contention").saving_ms == pytest.approx(2, rel=0.02)


def test_kernels_that_keep_their_speed_are_fine():
    assert not overlapped(2.1).findings


@cache
def slowed_beside(other_ms):
    """Two kernels each lose 1.9 ms to the other, in a step with other work."""
    p = Program()
    for _ in p.steps(1, "warmup"):
        p.kernel(2, 1, narrow=True)
    for _ in p.steps():
        p.kernel(3.9, 1, narrow=True), p.kernel(3.9, 2, narrow=True), p.sync(), p.kernel(other_ms, name="other")
    return model_of(p)


@pins("rules.CONTENTION_SHARE")
def test_a_loss_that_is_small_beside_the_step_is_not_mentioned():
    assert proposals("contention", slowed_beside(35)) and not proposals("contention", slowed_beside(120))
