from dataclasses import replace

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from reportcases import SLOW, raced, recorded

from overlapcheck.reports.aggregation import Bins, busy_shares, detail_spans, elapsed_spans, step_spans, steps_before
from overlapcheck.reports.diagnosis.safety import dependency_graph, ownership_view
from overlapcheck.reports.timeline import dataset


@given(st.lists(st.integers(-50, 1050), min_size=2, unique=True).map(sorted))
def test_busy_shares_match_counting_each_nanosecond(times):
    pairs = list(zip(times[::2], times[1::2], strict=False))
    rows = pl.DataFrame(pairs, ["start_ns", "end_ns"], orient="row").with_columns(row=0)
    busy = np.array([any(start <= ns < end for start, end in pairs) for ns in range(1000)])
    assert busy_shares(rows, "row", Bins(0, 100, 10), 0)["shares"] == {"0": busy.reshape(10, 100).sum(1).tolist()}


def test_detail_covers_the_step_and_each_finding_within_the_budget():
    starts = np.arange(100_000)
    wanted = [(10, 20), (90_000, 90_050)]
    spans = detail_spans(starts, (50_000, 50_100), wanted, budget=3000)
    assert sum(end - start for start, end in spans) <= 3000
    for low, high in [(50_000, 50_100), *wanted]:
        assert any(start <= low and high <= end for start, end in spans)


def test_a_step_larger_than_the_budget_keeps_its_beginning():
    assert detail_spans(np.arange(100_000), (0, 100_000), [], budget=500) == [(0, 500)]


def test_steps_run_between_completions_only_where_that_is_their_time():
    ms = 1_000_000
    spans = [(0, 10 * ms), (1 * ms, 20 * ms)]
    assert step_spans(spans, [10, 10]) == [(0, 10 * ms), (10 * ms, 20 * ms)]
    assert step_spans(spans, [10, 19]) == spans


def test_a_drawn_step_includes_the_time_between_ranges_of_its_own_thread():
    ms = 1_000_000
    spans = [(0, 10 * ms), (2 * ms, 13 * ms), (110 * ms, 120 * ms), (112 * ms, 125 * ms)]
    before = steps_before(spans, [10, 11, 110, 112])
    assert elapsed_spans(spans, before) == [*spans[:2], (10 * ms, 120 * ms), (13 * ms, 125 * ms)]


def test_only_the_top_four_fixes_are_toggles_and_the_rest_stay_in():
    diagnosis, asked = recorded(SLOW), []

    def replay(fix_ids):
        asked.append(frozenset(fix_ids))
        return diagnosis.timeline.replay([])

    findings = tuple(replace(diagnosis.findings[0], fix_id=number) for number in range(6))
    made = dataset(replace(diagnosis, findings=findings, timeline=replace(diagnosis.timeline, replay=replay)), True)
    assert (len(made.toggles), made.standing, len(set(asked))) == (4, 2, 16)
    assert asked[0b0101] == {0, 2, 4, 5}


def test_large_race_views_keep_the_conflict_and_say_what_is_left_out():
    safety, order = raced().safety, pl.int_range(pl.len())
    late = pl.when(order.is_in([700, 2900])).then(0)
    nodes = pl.concat([safety.nodes] * 600).with_columns(node=order, time_ns=order, finding=late)
    holds = pl.concat([safety.ownership] * 750).with_columns(start_ns=order, end_ns=order + 1, finding=late)
    large = replace(safety, nodes=nodes, ownership=holds)
    for drawing in (dependency_graph(large), ownership_view(large)):
        assert len(drawing.boxes) <= 120
        assert sum(box.finding == 0 for box in drawing.boxes) == 2
        assert drawing.omitted
