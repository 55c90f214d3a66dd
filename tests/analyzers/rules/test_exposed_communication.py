from contextlib import ExitStack, contextmanager
from functools import cache

import pytest
from jobbuilder import MIB, Ranks, warnings_of
from modelbuilder import modelled
from pins import pins
from tracebuilder import finding

from overlapcheck.analyzers.rules import exposed_communication
from overlapcheck.trace.kinds import Library


@contextmanager
def backward(job):
    with ExitStack() as threads:
        for p in job:
            threads.enter_context(p.thread(p.pid + 1000))
        yield


def layers(job, count, ms, name):
    for _ in range(count):
        job.each(lambda p: p.kernel(ms, name=name))


def reduce_beside(job, ms, size):
    job.each(lambda p: (p.record(1, 1), p.wait(2, 1))), job.collective(ms, stream=2, size=size)


@cache
def training(style, size=32 * MIB, reduce_ms=8):
    job = Ranks(2, library=Library.PYTORCH)
    for _ in job.steps():
        for _ in range(3 if style == "accumulate" else 1):
            layers(job, 1, 5, "forward")
            with backward(job):
                for _ in range(4):
                    layers(job, 1, 3, "backward")
                    if style in ("buckets", "accumulate"):
                        reduce_beside(job, reduce_ms / 4, size // 4)
                if style == "one bucket":
                    reduce_beside(job, reduce_ms, size)
                job.each(lambda p: (p.record(2, 2), p.wait(1, 2)))
        for _ in range(4 if style == "after" else 0):
            job.collective(reduce_ms / 4, size=size // 4)
        for p in job:
            with p.range("Optimizer.step#SGD.step"):
                p.kernel(0.1, name="update")
    return job


@pytest.mark.parametrize(
    ("style", "advice", "saving_ms"),
    [("after", "DistributedDataParallel", 6), ("one bucket", "`bucket_cap_mb` to 8", 6), ("accumulate", "no_sync", 4)],
)
def test_gradients_that_could_be_reduced_sooner_are_a_warning_on_the_job(style, advice, saving_ms):
    found = warnings_of(training(style).judge())["exposed-communication"].finding
    assert advice in found.fix and found.location.line == 90
    assert found.saving_ms == pytest.approx(saving_ms, rel=0.03)


def test_one_ranks_trace_gets_a_note():
    found = finding(training("after")[0].diagnose(range="step"), "exposed-communication")
    assert (found.severity, found.saving_ms) == ("note", pytest.approx(6, rel=0.03))
    assert found.message.startswith("The all-reduce of 8 MiB starts only after the backward pass, 4 times a step.")


first_rank = modelled(lambda *arguments, **options: training(*arguments, **options)[0])


def advice(model):
    return [proposal.remedy.text for proposal in exposed_communication.propose(model)]


@pins("jobs.EXPOSED_SHARE")
def test_a_short_last_bucket_is_no_finding():
    assert not advice(first_rank("buckets", reduce_ms=2))
    assert advice(first_rank("buckets"))


@pins("jobs.SMALLEST_BUCKET_BYTES")
def test_a_small_bucket_is_not_split():
    assert "bucket_cap_mb" in advice(first_rank("one bucket", 8 * MIB))[0]
    assert "bucket_cap_mb" not in advice(first_rank("one bucket", 2 * MIB))[0]


@modelled
def between_layers(kind, stream, library):
    job = Ranks(2, library=library)
    for _ in job.steps():
        for _ in range(3):
            job.each(lambda p: (p.record(1, 1), p.wait(stream, 1))), job.collective(2, kind=kind, stream=stream)
            job.each(lambda p: (p.record(2, stream), p.wait(1, 2), p.kernel(3)))
    return job[0]


@pytest.mark.parametrize(
    ("kind", "stream", "library", "words"),
    [
        ("all-gather", 2, Library.PYTORCH, "forward_prefetch"),
        ("all-reduce", 1, Library.PYTORCH, "async_op=True"),
        ("all-reduce", 1, Library.CUDA, "a stream of its own"),
    ],
)
def test_the_advice_fits_the_collective_and_the_library(kind, stream, library, words):
    assert words in advice(between_layers(kind, stream, library))[0]
