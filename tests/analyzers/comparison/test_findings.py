"""Which findings count as new or fixed, and what the gates make of them."""

from dataclasses import replace
from functools import cache

import pytest
from folders import unpacked
from pins import pins
from tracebuilder import Program, raised

from overlapcheck.analyzers.comparison import Outcome, compare, compare_traces
from overlapcheck.analyzers.diagnosis import Confidence, Finding, Location, Severity
from overlapcheck.analyzers.settings import Settings
from overlapcheck.reports.comparison.changes import headline
from overlapcheck.studies.gates import comparison_failure, gate_failure
from overlapcheck.trace.octrace import read_octrace


@cache
def waits(*places, host_ms=0.5, name="work", **info):
    """After each kernel the host waits, and only then prepares the next. `places` are (line, code, times)."""
    p = Program(**info)
    for _ in p.steps():
        for line, code, times in places:
            for _ in range(times):
                p.host(host_ms), p.kernel(1, name=name, line=1, code="work()"), p.sync(1, line=line, code=code)
        p.host(host_ms), p.kernel(1, name=name, line=1, code="work()")
    return p.diagnose()


def rules(comparison):
    return [[found.rule for found in group] for group in (comparison.fixed, comparison.new, comparison.remaining)]


OLD = (10, "stream.synchronize()", 4)


def test_a_line_that_moved_or_was_reworded_is_the_same_finding_and_another_line_is_not():
    assert rules(compare(waits(OLD), waits((30, "stream.synchronize()", 4)))) == [[], [], ["early-sync"]]
    assert rules(compare(waits(OLD), waits((10, "side.synchronize()", 4)))) == [[], [], ["early-sync"]]
    assert rules(compare(waits(OLD), waits((30, "loss.item()", 4)))) == [["early-sync"], ["early-sync"], []]


def test_new_places_that_join_an_old_finding_fail_the_gate():
    comparison = compare(waits(OLD), waits(OLD, (20, "print(loss.item())", 9)))
    (new,) = comparison.new
    assert (new.location.line, new.count, new.also_at) == (20, 9, ())
    assert comparison_failure(comparison, None, Severity.WARNING) == "newly found early-sync"


@pins("comparison.MORE_CALLS_RATIO")
def test_an_old_line_that_waits_far_more_often_is_new():
    assert compare(waits(OLD), waits((*OLD[:2], 10))).new
    assert not compare(waits(OLD), waits((*OLD[:2], 5))).new


@cache
def one_wait(host_ms, extra_call=False):
    """The wait costs `host_ms` of a 20 ms step."""
    p = Program()
    for _ in p.steps():
        p.kernel(10), p.sync(1, line=10, code="stream.synchronize()"), p.host(host_ms), p.kernel(10)
        if extra_call:
            p.memset(1)
    return p.diagnose()


@pins("comparison.CROSSING_SHARE")
def test_a_finding_that_only_crosses_the_threshold_is_neither_new_nor_fixed():
    note, warning, large = one_wait(0.45), one_wait(0.8, extra_call=True), one_wait(1.7, extra_call=True)
    assert (raised(note), raised(warning)) == (set(), {"early-sync"})
    assert rules(compare(note, warning)) == rules(compare(warning, note)) == [[], [], ["early-sync"]]
    assert rules(compare(note, large)) == [[], ["early-sync"], []]
    assert rules(compare(large, note)) == [[], [], ["early-sync"]]


@cache
def stalled(*stalls_ms):
    """Unchanged calls in eight steps of 10 ms, the last of which the host holds up. Any stall is a warning."""
    p = Program()
    for number in p.steps(8):
        p.host([*[0] * 8, *stalls_ms][number - 8]), p.kernel(10)
    gap = Finding("host-gap", "", Severity.WARNING, Confidence.LIKELY, "", "", Location(), 1, sum(stalls_ms) / 8)
    return replace(p.diagnose(), findings=(replace(gap, saving_is_ceiling=True),) if stalls_ms else ())


@pins("comparison.HOST_SPEED_SHARE")
def test_a_hiccup_of_the_host_is_not_new_and_a_long_stall_is():
    steady, hiccup = stalled(), stalled(14, 0, 0, 0)
    assert comparison_failure(compare(steady, hiccup), 0.25, Severity.WARNING) is None
    assert not compare(hiccup, steady).fixed
    assert compare(steady, stalled(40, 0, 0, 0)).new


def test_host_work_added_to_every_step_of_a_busy_gpu_is_new():
    assert compare(stalled(), stalled(*[1.2] * 8)).new


@pytest.mark.parametrize("gate", [(0.25, None), (None, Severity.WARNING)])
def test_an_incomplete_or_unsafe_second_trace_fails_either_gate(gate):
    crashed = waits(OLD, incomplete="the program failed with exit status 1")
    assert "incomplete" in comparison_failure(compare(waits(OLD), crashed), *gate)
    p = Program()
    for _ in p.steps():
        p.kernel(1), p.call("cuLaunchKernel", result=1)
    assert "unsafe" in comparison_failure(compare(p.diagnose(), p.diagnose()), *gate)
    assert comparison_failure(compare(waits(OLD), crashed), None, None) is None


def test_two_race_passes_compare_as_unsafe_then_clear():
    names = ("pytorch-case14.octrace", "pytorch-case14-fixed.octrace")
    racy, clear = (read_octrace(unpacked("races/cases") / name) for name in names)
    comparison = compare_traces(racy, clear, Settings())
    assert (comparison.outcome, comparison.caveats) == (Outcome.CLEAR, ())
    assert comparison.fixed and headline(comparison).startswith("Unsafe → clear")
    assert comparison_failure(comparison, None, Severity.WARNING) is None
    assert compare_traces(clear, racy, Settings()).outcome is Outcome.UNSAFE


def test_a_finding_in_another_kind_of_step_fails_the_gates():
    def run(waits_in_evaluation):
        p = Program()
        for _ in p.steps(4, "train_step"):
            p.kernel(20, name="backward")
        for _ in p.steps(3, "eval_step"):
            for _ in range(3):
                p.host(1), p.kernel(2, name="forward")
                if waits_in_evaluation:
                    p.sync(1, line=7, code="loss.item()")
        return p.diagnose()

    assert gate_failure(run(True), Severity.WARNING) == "found early-sync"
    assert comparison_failure(compare(run(False), run(True)), None, Severity.WARNING) == "newly found early-sync"
