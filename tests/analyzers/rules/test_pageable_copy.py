from functools import cache

import numpy as np
import pytest
from hostbuilder import SampledProgram, own
from pins import pins
from rulecases import model_of, proposals, time_ms
from tracebuilder import MS, Program, finding, raised

from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.proposals.proposals import Role
from overlapcheck.trace.kinds import Library


def pipeline(**copy):
    p = Program(library=copy.pop("library", Library.CUDA))
    for _ in p.steps():
        for stream in (1, 2, 3):
            p.upload(10, stream, line=4, **copy), p.kernel(5, stream)
    return p


def test_pageable_copies_are_priced_at_the_pinned_rate():
    diagnosis = pipeline(pageable=True).diagnose()
    found = finding(diagnosis, "pageable-copy")
    assert (found.location.line, found.count, found.confidence) == (4, 3, "proven")
    assert diagnosis.window.predicted_ms == pytest.approx(2 + 15, rel=0.01)


def test_an_assumed_rate_is_stated_and_gives_a_range():
    diagnosis = pipeline(pageable=True).diagnose(calibrations={})
    low, high = diagnosis.window.predicted_range_ms
    assert low < diagnosis.window.predicted_ms < high
    assert "doctor --calibrate" in finding(diagnosis, "pageable-copy").assumptions[0]


@pytest.mark.parametrize(
    ("library", "word"),
    [("pycuda", "pagelocked_empty"), ("cupy", "empty_pinned"), ("pytorch", "pin_memory"), ("cuda", "cudaMallocHost")],
)
def test_the_fix_is_in_the_users_library(library, word):
    assert word in finding(pipeline(pageable=True, library=Library(library)).diagnose(), "pageable-copy").example


def test_pinned_copies_are_fine():
    assert raised(pipeline().diagnose()) == set()


def test_pinning_a_refilled_buffer_needs_a_wait_and_a_second_buffer():
    fix = finding(pipeline(pageable=True, source=1 << 30).diagnose(), "pageable-copy").fix
    assert fix.startswith("Double-buffer first")
    assert "last upload before refilling it" in fix


@cache
def through_cupy(mib=32, gap_ms=8, pool_calls=0, gap_every=1):
    p = Program(library=Library.CUPY)
    for step in p.steps(4):
        p.host(gap_ms if step % gap_every == 0 else 0)
        for _ in range(pool_calls):
            p.call("cuEventQuery", line=4)
        p.upload(0.1, bytes=int(mib * 2**20), line=4), p.kernel(0.1)
    p.tables["sites"][0]["library_frame"] = "cupy.asarray"
    return model_of(p)


def staged(**case):
    return bool(proposals("pageable-copy", through_cupy(**case)))


@pins("rules.HOST_COPY_GB_S", "rules.CUPY_STAGED_SHARE")
def test_cupy_stages_where_a_gap_fit_for_the_copy_comes_before_every_upload():
    assert staged(gap_ms=4)
    assert not staged(gap_ms=1) and not staged(gap_every=2)


@pins("rules.CUPY_STAGED_BYTES", "rules.CUPY_POOL_CALLS")
def test_a_gap_before_a_small_array_or_many_calls_earlier_is_not_staging():
    assert staged(mib=2, pool_calls=2)
    assert not staged(mib=0.5) and not staged(pool_calls=6)


@pins("rules.CUPY_DISPATCH_NS")
def test_without_staging_cupy_still_takes_tens_of_microseconds():
    assert 0.215 < time_ms("pageable-copy", through_cupy(gap_ms=4)) < 0.24


@cache
def pageable_downloads(kib, count=1):
    p = Program()
    for _ in p.steps():
        for _ in range(count):
            copy = p.download(0.03, pageable=True, bytes=kib << 10)
            p.now = p.tables["calls"][-1]["end_ns"] = copy["end_ns"] + 10_000
    return model_of(p)


@pins("rules.TELLING_RATE_BYTES")
def test_the_rate_of_a_small_copy_is_not_quoted():
    assert "GB/s" in proposals("pageable-copy", pageable_downloads(512))[0].message
    assert "GB/s" not in proposals("pageable-copy", pageable_downloads(128))[0].message


@pins("rules.ASYNC_RETURN_NS")
def test_a_small_pinned_copy_costs_the_host_a_few_microseconds():
    assert 100 * 0.0037 < time_ms("pageable-copy", pageable_downloads(1, count=100)) < 100 * 0.006


@cache
def downloading(buffers, steps=12):
    p = Program()
    for step in p.steps(steps):
        p.kernel(1), p.download(5, pageable=True, destination=(1 + step % buffers) << 32, line=4)
    return model_of(p)


@pins("rules.SINGLE_USE_STEPS")
def test_pinning_is_only_a_ceiling_where_no_buffer_comes_round_again():
    assert proposals("pageable-copy", downloading(buffers=12))[0].role is Role.CEILING
    assert proposals("pageable-copy", downloading(buffers=3))[0].role is Role.FIX
    assert proposals("pageable-copy", downloading(buffers=4, steps=4))[0].role is Role.FIX


@cache
def reading_back(kib):
    p = Program(library=Library.PYTORCH)
    for _ in p.steps():
        p.kernel(10), p.download(0.01, pageable=True, bytes=kib << 10, line=4), p.sync(1, line=4), p.kernel(1)
    return model_of(p)


@pins("rules.SMALL_COPY_BYTES")
def test_a_small_read_back_behind_kernels_is_a_wait_and_no_pinning_problem():
    assert not proposals("pageable-copy", reading_back(32)) and proposals("early-sync", reading_back(32))
    (larger,) = proposals("pageable-copy", reading_back(128))
    assert larger.confidence == "likely"


def uploading_16_mb(p, excerpt=None, **copy):
    """3 ms on the host, and an upload that takes 0.32 ms once it is pinned."""
    for _ in p.steps():
        for _ in range(4):
            p.host(3), p.upload(1.6, pageable=True, line=4, **copy), p.kernel(0.01)
    p.tables["sites"][0]["excerpt"] = excerpt
    return time_ms("pageable-copy", model_of(p)) / 4


@pins("rules.UNMAPPING_GB_S")
def test_a_loader_that_pins_also_frees_its_workers_batches():
    p = SampledProgram()
    p.workers(2)
    assert uploading_16_mb(p, "for x in loader:") == pytest.approx(0.8, abs=0.1)
    assert uploading_16_mb(SampledProgram(), "for x in loader:") == pytest.approx(3.1, abs=0.1)


@pins("rules.COOLED_BUFFER_GB_S")
def test_two_buffers_take_longer_to_fill_than_one():
    assert uploading_16_mb(Program(), source=0x1000, destination=0x9000_0000) == pytest.approx(3.5, abs=0.1)


def refill_ms(megabytes, staging_gb_s=10, work_ms=1, state="running"):
    """What pinning takes off the host's own work for each chunk, which here follows another call."""
    p = SampledProgram()
    for _ in p.steps(sync=False):
        for _ in range(20):
            p.upload(megabytes / staging_gb_s, pageable=True, line=4, bytes=round(megabytes * 1e6))
            p.call("cuEventQuery"), p.runs(work_ms, own(5), state), p.kernel(0.01)
    [proposal] = proposals("pageable-copy", model_of(p))
    return sum(np.sum(cut_ns) for _, cut_ns in proposal.edit_at(Outlook.EXPECTED).cut_host) / 60 / MS


@pins("rules.CORE_CACHE_BYTES", "rules.REFILLED_CACHE_SHARE")
def test_the_work_after_a_large_staged_copy_finds_its_cache_warm_again():
    assert (refill_ms(1.8), refill_ms(4)) == pytest.approx((0, 0.084), abs=0.01)


@pins("rules.SLOWEST_MEMORY_GB_S")
def test_a_refill_takes_longer_from_slow_memory_but_no_longer_than_the_work():
    assert [refill_ms(4, staging_gb_s) for staging_gb_s in (3, 0.5)] == pytest.approx([0.28, 0.28], abs=0.02)
    assert refill_ms(4, staging_gb_s=3, work_ms=0.1) == pytest.approx(0.1, abs=0.01)


def test_a_sleep_after_a_staged_copy_lasts_as_long_as_before():
    assert refill_ms(4, state="sleeping") == 0
