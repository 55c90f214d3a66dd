"""A stretch of steps stands for a long window only where pricing all of them would say the same."""

import json
from dataclasses import replace
from functools import cache

import polars as pl
import pytest
from invariants import broken_invariants
from pins import pins
from tracebuilder import Program, finding, raised

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.pricing.long_window import find_long_window
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.windows import select_window
from overlapcheck.reports.diagnosis.json import json_report

STEPS, OPS_A_STEP = 200, 6


@pytest.fixture
def short_stretches(monkeypatch):
    monkeypatch.setattr(tuning.window, "STRETCH_OPS", 10 * OPS_A_STEP)


def loop(also=lambda program, step: None, kernel_ms=lambda step: 5, steps=STEPS):
    p = Program()
    for step in p.steps(steps):
        for stream in (1, 2):
            p.chunk(stream, kernel=kernel_ms(step))
            p.sync(stream, line=7)
        also(p, step)
    return p


@pytest.mark.usefixtures("short_stretches")
def test_a_stretch_gives_the_figures_of_all_steps():
    program = loop(kernel_ms=lambda step: 5 + step % 3 / 10)
    brief, full = program.diagnose(), program.diagnose(all_steps=True)
    first, past = brief.window.priced
    assert past - first <= STEPS // 10
    assert full.window.priced is None
    assert not broken_invariants(brief)
    assert brief.window.elapsed_ms == pytest.approx(full.window.elapsed_ms)
    assert brief.window.predicted_mean_ms == pytest.approx(full.window.predicted_mean_ms, rel=0.01)
    assert finding(brief, "early-sync").saving_ms == pytest.approx(finding(full, "early-sync").saving_ms, rel=0.02)
    assert (brief.devices[0].kernels, brief.devices[0].copies) == (2 * STEPS, 4 * STEPS)
    assert len(brief.timeline.ops) == len(full.timeline.ops)
    assert "--all-steps" in brief.caveats[0]
    assert json.loads(json_report(brief))["window"]["priced"] == [first, past]


@pytest.mark.usefixtures("short_stretches")
def test_a_rare_slow_step_is_not_averaged_away():
    diagnosis = loop(lambda p, step: p.host(3000 if step == 150 else 0)).diagnose()
    assert diagnosis.window.priced is None
    assert "slow-steps" in raised(diagnosis)


@pytest.mark.usefixtures("short_stretches")
def test_a_call_that_one_step_makes_is_in_the_stretch():
    first, past = loop(lambda p, step: step == 150 and p.call("cuMemFree_v2", line=9)).diagnose().window.priced
    assert first <= 150 < past


@pytest.mark.usefixtures("short_stretches")
@pins("window.STRETCH_ERROR_SHARE")
def test_a_stretch_may_misstate_a_step_by_far_less_than_a_warning():
    def priced(missed_share):
        """One step holds a pause, so any stretch has too much of it or none."""
        pause_ms = missed_share * 18 * STEPS
        return loop(lambda p, step: p.host(pause_ms if step == 150 else 0)).diagnose().window.priced

    assert priced(0.006) is not None
    assert priced(0.02) is None


@cache
def repeated(ops):
    """One step of 500 operations, so many times over."""
    p = Program()
    for _ in p.steps(1):
        for _ in range(500):
            p.kernel(0.01)
    trace = p.trace()
    copy = pl.DataFrame({"copy": range(ops // 500)})

    def tiled(table):
        strides = {"start_ns": p.now, "end_ns": p.now, "correlation": len(trace.calls), "call": len(trace.calls)}
        later = [
            (pl.col(name) + pl.col("copy") * stride).cast(table.schema[name])
            for name, stride in strides.items()
            if name in table.columns
        ]
        return copy.join(table, how="cross", maintain_order="left_right").with_columns(later).drop("copy")

    return replace(trace, calls=tiled(trace.calls), ops=tiled(trace.ops), ranges=tiled(trace.ranges))


@pins("window.STRETCH_OPS")
def test_only_a_window_that_takes_seconds_to_price_is_cut():
    def is_cut(trace):
        return find_long_window(trace, select_window(trace, Settings()), Settings()) is not None

    assert not is_cut(repeated(70_000))
    assert is_cut(repeated(210_000))
