from functools import cache

import pytest
from counter_programs import DATA, PER_REQUEST, PER_SECTOR, STRIDED, TRACE, blamed, notes, profiled
from pins import pins
from rulecases import model_of, proposals
from tracebuilder import Program

import overlapcheck
from overlapcheck.tracer.importers.ncu import with_counters
from overlapcheck.tracer.importers.ncu_csv import METRICS, ProfiledLaunch


@pytest.mark.parametrize("name", ["metrics_raw", "metrics_details", "metrics_summary"])
def test_strides_fire_but_wide_and_broadcast_loads_do_not(name):
    result = overlapcheck.analyze(TRACE, ncu=DATA / f"{name}.csv.xz")
    assert blamed(result) == STRIDED
    assert {(found.severity, found.saving_ms) for found in notes(result)} == {("note", None)}
    assert "stores touch 32 sectors a request where their width needs 4" in notes(result)[0].message


def test_only_where_compute_is_the_limit_and_the_kernel_matters():
    strided = {PER_REQUEST: 32, PER_SECTOR: 4}
    assert profiled(strided)
    assert not profiled(strided, upload_ms=30)
    assert not profiled(strided, kernel_ms=0.05)


def test_a_misaligned_load_and_a_rare_strided_store_are_left_alone():
    assert not profiled({PER_REQUEST: 5, PER_SECTOR: 25.6})
    assert not profiled(dict(zip(METRICS, [4, 32, 1e6, 32, 4, 1e4], strict=True)))


def test_a_count_of_no_bytes_says_nothing_of_the_width():
    assert not profiled({PER_REQUEST: 4, PER_SECTOR: 0})


def test_without_the_width_only_what_no_width_explains_fires():
    assert not profiled({PER_REQUEST: 16})
    assert [found.confidence for found in profiled({PER_REQUEST: 32})] == ["likely"]


@cache
def counted(*metrics, kernel_ms=5):
    p = Program()
    for _ in p.steps():
        p.kernel(kernel_ms), p.kernel(100 - kernel_ms, name="other")
    launch = ProfiledLaunch("work", None, None, dict(zip(METRICS, metrics, strict=False)))
    return model_of(with_counters(p.trace(), [launch], "ncu.csv"))


def fires(*metrics, **kernel):
    """`metrics` are sectors a request, bytes used of a sector, and sectors: for loads, then for stores."""
    return bool(proposals("uncoalesced-access", counted(*metrics, **kernel)))


@pins("rules.UNCOALESCED_RATIO", "rules.EXCESS_SECTORS")
def test_a_stride_of_two_fires_and_misalignment_does_not():
    assert fires(8, 16)
    assert not fires(2, 16)
    assert not fires(18, 28.4)


@pins("rules.WASTED_SECTORS_SHARE")
def test_strided_stores_must_be_a_real_part_of_the_traffic():
    assert fires(4, 32, 1e6, 32, 4, 1e6)
    assert not fires(4, 32, 1e6, 32, 4, 2e5)


@pins("rules.UNCOALESCED_KERNEL_SHARE")
def test_a_short_kernel_is_left_alone():
    assert fires(8, 16) and not fires(8, 16, kernel_ms=2)
