"""The step without the profiler's cost. Each program is built with a known cost, which must come out again."""

import pytest
from hostbuilder import SampledProgram, own
from pins import pins
from tracebuilder import MS, Program, finding

from overlapcheck.reports.diagnosis.json import diagnosis_data
from overlapcheck.reports.wording import context, outlook

NO_GRAPH = frozenset({"launch-bound"})


def launching(launch_us, overhead_us=1.3, line=None, steps=3):
    """A step of 50 tiny launches, which take `launch_us` each while recorded."""
    p = Program(call_overhead_ns=round(overhead_us * 1000))
    for _ in p.steps(steps):
        for _ in range(50):
            p.host(launch_us / 1000 - 0.002), p.kernel(0.001, line=line)
    return p


def added_us(p):
    """To each launch."""
    window = p.diagnose().window
    return (window.mean_ms - window.unrecorded_ms) * 1000 / 50


def with_laps(p, traced_ms, untraced_ms):
    for traced, times_ms in ((True, traced_ms), (False, untraced_ms)):
        p.tables["laps"] += [{"pid": 1, "start_ns": 0, "end_ns": round(ms * MS), "traced": traced} for ms in times_ms]
    return p.diagnose(ignore=NO_GRAPH).window


def doubt_ms(window):
    return window.predicted_unrecorded_range_ms[1] - window.predicted_unrecorded_ms


@pins("recorder.BARE_LAUNCH_NS")
def test_the_cost_grows_with_the_framework_around_each_launch():
    assert added_us(launching(30)) == pytest.approx(3.2, rel=0.2)  # a transformer's launches on an H100


@pins("recorder.COLDEST_CALL_RATIO")
def test_the_programs_own_slow_code_is_not_put_down_to_the_profiler():
    assert 5 < added_us(launching(95)) < 8


@pins("recorder.PYTHON_STACK_RATIO")
def test_a_python_stack_costs_more_than_a_bare_launch():
    assert added_us(launching(14.5, line=3)) == pytest.approx(3.7, rel=0.2)  # PyCUDA's launches on an H100
    assert added_us(launching(10)) < 2


@pins("recorder.LAUNCH_CALL_RATIO")
def test_slow_launch_calls_show_a_host_that_the_tight_loop_caught_at_a_good_moment():
    p = Program(call_overhead_ns=1200)
    for _ in p.steps():
        for _ in range(50):
            p.host(0.015), p.kernel(0.001, line=3, not_before=p.now + 7000)
            p.tables["calls"][-1]["end_ns"] = p.now = p.tables["calls"][-1]["start_ns"] + 7000
    assert added_us(p) == pytest.approx(4.5, rel=0.1)


@pins("recorder.MOST_DISPATCH_SHARE")
def test_the_profiler_is_never_blamed_for_all_the_hosts_time():
    assert added_us(launching(30, overhead_us=20)) == pytest.approx(15, rel=0.1)


def added_to_a_graph_ms(placed):
    p = Program(call_overhead_ns=1300)
    for _ in p.steps():
        first = p.op("cuGraphLaunch", "kernel", 0.001, 1, "compute", not_before=p.now + 72_000, name="node")
        p.tables["calls"][-1]["end_ns"] = p.now = first["start_ns"] + 6000
        first["placed"] = placed
        for node in range(1, 81):
            p.tables["ops"].append(first | {key: first[key] + node * 1280 for key in ("start_ns", "end_ns")})
        p.stream_free[1, 1] = p.tables["ops"][-1]["end_ns"]
        p.kernel(0.001)
    window = p.diagnose().window
    return window.mean_ms - window.unrecorded_ms


@pins("recorder.GRAPH_NODE_NS", "recorder.WHOLE_GRAPH_NODE_NS")
def test_timing_a_graphs_nodes_is_taken_out_of_its_launch():
    assert added_to_a_graph_ms(placed=None) == pytest.approx(0.065, abs=0.004)
    assert added_to_a_graph_ms(placed=True) == pytest.approx(0.012, abs=0.003)


@pins("recorder.NEGLIGIBLE_STEP_SHARE")
def test_a_negligible_cost_stays_in():
    def removed(host_ms):
        p = Program(call_overhead_ns=1000)
        for _ in p.steps():
            p.kernel(host_ms)
        window = p.diagnose().window
        return window.unrecorded_ms < window.mean_ms

    assert removed(0.25) and not removed(1)


@pins("recorder.FEWEST_LAPS")
def test_steps_with_tracing_off_measure_the_cost():
    window = with_laps(launching(20), [1.0] * 8, [0.8] * 8)
    assert window.recording_cost_measured
    assert window.unrecorded_ms == pytest.approx(0.8 * window.mean_ms, rel=0.03)
    assert not with_laps(launching(20), [1.0] * 8, [0.8] * 3).recording_cost_measured


@pytest.mark.filterwarnings("error")
def test_a_capture_with_no_steps_after_it_measures_nothing():
    assert not with_laps(launching(20), [1.0] * 8, []).recording_cost_measured


def test_slow_steps_do_not_make_up_the_fewest_laps():
    assert not with_laps(launching(20), [1.0] * 8, [0.8] * 3 + [9.0] * 2).recording_cost_measured


@pins("recorder.CLEAR_DIFFERENCE_ERRORS", "recorder.DRIFT_SHARE")
def test_a_difference_that_drift_explains_is_no_measurement():
    assert with_laps(launching(20), [1.0] * 8, [0.9] * 8).recording_cost_measured
    assert not with_laps(launching(20), [1.0] * 8, [0.97] * 8).recording_cost_measured


def test_a_difference_within_the_scatter_is_no_measurement():
    assert not with_laps(launching(20), [0.7, 1.3] * 4, [0.6, 1.2] * 4).recording_cost_measured


@pytest.mark.parametrize("slow_ms", [[], [9.0], [3.0] * 3, [3.0] * 6])
def test_where_a_checkpoint_falls_does_not_count(slow_ms):
    window = with_laps(launching(20), [1.0] * 7 + [9.0], [0.9] * 20 + slow_ms)
    assert window.recording_cost_measured
    assert window.unrecorded_ms == pytest.approx(0.9 * window.mean_ms, rel=0.01)


def pausing(pauses_ms, state="gil_wait"):
    """Steps of 1 ms of launches, each after one of these pauses."""
    p = SampledProgram(call_overhead_ns=1300)
    for number in p.steps(len(pauses_ms)):
        p.runs(pauses_ms[number], own(40), state), p.seen(1, own(40))
        for _ in range(50):
            p.host(0.018), p.kernel(0.001)
    return p


def test_a_thread_that_dispatches_faster_waits_less_for_the_lock():
    contended, alone = (p.diagnose().window for p in (pausing([0, 2] * 4), launching(20)))
    assert contended.unrecorded_ms / contended.mean_ms == pytest.approx(alone.unrecorded_ms / alone.mean_ms, abs=0.01)


@pins("recorder.CONTENDED_SHARE")
def test_slow_steps_are_part_of_what_is_measured_only_where_they_are_frequent_lock_waits():
    def unrecorded_ms(pauses_ms, state):
        window = with_laps(pausing(pauses_ms, state), [1 + ms for ms in pauses_ms], ([0.9] * 5 + [2.7]) * 40)
        assert window.recording_cost_measured
        return window.unrecorded_ms

    frequent, rare = [0, 0, 2, 0] * 3, [0] * 11 + [1.5]
    assert unrecorded_ms(frequent, "gil_wait") == pytest.approx(1.2, rel=0.03)
    assert unrecorded_ms(frequent, "io") == pytest.approx(1.38, rel=0.03)
    assert unrecorded_ms(rare, "gil_wait") == pytest.approx(1.02, rel=0.03)


@pins("recorder.LAP_MISMATCH_SHARE")
def test_the_laps_of_another_loop_measure_nothing():
    assert with_laps(launching(20), [1.1] * 8, [0.9] * 8).recording_cost_measured
    assert not with_laps(launching(20), [1.5] * 8, [1.3] * 8).recording_cost_measured


def test_the_laps_of_several_processes_are_not_pooled():
    p = launching(20)
    p.tables["laps"] += [{"pid": 2, "start_ns": 0, "end_ns": 700_000, "traced": False}] * 40
    assert not with_laps(p, [1.0] * 8, [1.0] * 8).recording_cost_measured


def half_hidden(exposed_ms):
    """Steps of 2 ms. The GPU waits for `exposed_ms` of launches, and a long kernel then hides 1 ms more of them."""
    p = Program(call_overhead_ns=1300)
    for _ in p.steps():
        for _ in range(round(exposed_ms * 50)):
            p.host(0.018), p.kernel(0.001)
        p.kernel(2 - exposed_ms)
        for _ in range(50):
            p.host(0.018), p.kernel(0.0001)
    return p


@pins("recorder.LEAST_EXPOSED_SHARE")
def test_the_measured_step_comes_out_although_the_gpu_hides_part_of_the_cost():
    window = with_laps(half_hidden(0.9), [2.0] * 8, [1.8] * 8)
    assert window.unrecorded_ms == pytest.approx(0.9 * window.mean_ms, rel=0.01)
    mostly_hidden = half_hidden(0.26)
    window = with_laps(mostly_hidden, [2.0] * 8, [1.898] * 8)
    assert window.recording_cost_measured and window.unrecorded_ms > 0.98 * window.mean_ms


def test_no_more_than_the_measured_difference_comes_out():
    p = Program(call_overhead_ns=1300)
    for _ in p.steps(12):
        p.host(6)
        for launch in range(100):
            p.host(0.018), p.kernel(2 if launch == 30 else 0.0001)
    window = with_laps(p, [8.6] * 12, [8.15] * 12)
    assert window.mean_ms - window.unrecorded_ms == pytest.approx(0.45, abs=0.02)


def loading_and_launching(untraced_share):
    """Steps with 3 ms of other work, and 1 ms of launches."""
    p = Program(call_overhead_ns=1300)
    for _ in p.steps():
        p.host(3)
        for _ in range(50):
            p.host(0.018), p.kernel(0.001)
    with_laps(p, [4.0] * 8, [4.0 * untraced_share] * 8)
    return p.diagnose()


@pins("recorder.MEASURED_OVER_ESTIMATE_RATIO")
def test_a_difference_too_large_for_the_recorder_is_the_hosts_own_speed():
    window = loading_and_launching(0.8).window
    assert window.unrecorded_ms == pytest.approx(0.8 * window.mean_ms, rel=0.01)
    # The recorder is blamed for a fifth of the 0.8 ms, and all host work shares the rest.
    assert window.predicted_unrecorded_ms == pytest.approx(2.57, abs=0.04)


@pins("recorder.MOST_SLOWER_HOST_SHARE")
def test_later_steps_that_do_far_less_are_not_taken_at_their_word():
    window = loading_and_launching(0.5).window
    assert not window.recording_cost_measured and window.unrecorded_ms > 0.95 * window.mean_ms
    assert loading_and_launching(0.75).window.recording_cost_measured


def test_later_steps_that_are_left_out_are_told_of():
    def told(untraced_share):
        return [caveat[:41] for caveat in loading_and_launching(untraced_share).caveats if "overstated" in caveat]

    assert (told(0.5), told(0.75)) == (["Steps after the capture were 50% shorter,"], [])


def test_the_range_of_a_graphs_saving_holds_a_profiler_that_cost_half_as_much_again():
    estimated, dearer = (finding(launching(20, overhead_us).diagnose(), "launch-bound") for overhead_us in (2, 3))
    least_ms, most_ms = estimated.saving_range_ms
    assert (
        least_ms < dearer.saving_ms < estimated.saving_ms < most_ms <= launching(20, 2).diagnose().window.unrecorded_ms
    )


def unfixable(p, kernel_ms=0, host_ms=0):
    """Steps that no fix shortens."""
    for _ in p.steps():
        for _ in range(4):
            p.host(host_ms), p.kernel(kernel_ms or 0.001)
    return p


@pins("recorder.GPU_VARIATION_SHARE", "recorder.HOST_VARIATION_SHARE")
def test_the_range_is_wider_where_the_host_sets_the_pace():
    on_gpu, on_host = (
        unfixable(Program(call_overhead_ns=100), **work).diagnose().window
        for work in ({"kernel_ms": 5}, {"host_ms": 5})
    )
    assert 0.02 < doubt_ms(on_gpu) / 20 < 0.05 and 0.08 < doubt_ms(on_host) / 20 < 0.2


@pins("recorder.LINK_VARIATION_SHARE")
def test_the_range_of_a_step_that_copies_lies_between_those():
    p = Program(call_overhead_ns=100)
    for _ in p.steps():
        p.upload(20), p.kernel(0.01)
    assert 0.04 < doubt_ms(p.diagnose().window) / 20 < 0.08


@pins("recorder.ESTIMATE_DOUBT_SHARE", "recorder.MEASUREMENT_DOUBT_SHARE")
def test_an_estimated_cost_widens_the_range_more_than_a_measured_one():
    def doubt_about_cost(window):
        return (doubt_ms(window) - 0.12 * window.unrecorded_ms) / (window.mean_ms - window.unrecorded_ms)

    def program():
        return unfixable(Program(call_overhead_ns=10_000), host_ms=0.05)

    assert 0.3 < doubt_about_cost(program().diagnose(ignore=NO_GRAPH).window) < 0.7
    assert 0.1 < doubt_about_cost(with_laps(program(), [0.22] * 8, [0.154] * 8)) < 0.3


@pins("pricing.RECORDING_COST_SHARE")
def test_a_small_cost_is_not_mentioned():
    assert any("Profiling added an estimated" in caveat for caveat in launching(30).diagnose().caveats)
    assert not launching(30, overhead_us=0.3).diagnose().caveats


def test_the_headline_the_saving_and_the_plan_use_the_users_clock():
    diagnosis = launching(20, overhead_us=5).diagnose()
    window, data = diagnosis.window, diagnosis_data(diagnosis)
    gain_ms = window.unrecorded_ms - window.predicted_unrecorded_ms
    assert window.unrecorded_ms < 0.75 * window.mean_ms
    assert finding(diagnosis, "launch-bound").saving_ms == pytest.approx(gain_ms, rel=0.01)
    before = f"{window.unrecorded_ms * 1000:.0f}"
    assert all(before in text for text in (diagnosis.headline, outlook(diagnosis), " ".join(context(diagnosis))))
    assert data["window"]["unrecorded_ms"] == pytest.approx(window.unrecorded_ms, rel=1e-4)
    assert data["plan"][-1]["predicted_unrecorded_ms"] == data["window"]["predicted_unrecorded_ms"]


def test_an_unknown_profiler_leaves_the_times_unknown():
    window = launching(20, overhead_us=0).diagnose().window
    assert (window.unrecorded_ms, window.predicted_unrecorded_ms) == (None, None)
