"""When a diagnosis abstains, what its headline adds, and which caveats it gives."""

from dataclasses import replace
from functools import cache

from pins import pins
from rulecases import model_of
from tracebuilder import MS, Program

from overlapcheck.analyzers.pricing.pricing import Pricer
from overlapcheck.analyzers.pricing.verdicts import describe_limit, reason_to_abstain
from overlapcheck.analyzers.replay.critical_path import critical_path
from overlapcheck.analyzers.replay.usage import measure_usage


@cache
def judged(body, *arguments):
    """The model and the critical path of three steps of `body`."""
    p = Program()
    for _ in p.steps():
        body(p, *arguments)
    model = model_of(p)
    return model, critical_path(model, Pricer(model).schedule([]), as_recorded=True)


def abstention(*case, replay_error=0.0):
    model, _ = judged(*case)
    steps = model.recorded_steps
    devices = measure_usage(model, steps).devices
    missed_ns = steps.median_ns * replay_error
    replayed = replace(steps, finish=steps.finish + missed_ns, elapsed_ns=steps.elapsed_ns + missed_ns)
    return reason_to_abstain(model, devices, replayed) or ""


def remark(*case, findings=()):
    model, path = judged(*case)
    return describe_limit(model, path.bottleneck, path, findings).remark


def losing(p, lost):
    for _ in range(10 - lost):
        p.kernel(1)
    for _ in range(lost):
        p.call("cuLaunchKernel", stream=1)


@pins("pricing.LOST_KERNELS_SHARE")
def test_a_few_lost_kernels_are_borne_and_many_are_not():
    assert not abstention(losing, 1) and "are missing" in abstention(losing, 4)


@pins("pricing.REPLAY_ERROR_SHARE")
def test_the_replay_may_miss_by_a_little():
    assert not abstention(losing, 0, replay_error=0.025)
    assert "the replay takes" in abstention(losing, 0, replay_error=-0.1)


def held_back(p, ms):
    p.kernel(100 - ms, not_before=p.now + ms * MS)


@pins("pricing.UNEXPLAINED_IDLE_SHARE")
def test_kernels_that_long_wait_for_nothing_visible_abstain():
    assert not abstention(held_back, 10) and "no visible reason" in abstention(held_back, 40)


@cache
def unchunked(copy_ms):
    p = Program()
    for _ in p.steps():
        p.chunk(1, copy_ms, 100 - 2 * copy_ms, copy_ms)
    return p.diagnose().findings


@pins("pricing.FURTHER_CHANGE_SHARE")
def test_a_healthy_headline_names_a_large_note():
    assert "see unchunked" in remark(copying, 20, findings=unchunked(10))
    assert "see unchunked" not in remark(copying, 6, findings=unchunked(3))


def copying(p, ms):
    p.upload(ms), p.kernel(100 - ms)


def partly_narrow(p, ms):
    p.kernel(ms, narrow=True, name="narrow"), p.kernel(100 - ms)


@pins("pricing.FEW_COPIES_RATIO", "pricing.FILLING_KERNELS_SHARE")
def test_streams_cannot_help_only_where_copies_and_narrow_kernels_are_negligible():
    assert "each kernel fills the GPU" in remark(copying, 2)
    assert not remark(copying, 6) and not remark(partly_narrow, 40)


def two_narrow(p):
    p.kernel(10, 1, narrow=True), p.kernel(10, 2, narrow=True)


@pins("pricing.UNDERUSED_GPU_SHARE", "pricing.SERIAL_KERNELS_RATIO")
def test_narrow_kernels_in_turn_could_run_side_by_side():
    assert "side by side" in remark(partly_narrow, 88)
    assert not remark(partly_narrow, 40) and not remark(two_narrow)


def communicating(p, ms):
    p.kernel(100 - ms), p.op("cuLaunchKernel", "communication", ms, 1, None, name="ncclAllReduce")


@pins("pricing.EXPOSED_COMMUNICATION_SHARE")
def test_a_little_exposed_communication_is_not_named():
    assert "Communication" in remark(communicating, 6) and "Communication" not in remark(communicating, 2)


@cache
def behind_outside_work(ms, steps=4):
    p = Program()
    for _ in range(steps):
        p.kernel(ms, 2, "outside"), p.kernel(95, 3, "beside", narrow=True)
        with p.range():
            p.kernel(100 - ms), p.sync(1)
    model = model_of(p)
    return model, critical_path(model, Pricer(model).schedule([]), as_recorded=True)


@pins("pricing.FOREIGN_WORK_SHARE")
def test_waiting_a_little_for_work_from_outside_is_not_named():
    for ms, named in ((60, True), (15, False)):
        model, path = behind_outside_work(ms)
        assert ("outside the window" in describe_limit(model, "compute", path, ()).remark) == named


@pins("pricing.TYPICAL_STEP_SHARE")
def test_the_typical_step_is_an_early_one_near_the_median():
    p = Program()
    for step in p.steps(7):
        p.kernel((100, 90, 102, 100.5, 100, 100, 99)[step])
    assert p.diagnose(range="step").window.typical == 3
