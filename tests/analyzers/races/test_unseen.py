"""A race pass says what it did not check, and passes no gate where that could hide a race."""

import pytest
from racebuilder import Pass

from overlapcheck.analyzers.races import dependences
from overlapcheck.reports.diagnosis.json import diagnosis_data
from overlapcheck.studies.gates import gate_failure


def unseen(diagnosis):
    return [(entry.reason, entry.count, entry.location.line, entry.may_hide_race) for entry in diagnosis.safety.unseen]


def halves(ordered):
    """A kernel with a pointer to the first half, beside an upload of the second."""
    p = Pass()
    x = p.alloc()
    p.send(x.part(1, 2), stream=1)
    if ordered:
        p.edge(1, 2)
    p.kernel(reads=[x], stream=2, line=7)
    return p


def test_a_guessed_read_beside_a_write_is_not_cleared():
    diagnosis = halves(ordered=False).diagnose()
    assert (diagnosis.verdict, unseen(diagnosis)) == ("inconclusive", [("not-observed", 1, 7, True)])
    assert "Not checked: 1 launch" in diagnosis.headline and "could hide a race" in diagnosis.headline
    assert gate_failure(diagnosis, "error")
    [entry] = diagnosis_data(diagnosis)["safety"]["unseen"]
    assert (entry["reason"], entry["count"], entry["location"]["line"]) == ("not-observed", 1, 7)


def test_a_guessed_read_with_nothing_beside_it_is_named_and_passes():
    diagnosis = halves(ordered=True).diagnose()
    assert (diagnosis.verdict, unseen(diagnosis)) == ("healthy", [("not-observed", 1, 7, False)])
    assert "Not checked" in diagnosis.headline and gate_failure(diagnosis, "error") is None


def test_the_gate_fails_after_a_timed_run_too():
    p = halves(ordered=False)
    p.sync()
    diagnosis = p.both_runs()
    assert "Not checked" in diagnosis.headline and gate_failure(diagnosis, "error")


def test_guessed_readers_of_shared_weights_hide_nothing():
    p = Pass()
    weights = p.alloc()
    for stream in (1, 2):
        p.kernel(reads=[weights], writes=[p.alloc()], stream=stream, line=7)
    assert unseen(p.diagnose()) == [("not-observed", 2, 7, False)]


@pytest.mark.parametrize("stream", [1, 2])
@pytest.mark.parametrize(
    ("api", "kind", "reason"),
    [
        ("cuMemcpyNewAsync", "d2d", "unread-call"),
        ("cuLaunchGrid", "kernel", "unread-call"),
        ("cuGraphLaunch", "kernel", "unread-graph"),
    ],
)
def test_work_on_unknown_memory_could_hide_a_race_with_any_other_stream(api, kind, reason, stream):
    p = Pass()
    p.send(p.alloc(), stream=1)
    p.op(api, kind, 1, stream, None, line=7)
    assert unseen(p.diagnose()) == [(reason, 1, 7, stream == 2)]


def test_an_old_recording_admits_the_slices_that_it_did_not_guard():
    p = Pass()
    p.fetch(p.alloc(4), p.pinned().part(1, 1 << 18), line=7)
    assert unseen(p.diagnose()) == [("host-side", 1, 7, False)]


def test_rows_beyond_the_budget_are_admitted(monkeypatch):
    monkeypatch.setattr(dependences, "_ROW_BUDGET", 100)
    p = Pass()
    x = p.alloc()
    p.access(p.kernel(stream=1, line=7), "read", x, bytes=4, rows=1024, pitch=1024, observed=True)
    p.send(x.part(1023, 1024), stream=2)
    assert unseen(p.diagnose()) == [("rows", 1, 7, True)]


def test_textures_are_admitted():
    p = Pass()
    p.call("cuTexObjectCreate", line=7)
    p.send(p.alloc(), stream=1), p.access(p.kernel(stream=2), "write", p.alloc(), observed=True)
    assert unseen(p.diagnose()) == [("textures", 1, 7, True)]
