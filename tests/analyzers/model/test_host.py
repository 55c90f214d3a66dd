import pytest
from modelbuilder import US, modelled
from pins import pins
from tracebuilder import MS, Program

from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.replay.replay import replay
from overlapcheck.trace.kinds import Library


@modelled
def late_return(by_ms, other_stream_runs):
    p = Program()
    with p.range():
        awaited = p.kernel(1, 1, narrow=True)
        if other_stream_runs:
            p.kernel(1 + by_ms - 5 * US, 2, narrow=True)
        p.call("cuStreamSynchronize", awaited["end_ns"] + int(by_ms * MS), stream=1)
    return p


@pins("model.SLOW_RETURN_NS")
def test_a_wait_that_returns_late_waited_for_more_than_its_stream():
    assert (late_return(0.06, True).edges.kind == Edge.WAIT).sum() == 1
    assert (late_return(0.2, True).edges.kind == Edge.WAIT).sum() == 2


@pins("model.SLOWEST_RETURN_NS")
def test_the_replay_misses_a_wait_for_something_unseen():
    def reproduced(model):
        return replay(model).end.max() == pytest.approx(model.recorded.end.max(), rel=0.01)

    assert reproduced(late_return(0.5, False))
    assert not reproduced(late_return(2, False))


@modelled
def pause_ending_with_a_call(pause_ms, call_ms):
    p = Program()
    p.kernel(0.01)
    with p.thread(2):
        p.host(pause_ms - call_ms), p.call("cuMemHostAlloc", ms=call_ms)
    p.kernel(0.01)
    return p


def locked_out(model):
    return len(model.lock_edges) > 0


@pins("model.WAKE_UP_NS")
def test_a_pause_no_longer_than_a_wake_up_is_no_lock():
    assert not locked_out(pause_ending_with_a_call(0.1, 0.1))
    assert locked_out(pause_ending_with_a_call(0.4, 0.4))


@pins("model.LOCKED_OUT_SHARE")
def test_a_call_must_span_much_of_a_pause_to_be_its_cause():
    assert not locked_out(pause_ending_with_a_call(10, 2))
    assert locked_out(pause_ending_with_a_call(10, 6))


@modelled
def round_trip(down_bytes, up_bytes):
    p = Program()
    p.kernel(1), p.download(0.01, bytes=down_bytes), p.sync(1), p.upload(0.01, bytes=up_bytes), p.kernel(1)
    return p


@pins("model.SCALAR_BYTES", "model.PARAMETER_BYTES")
def test_a_few_numbers_down_and_a_few_up_are_feedback():
    assert round_trip(128, 512).waits.feedback.any()
    assert not round_trip(512, 512).waits.feedback.any()
    assert not round_trip(128, 2048).waits.feedback.any()


@modelled
def upload_then_wait(gap_us):
    p = Program(library=Library.PYTORCH)
    p.upload(1), p.host(gap_us * US), p.sync(1), p.kernel(1)
    return p


@pins("model.SAME_STATEMENT_NS")
def test_a_wait_right_after_a_copy_is_part_of_it():
    assert upload_then_wait(15).waits.completes_copy.any()
    assert not upload_then_wait(60).waits.completes_copy.any()


@modelled
def two_uploads(second_ms):
    p = Program()
    p.upload(1), p.kernel(1), p.upload(second_ms), p.kernel(1)
    return p


@pins("model.CHUNK_SIZE_SHARE")
def test_labels_are_no_chunk_of_their_own():
    assert two_uploads(0.15).waits.chunks.tolist() == [1]
    assert two_uploads(0.5).waits.chunks.tolist() == [2]


@modelled
def steps_ending_in_a_download(share_of_upload):
    p = Program()
    for _ in p.steps(sync=False):
        p.upload(1), p.kernel(1), p.download(share_of_upload, blocking=True)
    return p


@pins("model.SUMMARY_SIZE_SHARE")
def test_a_step_that_only_fetches_a_summary_need_not_end_there():
    assert steps_ending_in_a_download(0.05).waits.early.any()
    assert not steps_ending_in_a_download(0.2).waits.early.any()


@modelled
def uploads_from_one_address(code):
    p = Program(library=Library.PYTORCH)
    for _ in range(2):
        p.upload(1, source=4096, line=1, code=code), p.kernel(1)
    return p


@pytest.mark.parametrize(("code", "reuses"), [("torch.add(a, b, out=c)", True), ("f(x.cuda(), dropout=0.1)", False)])
def test_only_a_named_destination_is_a_reused_buffer(code, reuses):
    assert uploads_from_one_address(code).waits.reuses_buffer.any() == reuses
