from functools import cache

import pytest
from hostbuilder import SampledProgram, library, own
from pins import pins
from rulecases import model_of, proposals, time_ms
from tracebuilder import Program, finding, raised

from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.trace.kinds import Library


def test_a_wait_after_each_chunk():
    p = Program()
    for _ in p.steps():
        for stream in (1, 2, 3):
            p.chunk(stream), p.sync(stream, line=7)
    found = finding(p.diagnose(), "early-sync")
    assert (found.location.line, found.count, found.saving_ms) == (7, 2, pytest.approx(8, rel=0.01))
    assert found.assumptions


def test_waits_after_the_last_submission_are_fine():
    p = Program()
    for _ in p.steps(sync=False):
        for stream in (1, 2, 3):
            p.chunk(stream)
        for stream in (1, 2, 3):
            p.sync(stream)
    assert not p.diagnose().findings


def test_reading_the_loss_at_the_end_of_each_step_prevents_prefetching():
    p = Program()
    for _ in p.steps(8, sync=False):
        p.upload(2), p.kernel(5), p.item(line=5)
    diagnosis = p.diagnose()
    assert "Keep the value on the GPU" in finding(diagnosis, "early-sync").fix
    assert diagnosis.window.predicted_ms == pytest.approx(5, rel=0.01)


def loop(upload, download, source=None):
    p = Program()
    for _ in p.steps():
        for _ in range(4):
            p.upload(2, line=1, **upload), p.kernel(5), p.download(2, **download), p.sync(1)
    p.tables["sites"][0]["upload_source"] = source
    return p.diagnose()


@pytest.mark.parametrize(
    ("upload", "download", "source"),
    [
        ({"source": 1 << 30}, {"destination": 1 << 30}, None),
        ({"bytes": 8}, {"bytes": 4}, None),
        ({"source": 1 << 30}, {"destination": 1 << 40}, "download"),
    ],
)
def test_a_download_that_decides_the_next_upload_keeps_its_wait(upload, download, source):
    diagnosis = loop(upload, download, source)
    assert not diagnosis.findings
    assert "each download decides the next upload" in diagnosis.headline


def test_a_refilled_buffer_needs_double_buffering_first():
    diagnosis = loop({"source": 1 << 30}, {"destination": 1 << 30}, "refill")
    assert raised(diagnosis) == {"early-sync", "single-stream"}
    assert all(found.fix.startswith("Double-buffer first") for found in diagnosis.findings)


def test_small_labels_before_a_large_batch_are_no_feedback():
    p = Program()
    for _ in p.steps(8, sync=False):
        p.upload(0.002, bytes=512), p.upload(2), p.kernel(5), p.item(), p.kernel(0.01, name="accuracy"), p.item()
    assert raised(p.diagnose()) == {"early-sync", "single-stream"}


def test_the_guard_of_a_ring_is_kept():
    p = Program()
    for _ in p.steps():
        for chunk in range(10):
            slot = 1 + chunk % 2
            p.sync(event=slot), p.host(1), p.chunk(slot, 1, 2, 1), p.record(slot, slot)
    found = finding(p.diagnose(), "early-sync")
    assert found.severity == "note"
    assert found.fix.startswith("Keep the wait")


def test_a_wait_between_two_streams_is_replaced_and_not_deleted():
    p = Program()
    for _ in p.steps():
        for _ in range(4):
            p.upload(2, 1), p.sync(1), p.kernel(2, 2), p.sync(2)
    assert finding(p.diagnose(), "early-sync").fix.startswith("Do not just delete it")


def test_a_range_for_each_chunk_on_rotating_streams():
    p = Program()
    for chunk in p.steps(12, sync=False):
        p.chunk(1 + chunk % 3), p.record(1, 1 + chunk % 3), p.sync(event=1)
    assert p.diagnose().window.predicted_ms == pytest.approx(5, rel=0.01)


@cache
def ending_in_a_wait(kernel_ms, host_ms):
    p = Program()
    for _ in p.steps(5, sync=False):
        p.kernel(kernel_ms), p.sync(line=3), p.host(host_ms)
    return model_of(p)


@pins("rules.ACROSS_STEPS_SHARE")
def test_host_work_after_a_steps_last_wait_can_overlap_the_gpus():
    (proposal,) = proposals("early-sync", ending_in_a_wait(8, 2))
    assert proposal.remedy.text.startswith("Overlap across steps")
    assert not proposals("early-sync", ending_in_a_wait(9.5, 0.5))
    assert not proposals("early-sync", ending_in_a_wait(0.5, 9.5))


@pytest.mark.parametrize(
    ("stack", "advice"),
    [
        (own(7, code="float(loss)") + library("jax/_src/array.py", "ArrayImpl._value"), "Keep the value on the GPU"),
        (own(7, code="y.block_until_ready()"), "call `block_until_ready` once"),
    ],
)
def test_a_wait_of_jax_makes_no_call_and_is_seen_in_the_samples(stack, advice):
    p = SampledProgram(library=Library.JAX)
    for _ in p.steps():
        for _ in range(4):
            p.runs(2, own(5)), p.kernel(2, line=6), p.runs(2, stack, "sleeping")
    diagnosis = p.diagnose()
    found = finding(diagnosis, "early-sync")
    assert found.location.line == 7 and advice in found.fix
    assert diagnosis.window.predicted_ms == pytest.approx(10, rel=0.05)


@pins("host.SAMPLED_WAIT_DOUBT_NS")
def test_the_range_allows_for_what_the_samples_miss_of_a_wait():
    p = SampledProgram(library=Library.JAX)
    for _ in p.steps():
        for _ in range(10):
            p.runs(2, own(5)), p.kernel(0.01, line=6), p.runs(2, own(7) + library("jax/_src/array.py", "_value"))
    assert time_ms("early-sync", model_of(p), Outlook.BEST) == pytest.approx(10 * 1.75, abs=0.5)


def test_a_steps_last_waits_stay_if_one_of_them_is_to_be_ignored():
    def warned(last_line):
        p = Program()
        for _ in p.steps(5, sync=False):
            p.host(2), p.kernel(5), p.sync(1, line=7, code="stream.synchronize()"), p.sync(line=8, code=last_line)
        return raised(p.diagnose())

    assert "early-sync" in warned("wait()") and "early-sync" not in warned("wait()  # overlapcheck: ignore")
