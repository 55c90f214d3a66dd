from functools import cache

import pytest
from folders import ROOT
from pins import pins
from rulecases import model_of, proposals
from tracebuilder import Program, finding, raised

import overlapcheck

RECORDINGS = ROOT / "overlapcheck/workloads/recordings"


def request(short_ms=0.2, host_ms=8, **background):
    p = Program()
    for _ in p.steps():
        p.kernel(10, 1, "background", **background), p.kernel(short_ms, 2, "request", line=3)
        p.sync(2), p.host(host_ms)
    return p


def test_it_is_priced_by_what_waits_for_the_short_kernel():
    found = finding(request().diagnose(ignore=frozenset({"early-sync"})), "stream-priority")
    assert (found.location.line, found.saving_ms) == (3, pytest.approx(8, rel=0.02))


def test_it_is_a_note_where_the_step_waits_for_both():
    assert finding(request(host_ms=0).diagnose(), "stream-priority").severity == "note"


def test_blocks_that_are_all_running_cannot_be_passed():
    assert not proposals("stream-priority", model_of(request(blocks=800)))


@cache
def beside_a_long_kernel(short_ms):
    return model_of(request(short_ms))


@pins("rules.LONGER_KERNEL_RATIO")
def test_kernels_of_like_length_simply_take_turns():
    assert proposals("stream-priority", beside_a_long_kernel(0.5))
    assert not proposals("stream-priority", beside_a_long_kernel(2))


def test_the_labs_stage_is_found_and_priced_near_its_twin():
    slow, fixed = (overlapcheck.analyze(RECORDINGS / f"priority-{n}.octrace", range="step") for n in ("equal", "high"))
    assert "stream-priority" in raised(slow) - raised(fixed)
    assert slow.window.predicted_ms == pytest.approx(fixed.window.measured_ms, rel=0.2)
