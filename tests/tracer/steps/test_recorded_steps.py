"""Programs of tests/programs/trial, recorded on an H200 with no ranges, against the times that they printed."""

import pytest
from folders import DATA

from overlapcheck.analyzers.comparison import compare
from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnosis import Severity
from overlapcheck.studies.gates import comparison_failure
from overlapcheck.trace.octrace import read_octrace


def recorded(name):
    return diagnose(read_octrace(DATA / "steps" / f"{name}.octrace"))


def test_a_lightning_fit_has_its_optimizer_step_and_its_validation_apart():
    window = recorded("lightning_fit").window
    assert (window.name, window.mean_ms) == ("optimizer.step", pytest.approx(7.101, rel=0.02))
    assert ["evaluation_loop.py" in kind.name for kind in window.other_kinds] == [True]


def test_two_runs_of_unchanged_code_pass_both_gates():
    first, second = recorded("training_loop-1"), recorded("training_loop-2")
    assert [first.window.mean_ms, second.window.mean_ms] == pytest.approx([7.056, 6.505], rel=0.02)
    for comparison in (compare(first, second), compare(second, first)):
        assert comparison_failure(comparison, 0.25, Severity.WARNING) is None
        assert not comparison.fixed
