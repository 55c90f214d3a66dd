"""One run of `benchmarks/accuracy.py` on an H100, scored again. docs/accuracy.md has its figures."""

import importlib
import statistics

import pytest
from folders import ROOT, unpacked
from invariants import broken_invariants


@pytest.mark.all_traces
def test_the_predictions_are_no_worse_than_published(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    results = importlib.import_module("accuracy_score").results(unpacked("corpus/accuracy"), True, True)
    errors = sorted(abs(each.promised_ms[0] / each.fixed_ms - 1) for each in results)
    in_range = [each.promised_ms[1] <= each.fixed_ms <= each.promised_ms[2] for each in results]
    assert len(results) == 48 and sum(in_range) >= 44
    assert statistics.median(errors) <= 0.02 and errors[43] <= 0.08 and errors[-1] <= 0.20
    loops = [each for each in results if "slow" in each.alone_ms]
    unrecorded = [each.diagnosis.window.unrecorded_ms / statistics.median(each.alone_ms["slow"]) for each in loops]
    assert statistics.median(abs(ratio - 1) for ratio in unrecorded) <= 0.025
    assert [broken for each in results for broken in broken_invariants(each.diagnosis)] == []
