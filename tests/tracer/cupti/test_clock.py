"""GPU timestamps that have strayed from the host's clock are brought back, and others are left alone."""

import polars as pl
import pytest
from tracebuilder import Program

from overlapcheck.tracer.cupti.clock import on_the_hosts_clock

WAITS = {
    "device": lambda p: p.sync(),
    "stream": lambda p: p.sync(1),
    "download": lambda p: p.download(1, stream=1, blocking=True),
}


def errors_us(wait, ahead_ns):
    """What is left of the error in each operation's start, over two seconds of steps."""
    p = Program()
    for _ in range(200):
        p.kernel(9, stream=1), WAITS[wait](p), p.host(1)
    trace = p.trace()
    ops = trace.ops.with_columns(ordinal=0)
    strayed = ops.with_columns(pl.col("start_ns", "end_ns") + ahead_ns)
    return (on_the_hosts_clock(strayed, trace.calls)["start_ns"] - ops["start_ns"]).abs() / 1000


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("microseconds_a_second", [40, -40])
def test_a_drift_is_followed(wait, microseconds_a_second):
    drift_ns = pl.col("start_ns") * microseconds_a_second // 1_000_000
    assert errors_us(wait, drift_ns).max() < 12


def test_times_that_break_no_bound_stay():
    assert errors_us("device", 0).max() == 0


def test_a_bound_that_no_drift_explains_is_ignored():
    assert set(errors_us("device", 5_000_000)) == {5000}
