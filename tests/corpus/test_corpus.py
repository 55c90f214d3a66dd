import statistics

import pytest
from corpus.pairs import PAIRS
from invariants import broken_invariants
from tracebuilder import raised

each_pair = pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.slow)


@each_pair
def test_the_faults_are_found_and_priced(pair):
    slow, fixed = pair.diagnosis(pair.slow), pair.diagnosis(pair.fixed)
    assert not broken_invariants(slow) + broken_invariants(fixed)
    assert set(pair.rules) <= raised(slow)
    assert not set(pair.rules) & raised(fixed)
    assert abs(pair.error) <= pair.allowed_error
    if pair.clock == "recorded":
        measured = slow.window.measured_ms, fixed.window.measured_ms
        assert measured == pytest.approx((pair.slow_ms, pair.fixed_ms), rel=0.01)


def test_the_median_error_stays_under_three_percent():
    assert statistics.median(abs(pair.error) for pair in PAIRS) < 0.03
