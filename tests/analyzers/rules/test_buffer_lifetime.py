import pytest
from pins import pins
from racebuilder import MIB, Pass, lines, only, rules

from overlapcheck.trace.kinds import Library


def dropped_tensor(before_free=None, before_reuse=None, reuse="same", next_bytes=MIB):
    p = Pass(library=Library.PYTORCH)
    pool = {"allocator": "pytorch", "stream": 0}
    x = p.alloc(**pool, at=p.alloc(8 * MIB), line=1)
    p.kernel(writes=[x], stream=0, line=1)
    p.edge(0, 1), p.kernel(reads=[x], stream=1, line=2)
    if before_free:
        before_free(p)
    p.free(x, line=3)
    if before_reuse:
        before_reuse(p)
    y = [p.alloc(next_bytes, **pool, at=x if reuse == "same" else None, line=4)] if reuse else []
    p.kernel(writes=y, stream=0, line=4)
    return p


def test_a_dropped_tensor_is_reused_under_a_side_stream():
    found = only(dropped_tensor())
    assert (found.rule, found.severity, found.location.line) == ("buffer-lifetime", "error", 3)
    assert lines(found) == {"first access": 2, "second access": 4, "allocation": 1, "free": 3, "reuse": 4}
    assert "record_stream" in found.fix


def test_record_stream_or_a_wait_before_the_reuse_is_clean():
    assert rules(dropped_tensor(lambda p: (p.record(5, 1), p.call("cuEventQuery", event=5)))) == []
    assert rules(dropped_tensor(before_reuse=lambda p: p.edge(1, 0))) == []


@pytest.mark.parametrize(("reuse", "severity"), [("other", "error"), (None, "note")])
def test_a_pool_that_did_not_reuse_the_block_could_have(reuse, severity):
    found = only(dropped_tensor(reuse=reuse))
    assert (found.rule, found.severity, found.confidence) == ("buffer-lifetime", severity, "likely")


def test_a_kernel_is_given_freed_memory():
    p = Pass()
    x = p.alloc(line=1)
    p.free(x, line=2), p.kernel(reads=[x], line=3)
    assert lines(only(p)) == {"access": 3, "allocation": 1, "free": 2}


@pins("races.POOL_FIT_SHARE")
def test_only_a_request_that_the_freed_block_suits_could_have_taken_it():
    assert only(dropped_tensor(reuse="other", next_bytes=3 * MIB // 4)).severity == "error"
    assert only(dropped_tensor(reuse="other", next_bytes=MIB // 4)).severity == "note"
