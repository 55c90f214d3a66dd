from dataclasses import replace

import polars as pl
import pytest
from pins import pins
from reportcases import BASELINE, FAST, SLOW, diagnosed, inconclusive, raced, recorded, with_source

from overlapcheck.analyzers.comparison import Outcome, compare, compare_traces
from overlapcheck.analyzers.diagnosis import Severity, Verdict
from overlapcheck.analyzers.settings import Settings
from overlapcheck.studies.gates import comparison_failure
from overlapcheck.studies.lab import RECORDINGS
from overlapcheck.trace.octrace import read_octrace


def timed(*times_ms):
    diagnosis = recorded(FAST)
    window = replace(
        diagnosis.window, instance_ms=times_ms, elapsed_ms=times_ms, measured_ms=sorted(times_ms)[len(times_ms) // 2]
    )
    return replace(diagnosis, window=window)


def test_a_real_fix_is_faster_and_close_to_its_prediction():
    comparison = compare(recorded(SLOW), recorded(FAST))
    assert (comparison.outcome, comparison.exceeds_noise) == (Outcome.FASTER, True)
    assert [found.rule for found in comparison.fixed] == ["early-sync"]
    assert comparison.predicted_ms == pytest.approx(comparison.after.window.measured_ms, rel=0.05)
    assert not comparison.new + comparison.remaining + comparison.caveats


def test_the_reverse_is_a_regression_that_fails_both_gates():
    comparison = compare(recorded(FAST), recorded(SLOW))
    assert (comparison.outcome, comparison.predicted_ms) == (Outcome.SLOWER, None)
    assert "slower" in comparison_failure(comparison, 0.05, None)
    assert "early-sync" in comparison_failure(comparison, None, Severity.WARNING)
    assert comparison_failure(comparison, 1.0, Severity.ERROR) is None


@pins("comparison.FEWEST_STEPS")
def test_noise_decides_whether_a_change_counts():
    assert compare(timed(9, 10, 11), timed(9.5, 10.5, 11.5)).outcome is Outcome.UNCHANGED
    assert compare(timed(9.9, 10, 10.1), timed(10.4, 10.5, 10.6)).outcome is Outcome.SLOWER
    assert compare(timed(10, 10), timed(10.5, 10.5)).exceeds_noise is None


def test_a_slowdown_at_the_limit_passes():
    assert comparison_failure(compare(timed(10), timed(10.5)), 0.05, None) is None


def test_a_partial_fix_is_held_against_its_own_prediction():
    before = recorded(BASELINE)
    comparison = compare(before, replace(recorded(FAST), findings=before.findings[2:]))
    pinning = [found.fix_id for found in before.findings if found.rule == "pageable-copy"]
    assert comparison.predicted_ms == before.timeline.replay(pinning).time_ms
    assert comparison.predicted_ms > before.window.predicted_ms


def test_what_the_second_trace_cannot_show_is_not_called_fixed():
    for before, after in ((recorded(SLOW), inconclusive()), (raced(), recorded(FAST))):
        comparison = compare(before, after)
        assert not comparison.fixed
        assert comparison.unchecked == before.findings[:1]
        assert "inconclusive" in comparison_failure(comparison, 0.05, None)


def test_both_traces_are_judged_on_the_first_ones_range():
    before = recorded(FAST).trace
    steps = before.ranges.filter(name="step")
    once = pl.concat([steps.head(1), steps.with_columns(name=pl.lit("renamed").cast(pl.Categorical))])
    comparison = compare_traces(before, replace(before, ranges=once.sort("start_ns")), Settings())
    assert comparison.before.window.range == comparison.after.window.range == "step"


def test_other_windows_and_gpus_are_pointed_out():
    before = recorded(FAST)
    after = replace(before, window=replace(before.window, range=None), devices=(replace(before.devices[0], name="T4"),))
    windows, gpus = compare(before, after).caveats
    assert "windows differ" in windows
    assert "T4" in gpus


def test_unrelated_programs_are_pointed_out():
    trace = recorded(SLOW).trace
    other = replace(trace, ops=trace.ops.with_columns(name=pl.lit("other", pl.Categorical)))
    assert any("no kernel in common" in caveat for caveat in compare_traces(trace, other, Settings()).caveats)


def test_a_finding_that_a_comment_silences_is_not_fixed():
    trace, code = recorded(SLOW).trace, "stream.synchronize()"
    silenced = with_source(trace, f"{code}  # overlapcheck: ignore[early-sync]")
    comparison = compare_traces(with_source(trace, code), silenced, Settings())
    assert ([found.rule for found in comparison.unchecked], comparison.fixed) == (["early-sync"], ())
    assert "Ignored" in comparison.caveats[0]


def test_notes_on_the_memory_system_are_compared_where_both_traces_could_show_them():
    rows, columns = (read_octrace(RECORDINGS / f"{name}.octrace") for name in ("rows", "columns"))
    assert [found.rule for found in compare_traces(rows, columns, Settings()).fixed] == ["uncoalesced-access"]
    assert comparison_failure(compare_traces(columns, rows, Settings()), None, Severity.NOTE)
    uncounted = replace(columns, counters=columns.counters.clear())
    assert compare_traces(rows, uncounted, Settings()).fixed == ()


def test_a_gate_on_findings_needs_no_times():
    comparison = compare(raced(), replace(raced(), verdict=Verdict.HEALTHY, findings=()))
    assert comparison_failure(comparison, None, Severity.ERROR) is None
    assert comparison_failure(comparison, 0.05, None) == "a race pass has no times"


def test_frequent_slow_steps_are_no_noise_but_their_number_varies():
    pausing = timed(*[30, 150] * 5)
    assert compare(pausing, timed(*[30] * 10)).noise_ms < 30
    assert compare(pausing, timed(*[30, 150] * 4, 30, 30)).noise_ms > 12


def test_one_host_fault_does_not_cover_for_another():
    before, after = (diagnosed(f"host/{name}-plain.octrace") for name in ("case23_collect", "case21_dataset"))
    comparison = compare(before, after)
    assert [found.rule for found in comparison.new] == ["data-loading"]
    assert [found.rule for found in comparison.fixed] == ["gc-pause"]
