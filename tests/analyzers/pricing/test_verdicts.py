import pytest
from tracebuilder import MS, Program, raised

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.trace.model import make_trace


def serial(**info):
    p = Program(**info)
    for _ in p.steps():
        for stream in (1, 2, 3):
            p.chunk(stream), p.sync(stream, line=9, code="stream.synchronize()")
    return p


def test_kernels_that_fill_the_gpu_gain_nothing_from_streams():
    p = Program()
    for _ in p.steps():
        p.kernel(5, 1), p.kernel(5, 2)
    diagnosis = p.diagnose()
    assert diagnosis.verdict == "healthy"
    assert "each kernel fills the GPU" in diagnosis.headline


def test_a_busy_host_is_named_with_its_share():
    p = Program()
    for _ in p.steps():
        p.host(9), p.kernel(1)
    assert "the host is busy outside CUDA for 90% of the step" in p.diagnose().headline


def test_a_replay_that_misses_abstains():
    p = Program()
    for _ in p.steps():
        p.chunk(1), p.sync(1), p.upload(2, not_before=p.now + 20 * MS), p.kernel(5)
    diagnosis = p.diagnose()
    assert (diagnosis.verdict, diagnosis.window.predicted_ms, raised(diagnosis)) == ("inconclusive", None, set())
    assert "the replay takes" in diagnosis.headline


def test_a_run_that_was_cut_short_is_not_called_healthy_on_one_kernel():
    p = Program(incomplete="the program crashed")
    p.kernel(1), p.sync()
    assert p.diagnose().verdict == "inconclusive"


def test_dropped_records_abstain():
    diagnosis = serial(dropped_records=12).diagnose()
    assert (diagnosis.verdict, raised(diagnosis)) == ("inconclusive", set())
    assert "12 records" in diagnosis.headline


@pytest.mark.parametrize(("kept", "reason"), [("calls", "no GPU activity"), ("ops", "no API calls")])
def test_half_a_trace_is_inconclusive(kept, reason):
    trace = serial().trace()
    diagnosis = diagnose(make_trace(trace.info, **{kept: getattr(trace, kept)}))
    assert diagnosis.verdict == "inconclusive"
    assert reason in diagnosis.headline


def test_an_ignored_rule_leaves_the_prediction():
    diagnosis = serial().diagnose(ignore=frozenset({"early-sync"}))
    assert (raised(diagnosis), diagnosis.window.predicted_ms) == (set(), diagnosis.window.replayed_ms)


@pytest.mark.parametrize(
    ("comment", "expected"),
    [("ignore[early-sync]", set()), ("ignore", set()), ("ignore[host-gap, pageable-copy]", {"early-sync"})],
)
def test_a_comment_silences_its_line(comment, expected):
    p = serial()
    p.tables["sites"][0]["code"] += f"  # overlapcheck: {comment}"
    assert raised(p.diagnose()) == expected


def test_exposed_communication_is_named():
    p = Program()
    for _ in p.steps():
        p.kernel(6), p.op("cuLaunchKernel", "communication", 4, 1, None, name="ncclAllReduce")
    assert p.diagnose().headline.endswith("see exposed-communication.")
    without_the_rule = p.diagnose(ignore=frozenset({"exposed-communication"}))
    assert without_the_rule.headline.endswith("Communication that no kernel hides takes 40% of the time.")


def test_waiting_for_work_from_outside_the_window_is_named():
    p = Program()
    for _ in range(4):
        p.kernel(10, 2, "bulk")
        with p.range():
            p.kernel(0.1, 1), p.sync(1)
    assert "submitted outside the window" in p.diagnose(range="step", ignore={"stream-priority"}).headline


def test_a_fault_in_a_minority_of_steps_counts_by_its_share_of_the_total():
    p = Program()
    for number in p.steps(5):
        for stream in (1, 2, 3):
            p.chunk(stream)
            if number in (1, 3):
                p.sync(stream)
    (found,) = p.diagnose().findings
    assert (found.rule, found.severity, found.saving_ms) == ("early-sync", "warning", pytest.approx(3.2, rel=0.01))
