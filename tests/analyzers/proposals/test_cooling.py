import json
import random

import pytest
from folders import unpacked
from hostbuilder import SampledProgram, library, own
from pins import pins
from rulecases import model_of, proposals, time_ms
from tracebuilder import MS

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.replay.replay import replay
from overlapcheck.trace.octrace import read_octrace


def dispatch_ratio(launch_us, rule="gil-contention", dispatch_ms=6, overhead_ns=1400):
    """What is left of the dispatch after a pause of 20 ms, once the pause has gone."""
    p, launches = SampledProgram(call_ms=launch_us / 1000, call_overhead_ns=overhead_ns), dispatch_ms * 10
    for _ in p.steps():
        p.runs(20, own(33), "gil_wait") if rule == "gil-contention" else p.collects(20, own(33))
        for _ in range(launches):
            p.runs(0.1 - launch_us / 1000, own(40)), p.kernel(0.001)
    return time_ms(rule, model_of(p)) / dispatch_ms


@pins("host.WARM_LAUNCH_RATIO")
def test_slow_launch_calls_after_a_pause_show_a_cold_host():
    assert [dispatch_ratio(us) for us in (8, 15)] == pytest.approx([1, 0.6], abs=0.03)
    assert dispatch_ratio(15, "gc-pause") == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize("overhead_ns", [0, 3000])
def test_they_show_nothing_under_an_unknown_or_a_slower_profiler(overhead_ns):
    assert dispatch_ratio(15, overhead_ns=overhead_ns) == pytest.approx(1, abs=0.03)


@pins("host.COLDEST_HOST_RATIO", "host.LONGEST_COLD_NS")
def test_cold_caches_explain_only_so_much_and_for_so_long():
    assert dispatch_ratio(60) == pytest.approx(0.3, abs=0.03)
    assert dispatch_ratio(15, dispatch_ms=16) == pytest.approx(0.75, abs=0.03)


def test_launches_that_stay_as_slow_long_after_the_pause_were_not_cold():
    assert dispatch_ratio(20, dispatch_ms=40) == pytest.approx(1, abs=0.01)


def test_a_pause_with_two_causes_is_undone_once():
    p = SampledProgram(call_ms=0.015, call_overhead_ns=1400)
    for _ in p.steps():
        p.collects(15, own(33)), p.runs(15, own(34), "gil_wait")
        for _ in range(60):
            p.runs(0.085, own(40)), p.kernel(0.001)
    model = model_of(p)
    edits = [
        found.edit_at(Outlook.EXPECTED) for rule in ("gc-pause", "gil-contention") for found in proposals(rule, model)
    ]
    schedule = replay(model, edits)
    assert model.steps(schedule.start, schedule.end).median_ns / MS == pytest.approx(0.6 * 6, abs=0.15)


def test_sleeps_after_a_pause_are_not_shortened():
    p = SampledProgram(call_ms=0.015, call_overhead_ns=1400)
    for _ in p.steps():
        p.collects(20, own(33))
        for _ in range(10):
            p.kernel(0.001), p.runs(0.9, own(40), "sleeping")
    assert time_ms("gc-pause", model_of(p)) == pytest.approx(9.15, abs=0.1)


def test_on_a_busy_host_the_range_holds_the_fixed_twins_own_time():
    """Recordings of `tests/programs/host` on an H100, whose dispatch took twice as long after each pause."""
    folder = unpacked("corpus/busy_host")
    times_ms, paths = json.loads((folder / "times.json").read_text()), sorted(folder.glob("*.octrace"))
    assert len(paths) == 4
    for path in paths:
        least_ms, most_ms = diagnose(read_octrace(path)).window.predicted_unrecorded_range_ms
        assert least_ms <= times_ms[f"{path.stem}-fixed-alone"] <= most_ms


def pausing_now_and_then(pause, after_ms=(0.25, 0.15), chore_ms=0):
    """Steps of 20 launches, 0.1 ms apart. They are further apart in the step of a pause, and in the next."""
    p = SampledProgram()
    for number in p.steps(24):
        if number % 8 == 3:
            pause(p)
        apart_ms = dict(zip((3, 4), after_ms, strict=True)).get(number % 8, 0.1)
        for launch in range(20):
            p.runs(apart_ms + chore_ms * (number % 8 == 4 and launch == 10), own(40)), p.kernel(0.001, line=40)
    return p.diagnose(ignore=frozenset({"launch-bound"})).window.predicted_mean_ms


def collection(p):
    p.collects(80, own(33))


def compilation(p):
    p.runs(300, own(21) + library("torch/_dynamo/convert_frame.py", "_compile"))


@pytest.mark.parametrize("pause", [collection, compilation])
def test_where_only_some_steps_pause_the_others_show_what_warm_dispatch_takes(pause):
    assert pausing_now_and_then(pause) == pytest.approx(2.05, abs=0.03)
    assert pausing_now_and_then(pause, after_ms=(0.1, 0.1)) == pytest.approx(2.05, abs=0.03)


@pytest.mark.parametrize("pause", [collection, compilation])
def test_other_work_in_the_step_after_a_pause_stays(pause):
    assert pausing_now_and_then(pause, chore_ms=8) == pytest.approx(2.05 + 8 / 8, abs=0.03)


def test_jitter_is_not_taken_for_a_cold_host():
    def predicted_ms(pause_ms):
        p, rng = SampledProgram(), random.Random(1)
        for number in p.steps(30):
            if pause_ms and number % 3 == 1:
                p.collects(pause_ms, own(33))
            for _ in range(100):
                p.runs(min(0.05 * rng.lognormvariate(0, 0.8), 0.9), own(40)), p.kernel(0.001, line=40)
        return p.diagnose(ignore=frozenset({"launch-bound"})).window.predicted_mean_ms

    assert predicted_ms(4) == pytest.approx(predicted_ms(0), rel=0.03)


def test_dispatch_before_a_pause_was_not_cooled_by_it():
    p = SampledProgram()
    for number in p.steps(24):
        is_heavy = number % 4 == 1
        for _ in range(20):
            p.runs(0.15 if is_heavy else 0.1, own(40)), p.kernel(0.001, line=40)
        if is_heavy:
            p.collects(20, own(33))
        p.kernel(0.001, line=41)
    assert p.diagnose(ignore=frozenset({"launch-bound"})).window.predicted_mean_ms == pytest.approx(2.3, abs=0.03)
