import pytest
from tracebuilder import GPU, MS, Program, finding, raised

from overlapcheck.analyzers.diagnosis import Cause
from overlapcheck.analyzers.settings import Calibration


def close(ms):
    return pytest.approx(ms, rel=0.01)


def test_three_chunks_take_27_ms_on_one_stream_and_19_on_three():
    serial, overlapped = Program(), Program()
    for _ in zip(serial.steps(), overlapped.steps(), strict=True):
        for chunk in range(3):
            serial.chunk(1), overlapped.chunk(1 + chunk)
    window = serial.diagnose().window
    assert (window.measured_ms, window.replayed_ms, window.predicted_ms) == (close(27), close(27), close(19))
    assert overlapped.diagnose().window.replayed_ms == close(19)


def test_fixes_that_only_pay_together_are_one_step_of_the_plan():
    p = Program()
    for _ in p.steps():
        for _ in range(3):
            p.chunk(1), p.sync(1)
    diagnosis = p.diagnose()
    assert [f.saving_ms for f in diagnosis.findings] == [close(8), close(8)]
    assert [(sorted(step.fix_ids), step.predicted_ms) for step in diagnosis.plan] == [([0, 1], close(19))]
    assert diagnosis.timeline.replay([0]).time_ms == close(27)
    assert (diagnosis.floor.time_ms, diagnosis.floor.resource) == (close(15), "compute")


def test_steps_with_no_wait_are_timed_between_gpu_completions():
    p = Program()
    for _ in p.steps(10, sync=False):
        p.upload(2), p.kernel(5)
    p.sync()
    window = p.diagnose(range="step").window
    assert (window.measured_ms, window.predicted_ms) == (close(7), close(5))


def test_copies_slow_each_other_when_both_directions_run():
    p = Program()
    for _ in p.steps():
        for _ in range(20):
            p.chunk(1, 2, 0.1, 2)
    halved = {GPU: Calibration(50, 50, 25, 25)}
    assert p.diagnose().window.predicted_ms == close(42.1)
    assert p.diagnose(calibrations=halved).window.predicted_ms > 75


def test_one_copy_engine_serves_both_directions():
    p = Program(copy_engines=1)
    for _ in p.steps():
        for _ in range(10):
            p.chunk(1, 2, 2, 2)
    assert p.diagnose().window.predicted_ms == pytest.approx(40, rel=0.06)


@pytest.mark.parametrize(("narrow", "predicted_ms"), [(True, 2), (False, 8)])
def test_only_narrow_kernels_share_the_gpu(narrow, predicted_ms):
    p = Program()
    for _ in p.steps():
        for stream in range(1, 5):
            p.kernel(2, stream, narrow=narrow), p.sync(stream)
    assert p.diagnose().window.predicted_ms == pytest.approx(predicted_ms, rel=0.02)


def test_a_thread_that_takes_turns_does_not_hold_back_the_prediction():
    p = Program()
    for _ in p.steps():
        for _ in range(3):
            p.upload(10, pageable=True), p.kernel(2, name="forward"), p.kernel(1, name="loss")
            with p.thread(2):
                for _ in range(3):
                    p.kernel(1, name="backward")
            p.host(0.05), p.kernel(1, name="update")
    assert p.diagnose().window.predicted_ms == pytest.approx(2 + 3 * 7, rel=0.02)


def test_threads_that_share_a_stream_are_separated():
    p = Program()
    for _ in p.steps():
        for tid in (2, 3, 4):
            with p.thread(tid, join=False):
                p.chunk(0)
        p.host(0.1)
    diagnosis = p.diagnose()
    assert "3 threads share the default stream" in finding(diagnosis, "single-stream").message
    assert diagnosis.window.predicted_ms == close(19)


def test_devices_and_processes_are_kept_apart():
    p = Program()
    for p.pid, p.device in ((1, 0), (2, 1)):
        for _ in p.steps():
            p.upload(4) if p.device else p.kernel(4)
    diagnosis = p.diagnose()
    assert [(d.kernels, d.copies, d.overlap_ns) for d in diagnosis.devices] == [(3, 0, 0), (0, 3, 0)]
    assert diagnosis.window.replayed_ms == close(4)


def test_communication_has_its_own_lane_and_exposed_time():
    p = Program()
    for _ in p.steps(1):
        p.kernel(4, 1), p.op("cuLaunchKernel", "communication", 10, 2, None, name="ncclAllReduce")
    diagnosis = p.diagnose()
    assert diagnosis.devices[0].exposed_communication_ns == pytest.approx(6 * MS, rel=0.01)
    assert diagnosis.bottleneck == "communication"


def test_a_polling_loop_is_a_wait():
    p = Program()
    for _ in p.steps():
        for stream in (1, 2, 3):
            p.chunk(stream)
            while p.now < p.drained():
                p.call("cuStreamQuery", stream=stream, result=600), p.host(0.05)
            p.call("cuStreamQuery", stream=stream)
    diagnosis = p.diagnose()
    assert raised(diagnosis) == {"early-sync"}
    assert diagnosis.window.predicted_ms == close(19)


def test_a_full_launch_queue_is_waiting_and_not_host_time():
    p = Program()
    for _ in p.steps(2):
        ends = []
        for number in range(600):
            p.upload(0.1)
            ends.append(p.kernel(0.1)["end_ns"])
            if number >= 150:
                p.now = p.tables["calls"][-1]["end_ns"] = max(p.now, ends[number - 150] + 1000)
    assert p.diagnose().window.predicted_ms == pytest.approx(60, rel=0.03)


def test_idle_time_is_split_by_what_the_engine_waited_for():
    p = Program()
    with p.range():
        p.host(3), p.upload(2), p.kernel(5), p.download(1), p.sync(1), p.kernel(5), p.sync()
    compute = next(use for use in p.diagnose(range="step").devices[0].engines if use.lane == "compute")
    large = {cause: round(ns / MS) for cause, ns in compute.idle_ns.items() if ns > MS / 2}
    assert large == {Cause.HOST_BUSY: 3, Cause.STREAM: 2, Cause.HOST_WAIT: 1}


def test_the_critical_path_names_each_resource():
    p = Program()
    for _ in p.steps():
        p.host(1)
        for stream in (1, 2, 3):
            p.chunk(stream)
    path = p.diagnose().critical_path_ms
    assert {name: round(ms) for name, ms in path.items()} == {"host": 1, "h2d": 2, "compute": 15, "d2h": 2}


def test_a_fix_that_is_small_beside_the_recording_counts_if_it_is_large_afterwards():
    p = Program()
    for _ in p.steps():
        for _ in range(8):
            p.upload(20, pageable=True, bytes=100 * MS), p.kernel(0.5)
    diagnosis = p.diagnose()
    assert finding(diagnosis, "single-stream").saving_ms < 0.03 * diagnosis.window.measured_ms
    assert diagnosis.window.predicted_ms == close(16.5)
