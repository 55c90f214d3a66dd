"""The race pass with the Sanitizer API, from the collector's patches to the findings, on a fake driver."""

import pytest
from recording_cases import PROGRAMS

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.studies.gates import gate_failure
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, record_program

pytestmark = pytest.mark.usefixtures("fake_gpu")
observing = pytest.mark.usefixtures("fake_sanitizer")
RACES = ["halo", "interleaved", "pointer_table", "atomics", "scattered", "moved_pointer", "branches"]
RACES += ["expandable_segments", "with_attributes"]


def judged(case, *flags, **options):
    recording = record_program(
        [str(PROGRAMS / "observed_calls.py"), case, *flags], RecordOptions(races=True, **options)
    )
    assert recording.exit_status == 0
    return diagnose(recording.trace)


def findings(diagnosis):
    return [(finding.rule, finding.confidence) for finding in diagnosis.findings]


def unseen(diagnosis):
    return [(entry.reason, entry.count, entry.may_hide_race) for entry in diagnosis.safety.unseen]


@observing
@pytest.mark.parametrize("case", RACES)
def test_a_race_is_proven(case):
    assert findings(judged(case)) == [("missing-edge", "proven")]


@observing
def test_their_near_misses_are_cleared():
    fixed = judged(",".join([*RACES, "staged_source"]), "--fixed")
    assert (fixed.verdict, findings(fixed), unseen(fixed)) == ("healthy", [], [])


@observing
@pytest.mark.parametrize(
    ("function", "unchecked"),
    [
        ("cuGraphExecHostNodeSetParams", []),
        ("cuGraphExecEventRecordNodeSetEvent", []),
        ("cuGraphNodeSetEnabled", [("unread-graph", 1, False)]),
    ],
)
def test_a_graph_stays_checked_unless_a_change_may_move_its_copies(function, unchecked):
    assert unseen(judged("changed_node", "--fixed", "--by", function)) == unchecked


@observing
def test_a_loop_is_observed_a_few_times_and_again_when_it_changes(capfd):
    assert findings(judged("loop")) == [("missing-edge", "proven")]
    observed, unpatched = map(int, capfd.readouterr().out.split())
    assert (observed, unpatched) == (3, 1)


@observing
def test_a_race_that_the_samples_miss_is_not_cleared():
    diagnosis = judged("between_samples")
    assert (diagnosis.verdict, unseen(diagnosis)) == ("inconclusive", [("scattered", 1, True)])


@pytest.mark.parametrize("case", ["few_bytes", "edge"])
def test_a_touch_in_a_shared_page(case):
    [finding] = judged(case).findings
    assert (finding.rule, finding.location.function) == ("host-race", "save" if case == "edge" else case)


@observing
def test_a_host_function_that_fills_a_pageable_source():
    assert findings(judged("staged_source")) == [("host-race", "proven")]


def test_a_batched_download_does_not_hold_the_host():
    assert findings(judged("batched_download")) == [("missing-edge", "proven")]
    assert unseen(judged("batched_download", "--fixed")) == [("host-side", 1, False)]


def test_correct_uses_of_shared_pages_and_rare_calls():
    assert findings(judged("few_bytes,edge,saved_by_host_function,green_event", "--fixed")) == []


def test_an_unknown_copy_is_counted_and_fails_a_gate():
    diagnosis = judged("unknown_copy")
    assert unseen(diagnosis) == [("unread-call", 1, True)]
    assert diagnosis.safety.unseen[0].location.function == "unknown_copy"
    assert gate_failure(diagnosis, "error")


@observing
def test_where_nothing_can_be_patched_the_pass_guesses_and_says_so(monkeypatch):
    monkeypatch.setenv("FAKE_CANNOT_PATCH", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")  # so that no earlier trial's answer is used
    said = []
    diagnosis = judged("halo", announce=said.append)
    assert "could not patch" in said[0]
    assert unseen(diagnosis) == [("not-observed", 1, True)]
    assert diagnosis.verdict == "inconclusive" and "Not checked: 1 launch" in diagnosis.headline


def test_no_guard_outlives_the_capture():
    assert findings(judged("saved_after_the_capture", capture=Capture(profiler_api=True))) == []


def test_the_captures_end_stalls_no_launch(capfd):
    judged("launches_at_the_captures_end", capture=Capture(profiler_api=True))
    assert float(capfd.readouterr().out) < 5  # a launch that waited for the lock would take its whole patience
