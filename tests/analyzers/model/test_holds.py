from modelbuilder import US, activity_of, modelled, shift
from pins import pins
from tracebuilder import Program

KIB = 1024


@modelled
def pageable_copy(kind, size, call_us=2, starts_after_call_us=0):
    p = Program(call_ms=call_us * US)
    copy = p.op(f"cuMemcpy{kind}Async", {"HtoD": "h2d", "DtoH": "d2h"}[kind], 0.1, 1, None, bytes=size)
    shift(copy, starts_after_call_us * US, starts_after_call_us * US)["host_memory"] = "pageable"
    return p


@pins("model.CLOCK_SKEW_NS")
def test_a_download_held_its_call_if_only_the_clocks_put_it_afterwards():
    assert pageable_copy("DtoH", KIB, starts_after_call_us=15).holds.staged.any()
    assert not pageable_copy("DtoH", KIB, starts_after_call_us=60).holds.staged.any()


@pins("model.STAGING_BUFFER_BYTES")
def test_the_driver_buffers_a_small_pageable_upload():
    assert not pageable_copy("HtoD", 512 * KIB).holds.staged.any()
    assert pageable_copy("HtoD", 2048 * KIB).holds.staged.any()


@pins("model.SLOW_STAGING_NS")
def test_a_small_pageable_upload_held_its_call_if_that_was_slow():
    assert pageable_copy("HtoD", KIB, call_us=400).holds.staged.any()
    assert not pageable_copy("HtoD", KIB, call_us=100).holds.staged.any()


@pins("model.DEFAULT_CALL_NS")
def test_a_submission_costs_a_few_microseconds_where_every_call_was_held():
    assert 2_000 < pageable_copy("HtoD", 2048 * KIB, call_us=400).holds.typical_cost_ns < 10_000


@modelled
def queued_launches(depth, usual_us, last_us):
    p = Program(call_ms=usual_us * US)
    for _ in range(depth):
        p.kernel(10)
    p.call_ns = last_us * 1000
    p.kernel(10)
    return p


@pins("model.LONGEST_TYPICAL_CALL_NS")
def test_calls_that_are_all_slow_do_not_set_the_cost_of_a_submission():
    assert queued_launches(3, 10, 10).holds.typical_cost_ns == 10_000
    assert queued_launches(3, 50, 50).holds.typical_cost_ns < 30_000


@pins("model.STALLED_CALL_NS", "model.DEEP_QUEUE_OPS")
def test_a_launch_waited_for_the_queue_if_it_stalled_and_the_queue_was_deep():
    assert queued_launches(300, 2, 50).holds.backpressure.sum() == 1
    assert not queued_launches(300, 2, 15).holds.backpressure.any()
    assert not queued_launches(100, 2, 50).holds.backpressure.any()


@pins("model.STALLED_CALL_RATIO")
def test_under_a_slow_profiler_a_stall_must_be_longer():
    assert queued_launches(300, 15, 100).holds.backpressure.sum() == 1
    assert not queued_launches(300, 15, 40).holds.backpressure.any()


@modelled
def launches(kernel_ms, outlasting, others=0):
    p = Program()
    for number in range(outlasting + others):
        p.kernel(kernel_ms, holds=number < outlasting)
    return p


@pins("model.BLOCKING_LONG_KERNELS", "model.BLOCKING_LONG_KERNEL_SHARE")
def test_launches_block_if_they_outlast_a_few_long_kernels_without_exception():
    assert launches(1, outlasting=4).holds.launch_blocking.sum() == 4
    assert not launches(1, outlasting=2).holds.launch_blocking.any()
    assert not launches(1, outlasting=4, others=4).holds.launch_blocking.any()


@pins("model.BLOCKING_SHORT_KERNELS", "model.BLOCKING_SHORT_KERNEL_SHARE")
def test_it_takes_many_short_kernels_to_show_that_launches_block():
    assert launches(5 * US, outlasting=60).holds.launch_blocking.sum() == 60
    assert not launches(5 * US, outlasting=20).holds.launch_blocking.any()
    assert not launches(5 * US, outlasting=40, others=20).holds.launch_blocking.any()


@pins("model.NEGLIGIBLE_CALL_NS")
def test_a_call_that_orders_nothing_is_kept_only_if_it_takes_time():
    p = Program()
    p.kernel(1), p.call("cuCtxGetCurrent", ms=1 * US), p.call("cuMemGetInfo", ms=8 * US), p.kernel(1)
    activity = activity_of(p)
    names = activity.trace.calls["name"].gather(activity.calls.row[activity.calls.row >= 0])
    assert names.to_list() == ["cuLaunchKernel", "cuMemGetInfo", "cuLaunchKernel"]
