import numpy as np
import pytest
from hostbuilder import FETCH, GET_ITEM, NEXT, SampledProgram, own
from hypothesis import given
from hypothesis import strategies as st
from pins import pins
from tracebuilder import MS

from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.host.edges import settled


def ends_ms(errors_ms):
    """Of stretches that end this far from the ends of their gaps of 10 ms."""
    start = np.arange(len(errors_ms)) * 20.0 * MS
    gaps, stretches = Intervals(start, start + 10 * MS), Intervals(start, start + (10 + np.array(errors_ms)) * MS)
    return ((settled(stretches, gaps).end - gaps.end) / MS).tolist()


@pins("host.SAMPLE_PERIOD_NS")
def test_what_overshoots_one_gap_fills_another_but_other_work_stays():
    assert ends_ms([0.6, -0.6, -2, 2]) == pytest.approx([0, 0, -2, 2])


def test_short_work_that_always_ends_the_gap_is_not_taken_for_the_stretch():
    assert ends_ms([-0.4, -0.7, -0.1]) == pytest.approx([-0.4, -0.7, -0.1])


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=8))
def test_the_total_stays(errors_ms):
    assert sum(ends_ms(errors_ms)) == pytest.approx(sum(errors_ms), abs=1e-6)


def test_two_stretches_in_one_gap_do_not_grow_into_each_other():
    gaps = Intervals(np.array([0, 10.0]) * MS, np.array([5, 15.0]) * MS)
    stretches = Intervals(np.array([0, 4.6, 10]) * MS, np.array([4.2, 4.9, 15.9]) * MS)
    assert (settled(stretches, gaps).end / MS).tolist() == pytest.approx([4.2, 5, 15.8])


def test_where_samples_end_does_not_change_what_workers_and_a_graph_leave():
    def predicted_ms(error_ms):
        p = SampledProgram()
        for number in p.steps(9, sync=False):
            sampled_ms = 6 + error_ms * (-1) ** number * (number > 0)
            p.seen(sampled_ms, own(28) + NEXT + FETCH + GET_ITEM)
            p.host(sampled_ms), p.seen(1.2, own(40)), p.host(6 - sampled_ms), p.upload(0.01)
            for _ in range(40):
                p.host(0.03), p.kernel(0.002)
        return p.diagnose().window.predicted_mean_ms

    assert predicted_ms(0.5) == pytest.approx(predicted_ms(0), rel=0.01)
