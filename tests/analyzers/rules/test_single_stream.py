from functools import cache

import pytest
from pins import pins
from rulecases import model_of, proposals
from tracebuilder import Program, finding, raised

from overlapcheck.analyzers.model.places import locations
from overlapcheck.analyzers.proposals.proposals import Role


def test_breadth_first_issue_is_paired_by_position():
    p = Program()
    for _ in p.steps():
        for stage, ms in ((p.upload, 2), (p.kernel, 5), (p.download, 2)):
            stage(ms), stage(ms), stage(ms)
    assert finding(p.diagnose(), "single-stream").saving_ms == pytest.approx(8, rel=0.01)


def test_timing_events_do_not_tie_the_chunks_together():
    p = Program()
    for _ in p.steps():
        for chunk in range(3):
            p.chunk(), p.record(chunk, 1)
    assert finding(p.diagnose(), "single-stream").saving_ms == pytest.approx(8, rel=0.01)


def test_kernels_on_one_stream_keep_their_order():
    p = Program()
    for _ in p.steps():
        p.kernel(5, narrow=True), p.kernel(5, narrow=True)
    assert not p.diagnose().findings


def test_an_upload_of_what_was_just_downloaded_stays_behind_it():
    p = Program()
    for _ in p.steps():
        for _ in range(3):
            p.upload(2, source=1 << 30), p.kernel(5), p.download(2, destination=1 << 30)
    assert raised(p.diagnose()) == set()


def test_too_few_streams_are_a_note():
    p = Program()
    for _ in p.steps():
        for chunk in range(12):
            p.chunk(1 + chunk % 2, 2, 2, 2)
    assert finding(p.diagnose(), "single-stream").severity == "note"


def test_a_new_stream_for_each_step_is_still_one_stream():
    p = Program()
    for step in p.steps():
        for _ in range(3):
            p.chunk(1 + step), p.op("cuLaunchHostFunc", "host_function", 0.01, 1 + step, None)
    assert p.diagnose().window.predicted_ms == pytest.approx(19, rel=0.01)


@pytest.mark.parametrize(("addresses", "predicted_ms"), [(True, 5.5), (False, 20.2)])
def test_narrow_chunks_run_together_only_where_addresses_show_separate_buffers(addresses, predicted_ms):
    p = Program()
    for _ in p.steps():
        for chunk in range(1, 5):
            ends = {"source": chunk << 30, "destination": chunk << 40} if addresses else {}
            back = {"source": chunk << 40, "destination": chunk << 50} if addresses else {}
            p.upload(0.1, **ends), p.kernel(5, narrow=True), p.download(0.1, **back)
    assert p.diagnose().timeline.replay([0] if addresses else []).time_ms == pytest.approx(predicted_ms, rel=0.04)


@cache
def spread(second_stream_ms):
    """Six chunks on one stream, and one more of this length on another."""
    p = Program()
    for _ in p.steps():
        for _ in range(6):
            p.chunk(1, 1, 1, 1)
        p.chunk(2, *[second_stream_ms / 3] * 3)
    return model_of(p)


@pins("rules.MAIN_STREAM_SHARE")
def test_a_second_stream_with_little_work_does_not_count():
    assert proposals("single-stream", spread(2))[0].role == Role.FIX
    assert proposals("single-stream", spread(12))[0].role == Role.OPTION


@cache
def copying(*uploads_ms, download_ms):
    p = Program()
    for _ in p.steps():
        for _ in range(3):
            for line, ms in enumerate(uploads_ms, 1):
                p.upload(ms, line=line)
            p.kernel(5), p.download(download_ms, line=9)
    return model_of(p)


def blamed_lines(model):
    (proposal,) = proposals("single-stream", model)
    return {place.line for place in locations(model, proposal.calls)}


@pins("rules.BLAMED_UPLOADS_SHARE", "rules.BLAMED_COPY_RATIO")
def test_the_finding_points_at_the_copies_that_matter():
    assert blamed_lines(copying(2, download_ms=2)) == {1}
    assert blamed_lines(copying(0.3, download_ms=2)) == {9}
