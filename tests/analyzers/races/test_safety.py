import pytest
from racebuilder import Pass, role_streams, rules


def test_a_race_pass_alone_has_no_times():
    diagnosis = role_streams(True).diagnose()
    assert (diagnosis.verdict, diagnosis.timeline, diagnosis.window.measured_ms) == ("healthy", None, None)
    assert diagnosis.safety.checked and diagnosis.safety.summary.startswith("No race found")


@pytest.mark.parametrize("edges", [True, False])
def test_dropped_records_withhold_the_verdict(edges):
    diagnosis = role_streams(edges, dropped_records=3).diagnose()
    assert (diagnosis.verdict, diagnosis.findings, diagnosis.safety.checked) == ("inconclusive", (), False)
    assert role_streams(True).both_runs(dropped_records=3).verdict == "inconclusive"


def test_an_incomplete_pass_can_show_a_race_but_not_clear_a_program():
    assert role_streams(True, incomplete="it was killed").diagnose().verdict == "inconclusive"
    assert role_streams(False, incomplete="it was killed").diagnose().verdict == "unsafe"


def test_an_ignored_race_is_counted_in_the_summary():
    p = Pass()
    x = p.alloc()
    p.kernel(writes=[x], stream=1, line=1, code="go()  # overlapcheck: ignore[missing-edge]")
    p.kernel(reads=[x], stream=2, line=2)
    assert rules(p) == [] and "1 finding ignored" in p.diagnose().safety.summary


def test_the_drawings_show_the_conflict_and_stay_small():
    diagnosis = role_streams(False, steps=30).diagnose()
    safety = diagnosis.safety
    assert len(safety.nodes) < 20 and set(safety.nodes["finding"].drop_nulls()) == {0, 1}
    assert (safety.edges["kind"] == "missing").sum() == 4
    first, second = safety.ownership.drop_nulls("finding").head(2).to_dicts()
    assert (first["owner"], second["owner"]) == ("stream 1", "stream 2") and first["end_ns"] > second["start_ns"]


def test_a_clean_pass_draws_its_event_edges():
    safety = role_streams(True, steps=30).diagnose().safety
    assert 10 < len(safety.nodes) < 30 and {"order", "event"} <= set(safety.edges["kind"]) - {"missing"}
    assert safety.ownership["finding"].null_count() == len(safety.ownership) > 0
