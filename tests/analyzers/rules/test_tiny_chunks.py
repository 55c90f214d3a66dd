from functools import cache

from pins import pins
from rulecases import model_of, proposals
from tracebuilder import MS, Program, raised

from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.replay.replay import edited_work
from overlapcheck.trace.kinds import OpKind


def pipeline(chunks):
    p = Program(call_ms=0.008)
    for _ in p.steps():
        for chunk in range(chunks):
            p.chunk(1 + chunk % 4, 0.5 / chunks, 1 / chunks, 0.5 / chunks)
    return p.diagnose()


def test_merging_drops_the_calls():
    diagnosis = pipeline(400)
    assert raised(diagnosis) == {"tiny-chunks"}
    low, high = diagnosis.window.predicted_range_ms
    assert low <= diagnosis.window.predicted_ms <= high < diagnosis.window.measured_ms / 5


def test_a_few_large_chunks_are_fine():
    assert raised(pipeline(8)) == set()


@cache
def tiny(copies, kernels=1, kernel_ms=0.002):
    p = Program(call_ms=0.008)
    for _ in p.steps():
        for _ in range(copies):
            p.upload(0.001)
            for _ in range(kernels):
                p.kernel(kernel_ms)
    return model_of(p)


@pins("rules.TINY_COPIES")
def test_a_dozen_small_copies_are_too_few_to_merge():
    assert proposals("tiny-chunks", tiny(40)) and not proposals("tiny-chunks", tiny(12))


@pins("rules.BETWEEN_TINY_COPIES_OPS")
def test_small_copies_among_many_launches_are_not_the_cost():
    assert proposals("tiny-chunks", tiny(40, kernels=4)) and not proposals("tiny-chunks", tiny(40, kernels=16))


def merged_work_ms(model):
    """Of all kernels in a step, once merged."""
    (merging,) = proposals("tiny-chunks", model)
    work = edited_work(model, [merging.edit_at(Outlook.WORST)])[model.nodes.of_op]
    return work[model.activity.ops_of(OpKind.KERNEL)].sum() / model.instances / MS


@pins("rules.KERNEL_START_UP_NS", "rules.KERNEL_WORK_SHARE")
def test_merging_saves_each_kernels_start_up_but_never_all_its_time():
    assert 0.2 < merged_work_ms(tiny(100, kernel_ms=0.004)) < 0.3
    assert 0.01 < merged_work_ms(tiny(100, kernel_ms=0.001)) < 0.04
