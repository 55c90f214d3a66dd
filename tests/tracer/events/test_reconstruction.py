import random

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from overlapcheck.trace.model import conform
from overlapcheck.trace.schema import DEVICES, OPS
from overlapcheck.tracer.events.clock import fit_clock
from overlapcheck.tracer.events.starts import rebuild_starts

MS = 1_000_000
UPLOAD = {"kind": "h2d", "bytes": 64 << 20, "host_memory": "pinned"}
DOWNLOAD = UPLOAD | {"kind": "d2h"}


def kernel(blocks):
    return {"kind": "kernel", "blocks": blocks, "block_threads": 1024, "registers": 16, "shared_bytes": 0}


def starts_ms(*brackets, copy_engines=2):
    """The GPU holds 20 blocks of `kernel`."""
    limits = {"sm_count": 10, "threads_per_sm": 2048, "blocks_per_sm": 32, "registers_per_sm": 65536}
    devices = conform(pl.DataFrame([{"device": 0, "copy_engines": copy_engines, **limits}]), DEVICES)
    rows = [
        {"device": 0, "start_ns": round(ready * MS), "end_ns": round(end * MS), **op} for op, ready, end in brackets
    ]
    ops = conform(pl.DataFrame(rows), OPS).rename({"start_ns": "ready_ns"})
    return [start_ns / MS for start_ns in rebuild_starts(ops, devices)["start_ns"]]


def test_uploads_on_four_streams_take_turns():
    brackets = [(UPLOAD, 0, 1.4), (UPLOAD, 0.2, 2.8), (UPLOAD, 0.3, 4.6), (UPLOAD, 0.4, 6.5)]
    assert starts_ms(*brackets) == [0, 1.4, 2.8, 4.6]


def test_copies_need_not_run_in_issue_order():
    assert starts_ms((UPLOAD, 0, 1), (UPLOAD, 0.1, 3), (UPLOAD, 0.2, 2)) == [0, 1, 2]


@pytest.mark.parametrize(("copy_engines", "expected"), [(2, [0, 0.1]), (1, [0, 1])])
def test_the_two_directions_overlap_only_with_two_engines(copy_engines, expected):
    assert starts_ms((UPLOAD, 0, 1), (DOWNLOAD, 0.1, 2), copy_engines=copy_engines) == expected


def test_a_small_copy_waits_for_a_large_one_but_never_cuts_it_short():
    small = UPLOAD | {"bytes": 1000}
    assert starts_ms((UPLOAD, 0, 4), (small, 1, 1.1), (small, 2, 4.1)) == [1, 0, 4]


def test_wide_kernels_take_turns_and_narrow_ones_run_together():
    assert starts_ms((kernel(100), 0, 2), (kernel(100), 0.1, 4)) == [0, 2]
    assert starts_ms((kernel(2), 0, 2), (kernel(2), 0.1, 2.1)) == [0, 0.1]


def test_a_kernel_waits_until_those_that_fill_the_gpu_leave_room():
    assert starts_ms((kernel(10), 0, 2), (kernel(10), 0.1, 2.1), (kernel(10), 0.2, 4)) == [0, 0.1, 2]


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 9)), min_size=1, max_size=20))
def test_any_schedule_of_one_engine_is_recovered(jobs):
    brackets, expected, free = [], [], 0
    for ready, length in jobs:
        expected.append(max(ready, free))
        free = expected[-1] + length
        brackets.append((UPLOAD, ready, free))
    assert starts_ms(*brackets) == expected


@given(st.integers(-(10**15), 10**15), st.integers(-100, 100), st.integers(0, 99))
def test_the_clocks_agree_within_microseconds_over_a_minute(offset_ns, drift_ppm, seed):
    rng, recorded, fired = random.Random(seed), [], []

    def on_host(gpu_ns):
        return gpu_ns + offset_ns + round(gpu_ns * drift_ppm / 1e6)

    for second in range(60):
        for queued_ms in (0, 5, 300):
            fired.append((second * 1000 + queued_ms) * MS)
            recorded.append(on_host(fired[-1]) - queued_ms * MS - rng.randint(3000, 6000))
    clock = fit_clock(recorded, fired)
    assert max(abs(gpu + clock.offset_ns + round(gpu * clock.drift) - on_host(gpu)) for gpu in fired) < 5000


def test_a_backlog_is_not_mistaken_for_drift():
    clock = fit_clock([0, 10_000, 20_000], [0, 500 * MS, 1000 * MS])
    assert clock.drift == 0
    assert 0 <= clock.offset_ns < 10_000
