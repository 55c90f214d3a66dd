"""Findings on programs recorded on a GPU. The programs are in `examples/` and `tests/programs/`."""

from functools import cache

import folders
import pytest
from invariants import broken_invariants
from tracebuilder import raised

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.trace.octrace import read_octrace

DATA = folders.DATA


@cache
def recorded(name):
    diagnosis = diagnose(read_octrace(DATA / f"{name}.octrace"))
    assert not broken_invariants(diagnosis)
    return diagnosis


def first(diagnosis, rule):
    return next(found for found in diagnosis.findings if found.rule == rule)


@pytest.mark.parametrize("recorder", ["cupti", "events"])
@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("pageable-copy", "memcpy_htod_async"),
        ("single-stream", "memcpy_htod_async"),
        ("default-stream-barrier", "memset"),
        ("early-sync", "stream.synchronize()"),
        ("broad-sync", "Context.synchronize()"),
        ("blocking-copy", "memcpy_dtoh("),
    ],
)
def test_each_variant_of_the_example_has_its_one_cause(recorder, rule, code):
    slow, fixed = recorded(f"pipeline/{recorder}-{rule}"), recorded(f"pipeline/{recorder}-fixed")
    assert (raised(slow), fixed.verdict) == ({rule}, "healthy")
    assert code in first(slow, rule).location.code


@pytest.mark.parametrize(
    ("case", "rule", "code"),
    [
        ("case01_gpuarray", "default-stream-barrier", "array *= 0.5"),
        ("case01_in_out", "blocking-copy", "kernel(data"),
        ("case02_fresh_array", "pageable-copy", "get_async"),
        ("case03_scratch_memory", "implicit-sync", ""),
        ("case04_pin_staging", "implicit-sync", "pagelocked_empty_like"),
        ("case04_pin_memory", "implicit-sync", "pin_memory"),
        ("case05_sixteen_streams", "queue-aliasing", ""),
        ("case06_small_behind_large", "copy-engine-order", ""),
        ("case07_boolean_mask", "early-sync", "["),
        ("case07_item", "early-sync", ".item()"),
        ("case08_tiny_kernels", "launch-bound", ""),
        ("case10_launch_blocking", "launch-blocking", ""),
        ("case20_one_buffer", "early-sync", "synchronize"),
    ],
)
def test_field_cases(case, rule, code):
    slow, fixed = recorded(f"field/{case}"), recorded(f"field/{case}-fixed")
    found = first(slow, rule)
    assert found.severity == "warning"
    assert code in found.location.code
    assert all(other.saving_ms < found.saving_ms / 4 for other in fixed.findings if other.rule == rule)


def test_the_library_frame_is_named():
    assert "gpuarray" in first(recorded("field/case01_gpuarray"), "default-stream-barrier").location.library_frame


@pytest.mark.parametrize(
    ("case", "rule", "advice"),
    [
        ("case03_scratch_memory", "implicit-sync", "pool"),
        ("case04_pin_memory", "implicit-sync", "Pin once and reuse"),
        ("case08_tiny_kernels", "launch-bound", "streams cannot help"),
        ("case20_one_buffer", "early-sync", "Double-buffer first"),
    ],
)
def test_the_advice_fits_the_case(case, rule, advice):
    assert advice in first(recorded(f"field/{case}"), rule).fix


def test_memory_bound_kernels_are_promised_nothing():
    diagnosis = recorded("field/case09_memory_bound")
    assert (first(diagnosis, "contention").severity, raised(diagnosis)) == ("note", set())
    assert diagnosis.window.predicted_ms == diagnosis.window.replayed_ms


@pytest.mark.parametrize("case", ["case19_solver", "case19_in_place"])
def test_a_solver_is_not_told_to_drop_its_wait(case):
    diagnosis = recorded(f"field/{case}")
    assert {found.rule for found in diagnosis.findings} <= {"host-gap"}
    assert "each download decides the next upload" in diagnosis.headline


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("cpp-threads-blocking", {"blocking-copy", "single-stream"}),
        ("cpp-threads-default-stream", {"single-stream"}),
        ("cpp-threads-per-thread-stream", set()),
        ("cpp-threads-fixed", set()),
        ("cpp-breadth-first", {"single-stream"}),
        ("cpp-polling", {"early-sync"}),
        ("cpp-host-function", set()),
        ("cpp-malloc", {"implicit-sync"}),
        ("cpp-malloc-async", set()),
        ("cpp-tiny-fixed", set()),
        ("fft-slow", {"pageable-copy"}),  # each array is copied once, so pinning is only a ceiling
        ("fft-fixed", set()),
        ("hf-slow", {"early-sync", "single-stream", "blocking-copy"}),
        ("hf-fixed", set()),
    ],
)
def test_programs_unlike_the_workloads(name, rules):
    diagnosis = recorded(f"trial/{name}")
    assert (raised(diagnosis), diagnosis.verdict) == (rules, "fixable" if rules else "healthy")


def test_a_proven_fix_that_wins_much_alone_is_named_though_the_others_hide_it():
    [note] = [found for found in recorded("trial/hf-slow").findings if found.rule == "pageable-copy"]
    assert (note.severity, note.saving_ms) == ("note", None)
    assert note.message.startswith("This fix alone saves 12.")
