"""The measured times are of loops that did little but receive batches from their workers, on an H100's host."""

import pytest
from hostbuilder import FETCH, GET_ITEM, NEXT, SampledProgram, own
from pins import pins
from rulecases import model_of, proposals, time_ms

from overlapcheck.analyzers.proposals.proposals import Role


def loading(tensors, megabytes, later_megabytes=0, kernel_ms=0.001):
    """Batches that take 20 ms to build, on a machine with cores to spare, and next to no time on the GPU."""
    p = SampledProgram(128)
    for _ in p.steps(24):
        p.runs(20, own(28) + NEXT + FETCH + GET_ITEM)
        for _ in range(tensors):
            p.upload(0.001, bytes=int(megabytes * 1e6 / tensors))
        p.kernel(kernel_ms)
        if later_megabytes:
            p.upload(0.001, bytes=int(later_megabytes * 1e6))
    return model_of(p)


@pins("host.SHARED_MEMORY_GB_S")
def test_no_number_of_workers_beats_the_thread_that_takes_large_batches_over():
    assert time_ms("data-loading", loading(1, 19.3)) == pytest.approx(7.6, rel=0.15)


@pins("host.HANDOVER_MESSAGE_NS")
def test_each_tensor_is_handed_over_by_itself():
    assert time_ms("data-loading", loading(10, 5.2)) == pytest.approx(5.2, rel=0.15)


def test_an_upload_later_in_the_step_is_no_part_of_the_batch():
    assert time_ms("data-loading", loading(1, 0.01, later_megabytes=100, kernel_ms=0.1)) < 1.1


def test_a_short_kernel_between_two_uploads_does_not_end_the_batch():
    assert time_ms("data-loading", loading(1, 0.01, later_megabytes=19.3)) == pytest.approx(7.6, rel=0.2)


@pins("host.LIMITING_HANDOVER_SHARE")
def test_where_the_handover_would_take_as_long_as_loading_does_the_advice_is_a_smaller_batch():
    [too_large], [worthwhile] = (proposals("data-loading", loading(1, megabytes)) for megabytes in (77, 30))
    assert (too_large.role, worthwhile.role) == (Role.CEILING, Role.FIX)
    assert "73.4 MiB in 1 tensor" in too_large.message and too_large.remedy.text.startswith("Return fewer or smaller")


def test_a_slow_handover_is_told_of():
    def told(model):
        return [text[:73] for text in proposals("data-loading", model)[0].assumptions if "pin_memory" in text]

    assert told(loading(1, 12)) == ["With `pin_memory=True`, another thread takes each batch over, in about 5."]
    assert told(loading(1, 0.25)) == []
