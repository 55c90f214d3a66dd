"""Programs with no ranges, before and after the fixes that change what one step holds."""

import json
from functools import cache

import pytest
from pins import pins
from tracebuilder import Program

from overlapcheck.analyzers.comparison import Outcome, compare, compare_traces
from overlapcheck.analyzers.comparison.units import Extent, Unit, match_units
from overlapcheck.analyzers.settings import Settings
from overlapcheck.reports.comparison.changes import remarks
from overlapcheck.reports.comparison.json import json_comparison
from overlapcheck.studies.gates import comparison_failure


@cache
def images(count=12, together=1, kernels=("blur", "edges", "scale"), host_ms=2, set_up_ms=10):
    """An image takes 1 ms up, 1 ms in each kernel and 1 ms down. Each pass adds time on the host."""
    p = Program()
    p.call("cuMemHostAlloc", ms=set_up_ms)
    for _ in range(count // together):
        p.host(host_ms), p.upload(together)
        for name in kernels:
            p.kernel(together, name=name, blocks=100_000 * together)
        p.download(together), p.sync()
    return p.diagnose()


def times(comparison):
    return comparison.basis.unit, round(comparison.basis.before_ms, 1), round(comparison.basis.after_ms, 1)


def test_fusion_leaves_the_step_what_it_was():
    comparison = compare(images(), images(kernels=("fused",)))
    assert (comparison.outcome, times(comparison)) == (Outcome.FASTER, (Unit.STEP, 7, 5))


def test_longer_steps_that_hold_more_images_are_no_slowdown():
    comparison = compare(images(24), images(24, together=4))
    assert (comparison.outcome, times(comparison)) == (Outcome.FASTER, (Unit.WORK, 7, 5.5))
    assert "1/4 of a step" in json.loads(json_comparison(comparison))["compared"]["description"]
    assert times(compare(images(24, together=4), images(24))) == (Unit.WORK, 22, 28)


def test_more_work_in_as_many_steps_is_a_slowdown():
    comparison = compare(images(), images(24, together=2))
    assert (comparison.outcome, times(comparison)) == (Outcome.SLOWER, (Unit.STEP, 7, 12))


def test_a_longer_run_has_the_same_step():
    assert compare(images(8), images(20)).outcome is Outcome.UNCHANGED


def test_other_steps_and_other_amounts_of_work_are_not_compared():
    comparison = compare(images(8), images(60, together=3))
    assert comparison.outcome is Outcome.INCONCLUSIVE and "different amounts" in comparison.caveats[0]


def test_a_loop_of_reads_against_one_copy_and_a_sum_on_the_host():
    each, once = Program(), Program()
    for _ in range(200):
        each.item(), each.host(0.2)
    once.download(0.05), once.sync(), once.host(10), once.sync()
    comparison = compare(each.diagnose(), once.diagnose())
    assert (comparison.outcome, comparison.basis.unit) == (Outcome.FASTER, Unit.WORKING_PART)
    assert comparison.change == pytest.approx(-0.755, abs=0.02)


@pins("comparison.MOVED_COST_SHARE")
def test_a_cost_that_moved_to_start_up_is_shown():
    before = images(6, set_up_ms=100)
    moved = dict(remarks(compare(before, images(6, host_ms=1, set_up_ms=150))))
    assert "repays that after" in moved["Start-up:"]
    assert "Start-up:" not in dict(remarks(compare(before, images(6, host_ms=1, set_up_ms=115))))


def loop(steps, upload):
    name = "loop at train.py"
    return Extent(name, False, {name: (steps, 10.0 * steps)}, steps, {("h2d", ""): upload})


@pins("comparison.SAME_WORK_SHARE")
def test_padding_is_the_same_work_and_a_larger_batch_is_not():
    assert match_units(loop(20, 100), loop(200, 106)).unit is Unit.STEP
    assert match_units(loop(100, 100), loop(80, 125)).unit is Unit.WORK


@pins("comparison.STEPS_LEFT_OUT_STEPS")
def test_two_windows_of_one_loop_differ_by_its_first_and_last_steps():
    assert match_units(loop(14, 100), loop(12, 1)).unit is Unit.STEP
    assert match_units(loop(17, 100), loop(12, 1)) is None  # and the working parts are unknown here


@cache
def training(evaluation_ms=2, between_ms=0, epochs=2):
    p = Program()
    for _ in range(epochs):
        for _ in p.steps(6, "train_step"):
            p.kernel(4, name="forward"), p.kernel(4, name="backward")
        p.host(between_ms)
        for _ in p.steps(3, "eval_step"):
            p.kernel(evaluation_ms, name="forward")
    return p.trace()


@pytest.mark.parametrize("slower", [{"evaluation_ms": 8}, {"evaluation_ms": 40}, {"between_ms": 20}])
def test_a_slowdown_outside_the_main_steps_fails_the_gate(slower):
    assert "slower" in comparison_failure(compare_traces(training(), training(**slower), Settings()), 0.1, None)


def test_time_between_ranges_fails_the_gate():
    def run(between_ms):
        p = Program()
        for _ in range(5):
            with p.range():
                p.kernel(10), p.sync()
            p.host(between_ms)
        return p.diagnose()

    assert "slower" in comparison_failure(compare(run(0), run(100)), 0.25, None)
