from contextlib import nullcontext
from functools import cache

import pytest
from hostbuilder import SampledProgram, library, own
from pins import pins
from rulecases import model_of, proposals, time_ms
from tracebuilder import Program, finding, raised

from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.trace.kinds import Library


def launches(kernel_ms, gap_ms=0.005, api="cuLaunchKernel"):
    p = Program(call_ms=0.005)
    for _ in p.steps():
        for _ in range(100):
            p.host(gap_ms), p.op(api, "kernel", kernel_ms, 1, "compute", name="small")
    return p.diagnose()


def test_short_kernels_wait_for_their_launches():
    diagnosis = launches(0.002)
    assert raised(diagnosis) == {"launch-bound"}
    assert diagnosis.window.predicted_ms < 0.3 * diagnosis.window.measured_ms


@pytest.mark.parametrize("case", [(0.02,), (0.002, 1), (0.002, 0.005, "cuGraphLaunch")])
def test_never_on_longer_kernels_long_gaps_or_graphs(case):
    assert "launch-bound" not in raised(launches(*case))


@cache
def run_of(*kernels_ms, gap_ms=0.005, long_kernels=0):
    p = Program(call_ms=0.005)
    for _ in p.steps():
        for ms in kernels_ms:
            p.host(gap_ms), p.kernel(ms)
        for _ in range(long_kernels):
            p.kernel(1, name="long")
    return model_of(p)


def captured(model):
    """The launches of a step that would join the first in a graph."""
    return sum(len(proposal.ops) for proposal in proposals("launch-bound", model)) // model.instances


@pins("rules.GRAPH_LAUNCHES")
def test_a_handful_of_short_launches_is_not_worth_a_graph():
    assert captured(run_of(*[0.002] * 12, long_kernels=20)) == 11
    assert captured(run_of(*[0.002] * 4, long_kernels=20)) == 0


@pins("rules.SHORT_OP_NS", "rules.SHORT_OP_RATIO")
def test_a_somewhat_longer_kernel_does_not_break_the_run():
    short = [0.001] * 60
    for gap_ms, brief_ms, long_ms in ((0.001, 0.04, 0.1), (0.045, 0.15, 0.4)):
        assert captured(run_of(*short, brief_ms, *short, gap_ms=gap_ms)) == 120
        assert captured(run_of(*short, long_ms, *short, gap_ms=gap_ms)) < 120


@pins("rules.GRAPH_LAG_NS")
def test_the_range_allows_for_nodes_a_microsecond_apart_and_little_more():
    slowest_ms = time_ms("launch-bound", run_of(*[0.002] * 100), Outlook.WORST)
    assert 100 * 0.003 < slowest_ms < 100 * 0.004


def test_a_range_around_a_bare_launch_does_not_hide_the_idle_gpu():
    p = Program()
    for _ in range(30):
        p.host(0.09)
        with p.range("launch"):
            p.kernel(0.001)
    diagnosis = p.diagnose()
    assert (diagnosis.verdict, diagnosis.findings[0].rule) == ("fixable", "launch-bound")
    assert diagnosis.devices[0].idle_ns > 0.98 * diagnosis.devices[0].window_ns


@pins("host.DISPATCHED_LAUNCHES", "host.SLOWEST_DISPATCH_NS")
def test_slow_dispatch_counts_where_a_step_has_many_launches():
    assert captured(uncached(*[0.01] * 30, gap_ms=0.2)) == 29
    assert captured(uncached(*[0.01] * 10, gap_ms=0.2)) == 0
    assert captured(uncached(*[0.01] * 30, gap_ms=0.8)) == 0


def uncached(*kernels_ms, **options):
    """The limit of dispatch is kept in the model, so a pin of it needs a new one."""
    return run_of.__wrapped__(*kernels_ms, **options)


def test_a_thread_seen_sleeping_between_launches_is_not_dispatching():
    def rules(state):
        p = SampledProgram(call_ms=0.005)
        for _ in p.steps():
            for _ in range(30):
                p.runs(0.2, own(3), state), p.kernel(0.01)
        return raised(p.diagnose())

    assert (rules("running"), rules("sleeping")) == ({"launch-bound"}, {"host-gap"})


def test_a_graph_of_the_whole_step_removes_all_dispatch():
    p = Program(call_ms=0.005)
    for _ in p.steps():
        for thread in (1, 2, 1):  # forward, backward, optimizer
            with p.thread(thread) if thread == 2 else nullcontext():
                for launch in range(40):
                    p.host(0.7 if launch == 20 else 0.02), p.kernel(0.3 if launch == 10 else 0.005, name=f"{thread}")
    diagnosis = p.diagnose()
    assert raised(diagnosis) == {"launch-bound"}
    assert diagnosis.window.predicted_ms == pytest.approx(3 * (0.3 + 39 * 0.005), rel=0.08)


def generating(inside, outside, graphed=False):
    """Each token has launches in the model, on line 1, and in `generate()`'s own loop, on line 2."""
    p = Program(call_ms=0.005)
    for _ in p.steps():
        for _ in range(inside):
            p.host(0.015), p.op("cuGraphLaunch" if graphed else "cuLaunchKernel", "kernel", 0.001, 1, "compute", line=1)
        for _ in range(outside):
            p.host(0.015), p.kernel(0.001, line=2)
    for site in p.tables["sites"]:
        site.update(library_frame="transformers.generation.utils.GenerationMixin.generate", in_model=site["line"] == 1)
    return p.diagnose()


@pins("rules.COMPILED_CALL_NS")
def test_compiling_the_model_leaves_the_frameworks_own_launches_and_adds_a_wrapper():
    assert generating(200, 50).window.predicted_ms == pytest.approx(50 * 0.02 + 0.3, abs=0.1)


def test_an_option_that_is_set_is_not_advised_again():
    (found,) = generating(1, 50, graphed=True).findings
    assert (found.rule, found.severity, found.example) == ("launch-bound", "note", None)
    assert "a graph already" in found.fix


def test_a_graph_takes_in_the_whole_of_a_pytorch_step():
    def graphed_ms(library):
        p = Program(library=library)
        for _ in p.steps():
            for count, host_ms, kernel_ms in ((12, 0.02, 0.002), (5, 0.9, 0.12), (20, 0.02, 0.12)):
                for _ in range(count):
                    p.host(host_ms), p.kernel(kernel_ms)
        return time_ms("launch-bound", model_of(p))

    assert graphed_ms(Library.PYTORCH) == pytest.approx(25 * 0.12, abs=0.15)
    assert graphed_ms(Library.CUDA) > 5 * 0.9 + 20 * 0.12


def test_a_graph_leaves_the_work_with_which_a_loop_starts_over():
    p = Program(library=Library.PYTORCH)
    for _ in p.steps():
        for _ in range(4):
            p.host(0.9)
            for at in range(30):
                p.host(0.02), p.kernel(0.002, line=10 + at // 15)
    assert time_ms("launch-bound", model_of(p)) == pytest.approx(4 * 0.9, rel=0.1)


def test_a_fault_that_a_graph_would_hide_stays_in_the_plan_before_it():
    p = SampledProgram(call_ms=0.02)
    for _ in p.steps(8, sync=False):
        p.collects(3, own(33, code="gc.collect()"))
        for _ in range(200):
            p.host(0.03), p.kernel(0.02)
    diagnosis = p.diagnose()
    by_id = {found.fix_id: found for found in diagnosis.findings}
    assert [by_id[fix].rule for step in diagnosis.plan for fix in step.fix_ids] == ["gc-pause", "launch-bound"]
    assert finding(diagnosis, "gc-pause").saving_ms > 3


def test_a_model_whose_long_kernels_break_every_run_still_gets_its_graph():
    def with_kernels_of(long_ms):
        p = Program(library="pytorch")
        for _ in p.steps():
            for _ in range(20):
                p.host(0.015), p.kernel(long_ms), p.host(0.09), p.kernel(0.003)
        return raised(p.diagnose())

    assert "launch-bound" in with_kernels_of(0.08) and "launch-bound" not in with_kernels_of(0.3)


def entering(modules_ms):
    """Steps with 1 ms of their own work, and then this long inside a module before the first of their launches."""
    p = SampledProgram()
    for number in p.steps(len(modules_ms), sync=False):
        p.runs(1, own(30, "decode"))
        p.runs(modules_ms[number], own(31) + library("torch/nn/modules/module.py", "_call_impl"))
        for _ in range(40):
            p.host(0.02), p.kernel(0.002)
    return p


@pins("rules.REPLAY_CALL_NS")
def test_a_replay_takes_the_place_of_the_way_into_the_model():
    assert time_ms("launch-bound", model_of(entering([0.4] * 6))) == pytest.approx(1.07, abs=0.02)


def test_a_module_that_computes_on_the_host_stays():
    assert time_ms("launch-bound", model_of(entering([1.5] * 6))) == pytest.approx(2.52, abs=0.02)


def test_a_rare_stall_inside_a_module_stays():
    steady, stalling = (entering([0.01] * 10 + [ms] + [0.01] * 9).diagnose() for ms in (0.01, 19))
    saving_ms = finding(steady, "launch-bound").saving_ms
    assert finding(stalling, "launch-bound").saving_ms == pytest.approx(saving_ms, abs=0.02)
