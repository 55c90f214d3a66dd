from dataclasses import replace

import pytest
from pins import pins
from reportcases import raced
from tracebuilder import Program

from overlapcheck.analyzers.breakdown import break_down
from overlapcheck.trace.kernel_names import Work


def model_step(elementwise_ms=0.1, chain=10):
    program = Program()
    for _ in program.steps(4):
        program.upload(1, line=3)
        with program.range("forward"):
            program.kernel(2, name="void gemm<128>(float*)", line=5)
            program.kernel(1, name="void gemm<64>(float*)", line=6)
        for _ in range(chain):
            program.kernel(elementwise_ms, name="elementwise_add", line=7)
    return break_down(program.diagnose())


def test_kernels_are_summed_over_the_window_by_their_short_name():
    breakdown = model_step()
    gemm, add = breakdown.top_kernels()
    assert (gemm.name, gemm.count, gemm.full_name, add.count) == ("gemm", 8, "void gemm<128>(float*)", 40)
    assert (gemm.time_ms, gemm.share) == pytest.approx((12, 0.6))
    assert breakdown.work_ns() == {Work.MATRIX_PRODUCTS: 12e6, Work.COPIES: 4e6, Work.ELEMENTWISE: 4e6}


def test_an_entry_has_its_line_and_its_innermost_range():
    entries = model_step().entries.sort("line").select("name", "line", "range").rows()
    assert entries == [
        ("upload", 3, "step"),
        ("gemm", 5, "forward"),
        ("gemm", 6, "forward"),
        ("elementwise_add", 7, "step"),
    ]


def test_a_counter_in_a_range_name_goes_and_a_layer_number_stays():
    program = Program()
    for step, _ in enumerate(program.steps(3)):
        for name in (f"batch {step}", "layer 1"):
            with program.range(name):
                program.kernel(1)
    assert set(break_down(program.diagnose(range="step")).entries["range"]) == {"batch *", "layer 1"}


def test_a_launch_from_a_thread_without_ranges_takes_the_range_of_its_process():
    program = Program()
    for _ in program.steps(3):
        with program.range("backward"), program.thread(2):
            program.kernel(1)
    assert set(break_down(program.diagnose(range="step")).entries["range"]) == {"backward"}


@pins("breakdown.SHORT_KERNEL_NS", "breakdown.CHAIN_SHARE")
def test_only_chains_of_short_kernels_with_a_large_share_are_worth_fusing():
    assert model_step(0.1, chain=10).worth_fusing()["line"].to_list() == [7]
    assert model_step(0.1, chain=4).worth_fusing().is_empty()
    assert model_step(0.5, chain=10).worth_fusing().is_empty()


def test_elementwise_kernels_between_other_work_are_no_chain():
    program = Program()
    for _ in program.steps(4):
        for name in ("gemm", "elementwise_add") * 3:
            program.kernel(0.1, name=name)
    assert break_down(program.diagnose()).worth_fusing().is_empty()


def test_nothing_is_summed_where_nothing_was_timed():
    for diagnosis in (raced(), replace(raced(), timeline=None)):
        breakdown = break_down(diagnosis)
        assert (breakdown.top_kernels(), breakdown.work_ns(), breakdown.total_ns) == ((), {}, 0)


def test_work_that_was_submitted_before_the_window_is_not_summed():
    p = Program()
    p.kernel(3, name="set_up")
    for _ in p.steps():
        p.kernel(2, name="work")
    assert break_down(p.diagnose(range="step")).entries["name"].to_list() == ["work"]
