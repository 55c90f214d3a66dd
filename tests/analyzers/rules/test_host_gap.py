from functools import cache

import pytest
from hostbuilder import SampledProgram, library, own, place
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


@pins("host.LIKE_GAPS_RATIO")
def test_a_few_long_gaps_are_not_averaged_with_many_short_ones_at_the_same_line():
    def message(short_ms, long_ms):
        p = Program()
        for _ in p.steps():
            for ms in [long_ms] * 4 + [short_ms] * 4:
                p.host(ms), p.kernel(0.05, line=9)
        return messages(model_of(p))[0]

    assert "14.0 ms, after program.py:9, 4 times a step" in message(2, 14)
    assert "10.5 ms, after program.py:9, 8 times a step" in message(7, 14)


@pins("host.SLIVER_RATIO")
def test_the_edge_of_a_sample_is_no_occurrence():
    def count(short_ms):
        p = SampledProgram()
        for _ in p.steps():
            for ms in (20, short_ms):
                p.runs(ms, own(5, "tokenize")), p.kernel(0.05, line=9)
        return proposals("host-gap", model_of(p))[0].count

    assert (count(1), count(4)) == (1, 2)


def test_sampled_gaps_are_grouped_by_the_function_that_ran():
    p = SampledProgram()
    for _ in p.steps():
        for _ in range(2):
            p.runs(12, own(5, "tokenize")), p.runs(8, own(20, "log") + library("pathlib.py", "write_text"), "io")
            p.kernel(1, line=9)
    first, second = proposals("host-gap", model_of(p))
    assert (place(first), place(second)) == ((5, "tokenize"), (20, "log"))
    assert first.message == "The GPU waits while the host runs `tokenize`: 12.0 ms, twice a step."
    assert "reads or writes in `log`" in second.message


@pins("host.DISPATCH_SPREAD_RATIO")
def test_a_gap_of_a_few_operators_worth_is_dispatch():
    def found(long_ms):
        p = Program()
        for _ in p.steps():
            for launch in range(30):
                p.host(long_ms if launch % 10 == 5 else 0.04), p.kernel(0.01)
        return messages(model_of(p))

    assert found(0.6) and not found(0.2)


@pins("host.HEADLINE_CEILING_RATIO")
def test_the_headline_leads_with_a_gap_that_dwarfs_the_plan():
    def headline(host_ms):
        p = Program()
        for _ in p.steps():
            p.host(host_ms), p.upload(10, pageable=True), p.kernel(1)
        return p.diagnose().headline

    assert headline(20).startswith("Fixable on the host: host-gap costs up to 19.9 ms")
    assert headline(7).startswith("Fixable: 18.0 ms can become")


def test_a_thread_that_waits_for_the_backward_pass_is_not_told_to_drop_a_sleep():
    p = SampledProgram()
    for _ in p.steps():
        p.runs(5, own(50) + library("torch/autograd/graph.py", "_engine_run_backward"), "sleeping"), p.kernel(1)
    [found] = proposals("host-gap", model_of(p))
    assert "dispatches the backward pass" in found.message
    assert "sleep" not in found.remedy.text
