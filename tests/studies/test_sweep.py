import json

import folders
import pytest
from pins import pins
from tracebuilder import Program

from overlapcheck.analyzers.diagnosis import Confidence, Finding, Lane, Location, Severity, Verdict
from overlapcheck.analyzers.settings import Settings
from overlapcheck.cli.main import main
from overlapcheck.errors import OverlapcheckError, RecordingError
from overlapcheck.reports.diagnosis.terminal import plain_text
from overlapcheck.reports.series.html import sweep_html_report
from overlapcheck.reports.series.sweep import explanations, headline, sweep_json_report, sweep_terminal_report
from overlapcheck.studies.results.sweep import Measurement, Point, Sweep
from overlapcheck.studies.sweep import plan_trials, run_sweep
from overlapcheck.trace.model import TraceInfo, make_trace
from overlapcheck.trace.octrace import read_octrace
from overlapcheck.tracer.launch import record
from overlapcheck.tracer.launch.record import Recording

DATA = folders.DATA / "pipeline"


def test_values_fill_arguments_and_variables_and_other_braces_stay():
    trials = plan_trials(["n=1,2", "QUEUES=8"], ["p.py", "--n={n}", '{"a": {b}}'], ["size={n}k"])
    assert [(trial.command, trial.environment) for trial in trials] == [
        (("p.py", f"--n={n}", '{"a": {b}}'), {"size": f"{n}k", "QUEUES": "8"}) for n in (1, 2)
    ]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        (["streams"], "not of the form"),
        (["=1"], "not of the form"),
        (["n=1,,2"], "empty value"),
        (["strems=1"], "Nothing uses strems"),
        (["n=1", "n=2"], "twice"),
        ([f"{name}=1,2,3,4,5" for name in "ABCD"], "625 runs"),
    ],
)
def test_a_bad_plan_is_refused_before_anything_runs(vary, message):
    with pytest.raises(OverlapcheckError, match=message):
        plan_trials(vary, ["p.py", "{n}"])


def measured(step_ms, noise_ms=0.0, submission_ms=0.1, compute_ms=9.0, rule=None, verdict=Verdict.HEALTHY):
    findings = [Finding(rule, "", Severity.WARNING, Confidence.PROVEN, "Why.", "How.", Location(), 1)] if rule else []
    return Measurement(step_ms, noise_ms, submission_ms, {Lane.COMPUTE: compute_ms / step_ms}, verdict, tuple(findings))


def sweep_of(points):
    trials = plan_trials([f"n={','.join(map(str, points))}"], ["{n}"])
    return Sweep(tuple(map(Point, trials, points.values())))


def test_the_least_value_that_ties_with_the_fastest_wins():
    sweep = sweep_of({16: measured(9.9), 8: measured(9.8), 4: measured(9.95), 1: measured(17)})
    assert headline(sweep).startswith("Best: n=4")
    assert dict(explanations(sweep))["More:"] == "Gains nothing. The compute engine is already busy 90% of the time."


def test_a_difference_within_the_noise_is_no_gain():
    assert headline(sweep_of({1: measured(11, noise_ms=0.8), 2: measured(10, noise_ms=0.8)})).startswith("No value")


def test_an_unsafe_point_never_wins():
    sweep = sweep_of({"a": measured(12), "b": measured(10, rule="missing-edge", verdict=Verdict.UNSAFE)})
    assert sweep.best() == 0
    assert "missing-edge" in dict(explanations(sweep))["Unsafe:"]


def test_an_inconclusive_point_never_wins():
    sweep = sweep_of({1: measured(12), 2: measured(2, verdict=Verdict.INCONCLUSIVE)})
    assert headline(sweep) == "Only n=1 counts: 12.0 ms."
    assert list(dict(explanations(sweep))) == ["In doubt:"]


@pins("comparison.LEAST_SWEEP_NOISE_SHARE")
def test_runs_with_steady_steps_still_differ_a_little():
    assert sweep_of({1: measured(10.1), 2: measured(10)}).best() == 0
    assert sweep_of({1: measured(10.4), 2: measured(10)}).best() == 1


def chunks_swept(chunks_of_size):
    """A loop with no ranges, in which each chunk costs 1 ms on the host beside its work."""

    def run(trial):
        p, size = Program(), int(trial.values["size"])
        for _ in range(chunks_of_size[size]):
            p.host(1), p.upload(size), p.kernel(size, blocks=100_000 * size), p.download(size), p.sync()
        return Recording(p.trace(), 0)

    return run_sweep(plan_trials([f"size={','.join(map(str, chunks_of_size))}"], ["{size}"]), run, Settings())


def test_values_that_cut_the_work_differently_are_timed_for_the_same_work():
    result = json.loads(sweep_json_report(chunks_swept({1: 24, 2: 12, 4: 6})))
    assert (result["best"], result["unit"]) == ({"size": "4"}, "work")
    assert [point["compared_ms"] for point in result["points"]] == pytest.approx([4, 3.5, 3.25], rel=0.01)
    assert [point["measured_ms"] for point in result["points"]] == pytest.approx([4, 7, 13], rel=0.01)


def test_a_value_that_leaves_no_loop_puts_all_on_their_working_parts():
    sweep = chunks_swept({1: 24, 2: 12, 24: 1})
    assert (sweep.best(), sweep.unit) == (2, "working part")
    assert "working part" in dict(explanations(sweep))["Compared:"]


def test_evaluation_counts_alike_at_every_point():
    p = Program()
    for name, time_ms in (("train_step", 8), ("eval_step", 4)):
        for _ in p.steps(4, name):
            p.kernel(time_ms, name=name)
    sweep = run_sweep(plan_trials(["N=1,2"], ["p.py"]), lambda _: Recording(p.trace(), 0), Settings())
    assert [found.step_ms for found in sweep.measured.values()] == pytest.approx([12, 12], rel=0.01)


def test_runs_that_share_no_unit_of_work_name_no_best():
    sweep = chunks_swept({1: 10, 4: 30})
    assert json.loads(sweep_json_report(sweep))["best"] is None
    for report in (plain_text(sweep_terminal_report(sweep)), sweep_html_report(sweep, "p.py")):
        assert "No best value" in report


@pytest.mark.parametrize(
    ("worse", "reason"),
    [
        (measured(14, rule="queue-aliasing"), "queue-aliasing: Why."),
        (measured(14, submission_ms=5), "submitting calls grows"),
        (measured(14, compute_ms=13), "busy time grows"),
        (measured(14), "Less of the work overlaps"),
    ],
)
def test_more_is_worse_for_the_reason_that_the_figures_show(worse, reason):
    more = dict(explanations(sweep_of({2: measured(10), 64: worse})))["More:"]
    assert more.startswith("n=64 is 40% slower.")
    assert reason in more


def replay(command, options=None):
    """Stands in for a GPU: the last argument names a real recording, an exit status or a failure."""
    value = command[-1]
    if value == "refused":
        raise RecordingError("No GPU.")
    if value.isdigit():
        return Recording(make_trace(TraceInfo("cupti recorder")), int(value))
    return Recording(read_octrace(DATA / f"cupti-{value}.octrace"), 0)


def swept(values):
    return run_sweep(plan_trials([f"v={values}"], ["{v}"]), lambda trial: replay(trial.command), Settings())


def test_failed_points_lose_no_others():
    sweep = swept("refused,single-stream,3,0,fixed")
    assert (list(sweep.measured), sweep.best()) == ([1, 4], 4)
    assert [bool(point.failure) for point in sweep.points] == [True, False, True, True, False]
    assert "single-stream" in dict(explanations(sweep))["Others:"]


def test_an_interrupted_sweep_keeps_its_points():
    sweep = swept("fixed,130,single-stream")
    assert (len(sweep.points), sweep.interrupted) == (1, True)


def test_a_sweep_with_no_point_gives_the_reason():
    with pytest.raises(OverlapcheckError, match="At v=refused: No GPU"):
        swept("refused,1")


def test_the_command_writes_the_table_the_reports_and_the_traces(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(record, "record_program", replay)
    with pytest.raises(SystemExit) as exit:
        main(["sweep", "--vary", "v=early-sync,fixed,7", "--json", "-", "--traces", "kept", "p.py", "--json", "{v}"])
    out, err = capsys.readouterr()
    assert not exit.value.code, err
    result = json.loads(out)
    assert result["best"] == {"v": "fixed"}
    assert [point["measured_ms"] for point in result["points"]] == [
        pytest.approx(17.4, abs=0.2),
        pytest.approx(9.9, abs=0.2),
        None,
    ]
    assert "CPU submission" in err
    assert "early-sync 17.4 ms" in err
    assert "exit status 7" in (tmp_path / "p.sweep.html").read_text()
    assert read_octrace(tmp_path / "kept" / "2-v=fixed.octrace").ops.height == 72
