import pytest
from modelbuilder import US, modelled, shift
from pins import pins
from tracebuilder import Program

from overlapcheck.analyzers.diagnosis import Cause
from overlapcheck.analyzers.model.ordering import Edge


def last_cause(model):
    return list(Cause)[model.starts.cause[-1]]


@modelled
def late_kernel(lag_ms):
    p = Program()
    for _ in range(3):
        p.kernel(0.1), p.host(1)
    shift(p.kernel(0.1), lag_ms, lag_ms)
    return p


@pins("model.LONGEST_LAG_NS")
def test_only_a_long_lag_needs_a_cause():
    assert last_cause(late_kernel(0.2)) == Cause.HOST_SUBMIT
    assert last_cause(late_kernel(0.6)) == Cause.UNEXPLAINED


@modelled
def starts_as_another_ends(delay_us, usual_lag_us):
    """Two narrow kernels that could run together. The second starts just as the first ends."""
    p = Program()
    for _ in range(5):
        shift(p.kernel(0.1), usual_lag_us * US, usual_lag_us * US), p.host(1)
    first = shift(p.kernel(1, 1, narrow=True), usual_lag_us * US)
    p.now = first["end_ns"] - delay_us * 1000 - p.call_ns
    p.kernel(1, 2, narrow=True, not_before=first["end_ns"])
    return p


@pins("model.PROMPT_START_NS")
def test_a_kernel_that_starts_promptly_waited_for_no_other():
    assert last_cause(starts_as_another_ends(10, usual_lag_us=0)) == Cause.HOST_SUBMIT
    assert last_cause(starts_as_another_ends(30, usual_lag_us=0)) == Cause.ENGINE


@pins("model.PROMPT_START_RATIO")
def test_prompt_is_later_where_every_launch_is_slow():
    assert last_cause(starts_as_another_ends(50, usual_lag_us=20)) == Cause.HOST_SUBMIT
    assert last_cause(starts_as_another_ends(150, usual_lag_us=20)) == Cause.ENGINE


@modelled
def overlapping(stream, by_ms):
    p = Program()
    p.kernel(10, 1), shift(p.kernel(10, stream), -by_ms)
    return p


@pins("model.TIMESTAMP_JITTER_NS")
def test_a_kernel_overtakes_on_its_stream_only_by_more_than_jitter():
    assert len(overlapping(1, 1 * US).overtaking) == 0
    assert len(overlapping(1, 4 * US).overtaking) == 1


@pins("model.LAST_WAVE_SHARE")
def test_starting_during_the_last_wave_is_still_taking_turns():
    assert not overlapping(2, 0.2).starts.skips_queue.any()
    assert overlapping(2, 0.6).starts.skips_queue.any()


@pins("model.OVERLAP_SHARE")
def test_streams_that_only_touch_do_not_overlap():
    assert not overlapping(2, 0.01).overlaps
    assert overlapping(2, 0.04).overlaps


@modelled
def behind_two_kernels(idle_ms):
    p = Program()
    p.kernel(0.05, 1), p.kernel(0.05, 1), p.kernel(0.05, 1)
    first = p.kernel(5, 1)
    p.kernel(5, 1, not_before=first["end_ns"] + int(idle_ms * 1e6)), p.kernel(1, 2)
    return p


@pins("model.UNUSED_WAIT_SHARE")
def test_a_kernel_that_left_an_idle_engine_unused_is_tied_to_what_it_followed():
    def tied(model):
        return len(model.edges_into(model.nodes.of_op[-1:], Edge.ENGINE)) > 0

    assert not tied(behind_two_kernels(0.2))
    assert tied(behind_two_kernels(0.6))


@modelled
def with_no_lag_to_measure():
    p = Program()
    p.kernel(1, holds=True), p.kernel(1, holds=True), p.kernel(1, holds=True)
    return p


@pins("model.DEFAULT_LAUNCH_LAG_NS", "model.DEFAULT_CHAIN_LAG_NS")
def test_a_trace_that_shows_no_lags_gets_those_of_a_real_gpu():
    starts = with_no_lag_to_measure().starts
    assert 2_000 <= starts.launch_lag_ns <= 8_000 and 1_000 <= starts.chain_lag_ns <= 4_000


@pins("model.DEFAULT_CALL_OVERHEAD_NS")
def test_an_unknown_profiler_is_taken_to_cost_what_nsys_does():
    measured_ns = 11_200 - 7_300  # a tiny PyTorch launch on an H100, with and without nsys
    assert with_no_lag_to_measure().overhead_ns == pytest.approx(3 * measured_ns, rel=0.2)


@modelled
def uneven_steps():
    p = Program()
    for number in p.steps(5):
        p.kernel([1, 1, 1, 1.5, 4][number])
    return p


def test_only_a_far_slower_step_is_unusual():
    assert uneven_steps().usual.tolist() == [True, True, True, True, False]
