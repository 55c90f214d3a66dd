import pytest
from rulecases import model_of, time_ms
from tracebuilder import Program, finding, raised

from overlapcheck.trace.kinds import Library


def pipeline(chunks):
    p = Program(blocking=[1, 2, 3])
    for _ in p.steps():
        for stream in range(1, chunks + 1):
            p.upload(2, stream), p.kernel(5, stream), p.download(2, 0, blocking=True, line=8)
    return p.diagnose()


def test_the_fix_also_takes_the_copy_off_the_legacy_stream():
    diagnosis = pipeline(3)
    assert raised(diagnosis) == {"blocking-copy"}
    assert finding(diagnosis, "blocking-copy").location.line == 8
    assert diagnosis.window.predicted_ms == pytest.approx(19, rel=0.01)


def test_a_copy_that_ends_the_step_holds_nothing_up():
    assert raised(pipeline(1)) == set()


def test_a_librarys_copy_and_wait_on_one_line_is_a_blocking_copy():
    p = Program(library=Library.PYTORCH)
    for _ in p.steps():
        for _ in range(3):
            p.upload(2, line=3), p.sync(1, line=3), p.host(4), p.kernel(5, line=4)
    assert finding(p.diagnose(ignore=frozenset({"single-stream"})), "blocking-copy").location.line == 3


def test_a_synchronous_copy_cannot_move_to_another_stream_by_itself():
    p = Program()
    for _ in p.steps():
        for _ in range(4):
            p.upload(2, 0, blocking=True), p.kernel(5, 0)
    assert raised(p.diagnose()) == {"blocking-copy", "single-stream"}


def test_a_call_that_stalled_on_the_copys_lock_is_quick_once_the_copy_is_asynchronous():
    p = Program()
    for _ in p.steps():
        with p.thread(2, join=False):
            p.host(0.1)
            stalled = p.kernel(4, stream=2, not_before=p.now + 4_920_000)
            p.tables["calls"][-1]["end_ns"] = p.now = stalled["start_ns"]
        p.download(5, stream=1, blocking=True, line=7), p.kernel(0.01, stream=1)
        p.host(0.1)
    assert time_ms("blocking-copy", model_of(p)) == pytest.approx(5, abs=0.3)
