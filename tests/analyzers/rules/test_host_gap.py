from functools import cache

import pytest
from pins import pins
from rulecases import model_of, proposals
from tracebuilder import Program, finding


def gaps(host_ms, kernel_ms, load=False):
    p = Program()
    for _ in p.steps():
        for _ in range(3):
            p.host(host_ms)
            if load:
                p.call("cuLibraryLoadData", line=2)
            p.kernel(kernel_ms, line=2)
    return p.diagnose()


def test_the_saving_is_a_ceiling_outside_the_prediction():
    diagnosis = gaps(10, 1)
    found = finding(diagnosis, "host-gap")
    assert (found.severity, found.saving_is_ceiling, found.location.line) == ("warning", True, 2)
    assert found.saving_ms == pytest.approx(28, rel=0.01)
    assert (diagnosis.window.predicted_ms, diagnosis.bottleneck) == (diagnosis.window.replayed_ms, "host")


def test_gaps_that_end_in_a_module_load_are_compilation():
    assert "compiled at run time" in finding(gaps(10, 1, load=True), "host-gap").message


def test_it_is_a_note_while_the_gpu_is_the_limit():
    assert finding(gaps(3, 10), "host-gap").severity == "note"


@cache
def gaps_at_lines(*gaps_ms, kernel_ms=1):
    p = Program()
    for _ in p.steps():
        for line, ms in enumerate(gaps_ms, 1):
            p.host(ms), p.kernel(kernel_ms, line=line)
    return model_of(p)


def messages(model):
    return [proposal.message for proposal in proposals("host-gap", model)]


@pins("rules.HOST_GAPS_SHARE")
def test_gaps_that_are_small_beside_the_step_are_left_alone():
    assert messages(gaps_at_lines(5, kernel_ms=95)) and not messages(gaps_at_lines(2, kernel_ms=98))


@pins("rules.OWN_FINDING_GAP_SHARE", "rules.FURTHER_GAP_PLACES")
def test_a_few_large_places_get_a_finding_each():
    assert len(messages(gaps_at_lines(60, 30, 10))) == 2
    assert len(messages(gaps_at_lines(28, 26, 24, 22))) == 3


@pins("rules.OTHER_GAPS_RATIO")
def test_other_gaps_in_the_price_are_mentioned_unless_negligible():
    assert "Other gaps add 15.0 ms" in messages(gaps_at_lines(85, 15))[0]
    assert "Other gaps" not in messages(gaps_at_lines(95, 5))[0]


@cache
def loading(loads, calls_between):
    p = Program()
    for _ in p.steps(1):
        for _ in range(loads):
            p.host(10)
            for _ in range(calls_between):
                p.call("cuCtxSetLimit", line=2, ms=0.01)
            p.call("cuLibraryLoadData", line=2), p.kernel(1, line=2)
    return model_of(p)


@pins("rules.REPEATED_COMPILATIONS", "rules.MODULE_LOAD_CALLS")
def test_compilation_repeats_and_ends_in_a_load():
    assert "compiled at run time" in messages(loading(5, 2))[0]
    assert "compiled at run time" not in messages(loading(2, 2))[0]
    assert "compiled at run time" not in messages(loading(5, 8))[0]
