"""A trace that a killed job left half written."""

import gzip
import json

import pytest
from importer_samples import assert_same, assert_sound, event, launch, written

from overlapcheck.errors import BadTraceError
from overlapcheck.trace.kinds import Lack
from overlapcheck.tracer.load import load_trace

STEPS_US = (100, 1100, 2100, 3100)
# In the profiler's order: the host's events, then one thread's calls and kernels after the other's.
HOST = [
    each
    for at in STEPS_US
    for each in (
        event("user_annotation", "step", at, 900),
        event("cpu_op", "aten::mm", at + 5, 20),
        event("cpu_op", "autograd::engine::evaluate_function: MmBackward0", at + 400, 20, tid=2),
    )
]
FORWARD = [each for at in STEPS_US for each in launch(at, at + 10, at + 30, 300)]
BACKWARD = [
    {**each, "tid": 2} if each["cat"] == "cuda_runtime" else each
    for at in STEPS_US
    for each in launch(at + 1, at + 410, at + 430, 300)
]
WHOLE = json.dumps({"distributedInfo": {"rank": 3}, "traceEvents": HOST + FORWARD + BACKWARD, "traceName": "a.json"})


@pytest.fixture
def load(tmp_path):
    return lambda content: load_trace(written(tmp_path / "trace.json", content))


def cut_within(lost):
    return WHOLE[: WHOLE.index(json.dumps(lost)) + 40]


@pytest.mark.parametrize("lost", BACKWARD[4:6], ids=["a call", "its kernel"])
def test_steps_that_lost_their_backward_pass_are_left_out(load, lost):
    trace = load(cut_within(lost))
    assert_sound(trace)
    assert "cut short" in trace.info.incomplete
    assert (trace.ranges.height, trace.ops.height, trace.calls.height, trace.info.rank) == (2, 5, 5, 3)


def test_a_cut_before_the_gpus_part_is_not_blamed_on_the_profilers_options(load):
    assert "cut short" in load(cut_within(HOST[-1])).info.lacks[Lack.GPU_ACTIVITY]


def test_a_cut_after_the_last_event_loses_nothing(load):
    whole = load(WHOLE)
    assert whole.info.incomplete is None
    for content in (WHOLE[:-4], gzip.compress(WHOLE.encode())[:-4]):
        assert_same(trace := load(content), whole)
        assert "after its last event" in trace.info.incomplete


def test_a_compressed_or_zero_padded_file_reads_as_the_plain_one(load):
    plain = cut_within(BACKWARD[4]).encode()
    for content in (gzip.compress(plain)[:-8], plain + bytes(5000)):
        assert_same(load(content), load(plain))


def test_damage_in_the_middle_is_no_cut(load):
    with pytest.raises(BadTraceError, match="damaged"):
        load(WHOLE.replace('"aten::mm"', '"aten::mm', 1))
