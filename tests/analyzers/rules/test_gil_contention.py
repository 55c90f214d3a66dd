import pytest
from hostbuilder import SampledProgram, library, own, place
from pins import pins
from rulecases import model_of, proposals, time_ms
from tracebuilder import finding, raised


def beside_a_thread(state):
    p = SampledProgram()
    for _ in p.steps():
        for _ in range(4):
            p.seen(5, own(8, "parse_logs"), tid=2)
            p.seen(5, own(15, "watchdog"), "sleeping", tid=3)
            p.runs(5, own(40, "forward"), state)
            p.kernel(1, line=40)
    return p.diagnose()


def test_the_thread_that_holds_the_lock_is_named_and_not_the_one_that_waits():
    diagnosis = beside_a_thread("gil_wait")
    found = finding(diagnosis, "gil-contention")
    assert (raised(diagnosis), place(found)) == ({"gil-contention"}, (8, "parse_logs"))
    assert diagnosis.window.predicted_ms == pytest.approx(4, rel=0.03)


def test_a_busy_thread_that_holds_nobody_up_is_not_blamed():
    diagnosis = beside_a_thread("sleeping")
    assert (raised(diagnosis), place(finding(diagnosis, "host-gap"))) == ({"host-gap"}, (40, "forward"))


@pins("host.GIL_HANDOVER_NS")
def test_waking_up_goes_with_the_wait_and_the_threads_own_work_stays():
    p = SampledProgram()
    for _ in p.steps():
        p.seen(3, own(8, "parse_logs"), tid=2), p.runs(3, own(40), "gil_wait"), p.runs(2, own(41)), p.upload(1)
    assert time_ms("gil-contention", model_of(p)) == pytest.approx(2.6, abs=0.1)


def test_the_launches_after_a_wait_for_the_lock_keep_their_pace():
    p = SampledProgram(call_ms=0.02)
    for _ in p.steps():
        p.seen(5, own(8, "parse_logs"), tid=2), p.runs(5, own(40), "gil_wait")
        for _ in range(100):
            p.host(0.03), p.kernel(0.001)
    assert time_ms("gil-contention", model_of(p)) == pytest.approx(5, abs=0.1)


def test_the_loaders_pinning_thread_is_not_sent_to_another_process():
    p = SampledProgram()
    for _ in p.steps():
        p.seen(3, library("torch/utils/data/_utils/pin_memory.py", "_pin_memory_loop"), tid=2)
        p.runs(3, own(40), "gil_wait"), p.kernel(1)
    assert "pinning thread" in proposals("gil-contention", model_of(p))[0].remedy.text


HOLDERS = {
    "launch-blocking": lambda p: p.kernel(4.2, holds=True, narrow=True),
    "implicit-sync": lambda p: (p.kernel(4.2, narrow=True), p.call("cuMemFree", p.drained(), line=6)),
}


def locked_out_during(rule, holder):
    blocks = rule == "launch-blocking"
    p = SampledProgram(cuda_environment={"CUDA_LAUNCH_BLOCKING": str(int(blocks))})
    for _ in p.steps():
        with p.thread(2, join=False):
            p.kernel(0.01, 2, holds=blocks, narrow=True), p.runs(0.1, own(8))
            p.runs(4, own(8), "gil_wait"), p.runs(3, own(8)), p.kernel(0.01, 2, holds=blocks, narrow=True)
            done_ns = p.now
        p.seen(4.2, own(9), tid=holder or p.tid), HOLDERS[rule](p)
        p.now = done_ns
    return p.diagnose()


@pytest.mark.parametrize("rule", HOLDERS)
def test_a_bystander_that_held_the_lock_meanwhile_is_still_named(rule):
    assert "gil-contention" in raised(locked_out_during(rule, holder=3))


@pytest.mark.parametrize("rule", HOLDERS)
def test_a_thread_locked_out_by_anothers_blocking_call_needs_no_fix_of_its_own(rule):
    diagnosis = locked_out_during(rule, holder=None)
    assert raised(diagnosis) == {rule}
    assert diagnosis.window.predicted_ms == pytest.approx(4.2, rel=0.05)
