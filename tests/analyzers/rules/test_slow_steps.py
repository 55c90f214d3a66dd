import pytest
from hostbuilder import FETCH, GET_ITEM, NEXT, SampledProgram, own
from pins import pins
from tracebuilder import Program, finding, raised


def loop(chore, every=8, steps=24, step_ms=3):
    p = Program()
    for number in p.steps(steps, sync=False):
        p.kernel(step_ms, line=10), p.sync(line=11)
        if number % every == every // 2:
            chore(p)
    return p


def checkpoint(p):
    p.download(20, pageable=True, line=14), p.host(150)


def severity(p):
    return next((found.severity for found in p.diagnose().findings if found.rule == "slow-steps"), None)


def test_a_checkpoint_in_every_eighth_step_is_one_finding_at_its_line():
    diagnosis = loop(checkpoint).diagnose()
    found = finding(diagnosis, "slow-steps")
    assert (diagnosis.verdict, raised(diagnosis), found.location.line) == ("fixable", {"slow-steps"}, 14)
    assert (diagnosis.window.measured_ms, diagnosis.window.mean_ms) == pytest.approx((3, 24.25), rel=0.01)
    assert found.saving_ms == pytest.approx(21.25, rel=0.01) and found.saving_is_ceiling
    assert found.message.startswith("3 of 24 steps (one in every 8) hold 89% of the time")
    assert "can become 3.0" in diagnosis.headline


def test_an_evaluation_is_told_by_its_kernels():
    found = finding(loop(lambda p: [p.kernel(3, line=20) for _ in range(10)] + [p.sync()]).diagnose(), "slow-steps")
    assert (found.location.line, found.saving_ms) == (20, pytest.approx(30 / 8, rel=0.02))
    assert "30.0 ms of kernels" in found.message


def test_a_chore_between_the_ranges_counts_too():
    p = Program()
    for number in range(12):
        with p.range():
            p.kernel(3, line=10), p.sync(line=11)
        p.host(60 * (number % 4 == 1))
    assert finding(p.diagnose(), "slow-steps").saving_ms == pytest.approx(15, rel=0.01)


def test_time_that_another_finding_explains_is_left_to_it():
    def free_late(p):
        p.call("cuMemHostAlloc", ms=40, line=14)

    assert raised(loop(free_late).diagnose()) == {"implicit-sync"}


def test_the_profilers_own_pause_is_no_slow_step():
    def flush(p):
        p.tables["overheads"].append({"pid": 1, "tid": 1, "start_ns": p.now, "end_ns": p.now + 50_000_000})
        p.host(50)

    assert severity(loop(flush)) is None


@pins("pricing.REMAINDER_WARNING_SHARE")
def test_a_small_share_of_the_time_is_only_a_note():
    assert [severity(loop(lambda p, ms=ms: p.host(ms), every=12, step_ms=5)) for ms in (14, 6)] == ["warning", "note"]


def test_a_share_that_is_large_once_the_other_fixes_are_in_is_a_warning():
    p = Program()
    for number in p.steps(48):
        p.upload(4, pageable=True), p.kernel(0.5)
        p.host(6 * (number % 16 == 3))
    diagnosis = p.diagnose()
    assert finding(diagnosis, "slow-steps").saving_ms < 0.1 * diagnosis.window.mean_ms
    assert severity(p) == "warning"


def test_a_graph_of_the_whole_step_is_no_part_of_the_slow_steps():
    p = Program(library="pytorch")
    for number in p.steps(24, sync=False):
        is_slow = number % 8 == 3
        for launch in range(40):  # only the slow steps have a long run in which the GPU waits for each launch
            p.host(0.4 if launch % 4 == 0 and not is_slow else 0.02), p.kernel(0.002 if is_slow else 0.03)
        p.sync(), p.host(30 * is_slow)
    assert raised(p.diagnose()) >= {"slow-steps", "launch-bound"}


@pins("rules.SLOW_STEP_EXCESS_NS")
def test_the_schedulers_hiccups_are_not_slow_steps():
    assert [severity(loop(lambda p, ms=ms: p.host(ms), 4, 12, 0.2)) for ms in (4, 1)] == ["warning", None]


@pins("rules.LONE_SLOW_STEP_SHARE")
def test_one_slow_step_must_hold_more():
    assert [severity(loop(lambda p, ms=ms: p.host(ms), 12, 12)) for ms in (25, 7)] == ["warning", "note"]


def test_a_checkpoint_that_is_mostly_copying_is_still_one_finding():
    diagnosis = loop(lambda p: (p.download(90, pageable=True, line=14), p.host(40))).diagnose()
    assert raised(diagnosis) == {"slow-steps"}


def test_a_graph_that_would_hide_the_slow_steps_neither_silences_them_nor_adds_to_their_saving():
    p = Program(call_ms=0.01)
    for number in p.steps(24, sync=False):
        for _ in range(100):
            p.host(0.04), p.kernel(0.035, line=10)
        if number % 8 == 4:
            p.host(11)
    diagnosis = p.diagnose()
    assert raised(diagnosis) == {"launch-bound", "slow-steps"}
    assert f"can become {diagnosis.window.predicted_mean_ms:.2f} ms" in diagnosis.headline


def test_the_headline_counts_on_no_other_ceiling():
    """With a full queue, the gap before each step costs nothing. It shows only after a slow step has drained that."""
    p = Program()
    for number in p.steps(24, sync=False):
        p.host(3), p.kernel(4, line=10)
        if number % 8 == 3:
            p.host(30), p.call("cuEventRecord", line=14)
    diagnosis = p.diagnose()
    window = diagnosis.window
    assert window.predicted_without_slow_steps_ms == pytest.approx(4, rel=0.04)
    saving_ms = finding(diagnosis, "slow-steps").saving_ms
    assert window.mean_ms - saving_ms == pytest.approx(window.predicted_without_slow_steps_ms, rel=0.01)
    assert f"can become {window.predicted_without_slow_steps_ms:.2f} ms" in diagnosis.headline


@pytest.mark.parametrize("apart_ms", [0.1, 0.25])
def test_a_collection_on_the_models_own_line_leaves_no_slow_steps_behind(apart_ms):
    p = SampledProgram()
    for number in p.steps(24):
        collects = number % 4 == 1
        if collects:
            p.collects(30, own(33))
        for _ in range(40):
            p.runs(apart_ms if collects else 0.1, own(40)), p.kernel(0.001, line=40)
    assert raised(p.diagnose(ignore=frozenset({"launch-bound"}))) == {"gc-pause"}


def test_a_checkpoint_and_the_loading_beside_it_both_come_out_of_their_gap():
    p = SampledProgram(64)
    for number in p.steps(24, sync=False):
        p.runs(100 * (number % 8 == 3), own(50), "io"), p.runs(20, own(28) + NEXT + FETCH + GET_ITEM), p.trains(3)
    assert p.diagnose().window.predicted_without_slow_steps_ms == pytest.approx(3, rel=0.05)
