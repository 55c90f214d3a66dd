"""The choice among loops, with times that no real run would wait for."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from overlapcheck.tracer.steps.decode import step_ranges
from overlapcheck.tracer.steps.injected.choice import LOOP, OPTIMIZER, Choice, Marker


def test_an_inner_loop_is_counted_only_once_the_outer_one_has_stood_still():
    choice, outer = Choice(), Marker(1, LOOP)
    inner = Marker(2, LOOP, outer=[outer])
    assert [choice.passed(inner, now_s) for now_s in (10, 11, 12.5, 13)] == [False, False, True, True]
    assert not choice.passed(outer, 14)


def test_a_long_evaluation_gives_the_count_back_to_the_optimizer():
    choice, optimizer, evaluation = Choice(), Marker(1, OPTIMIZER), Marker(2, LOOP)
    assert all(choice.passed(optimizer, now_s) for now_s in (1, 2))
    assert [choice.passed(evaluation, now_s) for now_s in (3, 4, 5)] == [False, False, True]
    assert choice.passed(optimizer, 6)


def chosen(inner_kind, pass_ms, launches_afterwards=0):
    """Four passes of a loop at line 1, with five passes of one at line 2 in each. Returns the steps of each name."""
    inner_ns = (np.arange(20) + 1) * pass_ms * 1_000_000
    passes = [(int(time_ns), 2) for time_ns in inner_ns] + [(int(time_ns) + 1, 1) for time_ns in inner_ns[4::5]]
    boundaries = pl.DataFrame(passes, ["time_ns", "marker"], orient="row").with_columns(
        tid=1, stretch=0, ends_capture=0
    )
    markers = [
        (1, json.dumps({"kind": "loop", "file": "a.py", "line": 1})),
        (2, json.dumps({"kind": inner_kind, "file": "a.py", "line": 2, "inside": [1]})),
    ]
    submitted_ns = np.r_[inner_ns - 10, np.full(launches_afterwards, inner_ns[-1] + 10)]
    ranges = step_ranges(boundaries, markers, submitted_ns, Path("/project"))
    return ranges if ranges is None else dict(ranges["name"].value_counts().rows())


def test_the_outer_loop_is_the_step_unless_its_passes_take_seconds():
    assert chosen("loop", pass_ms=100) == {"loop at a.py:1": 3}
    assert chosen("loop", pass_ms=1000) == {"loop at a.py:2": 19}


def test_tokens_come_before_requests_and_apart_from_prefill():
    assert chosen("token", pass_ms=10) == {"generated token": 16, "prefill": 3}


def test_a_loop_that_only_prepares_the_real_work_is_no_step():
    assert chosen("loop", pass_ms=1, launches_afterwards=100) is None
