from contextlib import nullcontext

import pytest
from looping import run, window
from pins import pins
from tracebuilder import MS, Program


def kept(before_ms=None, after_ms=None, loads=(), count=12, **settings):
    """The numbers of the steps of 1 ms that stay in the window. The keys are step numbers."""
    p = Program()
    for number in p.steps(count, sync=False):
        p.host((before_ms or {}).get(number, 0))
        if number in loads:
            p.call("cuModuleLoadData")
        p.kernel(1), p.sync(), p.host((after_ms or {}).get(number, 0))
    starts = [row["start_ns"] for row in p.tables["ranges"]]
    return [starts.index(start) for start in window(p, **settings).start_ns]


@pins("window.COLD_EXCESS_SHARE")
def test_a_somewhat_slower_first_step_is_left_out_unless_the_range_is_named():
    assert (kept({0: 0.15})[0], kept({0: 0.5})[0], kept({0: 0.5}, range="step")[0]) == (0, 1, 0)


@pins("window.SLOW_STEP_RATIO")
def test_a_far_slower_first_step_is_start_up_even_in_a_named_range():
    assert (kept({0: 0.5}, range="step")[0], kept({0: 3}, range="step")[0]) == (0, 1)


@pins("window.MOST_COLD_STEPS")
def test_compiling_in_the_first_few_steps_is_start_up():
    assert kept({0: 90, 2: 40}, loads={2}, count=24)[0] == 3
    assert kept({8: 40}, loads={8}, count=24)[0] == 0


def test_an_early_stall_that_prepares_nothing_stays():
    assert kept({2: 40})[0] == 0


def test_a_slow_first_step_stays_where_it_comes_again():
    assert len(kept({0: 40, 4: 40, 8: 40})) == 12


@pytest.mark.parametrize(("after_ms", "last"), [({11: 5}, 10), ({3: 5, 7: 5, 11: 5}, 11)])
def test_a_last_step_that_alone_lingers_is_tear_down(after_ms, last):
    assert kept(after_ms=after_ms)[-1] == last


def test_a_last_step_with_no_work_is_left_out():
    p = Program()
    for number in p.steps(5):
        if number < 4:
            p.kernel(1)
    assert len(window(p)) == 4


@pytest.mark.parametrize("marked", [True, False])
def test_a_first_request_that_is_slow_throughout_is_start_up(marked):
    p = Program()
    for request in range(4):
        with p.range("prefill") if marked else nullcontext():
            p.upload(0.01), run(p, "prompt", 1 + 3 * marked)
        for _ in range(8):
            with p.range("decode") if marked else nullcontext():
                p.host(9 * (request == 0)), run(p, "token", 8), p.item()
    chosen = window(p)
    assert len(chosen) > 20 and (chosen.end_ns - chosen.start_ns).max() < 1.5 * MS
