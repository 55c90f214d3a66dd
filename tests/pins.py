"""Ties a test to the thresholds that it holds in place, and proves that it does.

    @pins("jobs.STRAGGLER_LAG_SHARE")
    def test_a_rank_is_a_straggler_only_when_well_behind():
        assert stragglers(lag=0.08) and not stragglers(lag=0.03)

The test runs as usual. It then runs with each threshold tripled, and with each cut to a third, and must fail every
time. Where two tests guard one side each, they say `@pins(tripled=[...])` and `@pins(third=[...])`.
A pin asserts the right answer for a trace or a recording, never the threshold's own value.
"""

import functools
import warnings
from unittest import mock

import pytest

from overlapcheck.analyzers import tuning

FACTORS = {"tripled": 3, "third": 1 / 3}
# How a wrong answer shows in a test: a failed assertion, or a finding that is not there to unpack or to read.
WRONG_ANSWER = (AssertionError, ValueError, LookupError, AttributeError, StopIteration, pytest.fail.Exception)


def scaled(value, factor):
    if isinstance(value, tuple):
        return tuple(scaled(each, factor) for each in value)
    return round(value * factor) if isinstance(value, int) else value * factor


def pins(*both, tripled=(), third=()):
    changes = [(name, "tripled") for name in (*both, *tripled)] + [(name, "third") for name in (*both, *third)]

    def decorate(test):
        @functools.wraps(test)
        def proven(*args, **kwargs):
            case = functools.partial(test, *args, **kwargs)
            case()
            unnoticed = [f"{name} ({change})" for name, change in changes if _passes_with(name, change, case)]
            assert not unnoticed, f"{test.__name__} still passes with " + ", ".join(unnoticed)

        return proven

    return decorate


def _passes_with(name, change, case):
    layer, threshold = name.split(".")
    module = getattr(tuning, layer)
    value = scaled(getattr(module, threshold), FACTORS[change])
    with mock.patch.object(module, threshold, value), warnings.catch_warnings(action="ignore"):
        try:
            case()
        except WRONG_ANSWER:
            return False
    return True
