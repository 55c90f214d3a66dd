"""The Python API and the pytest fixture."""

import gc
import json
import pickle
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
from importer_samples import API_CSV, GPU_CSV
from reportcases import FAST, SLOW, recorded

import overlapcheck
from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.analyzers.model.model import Model
from overlapcheck.pytest_plugin import OverlapCheck
from overlapcheck.reports.diagnosis.markdown import markdown_report


@pytest.fixture
def block_records(monkeypatch):
    """Stands in for the collector, which has its own tests: a block yields a trace recorded earlier."""

    def use(path):
        block = contextmanager(lambda: (yield SimpleNamespace(trace=recorded(path).trace)))
        monkeypatch.setattr("overlapcheck.api.record_block", block)

    return use


def test_importing_the_package_and_its_plugin_loads_no_polars():
    check = "import sys, overlapcheck.pytest_plugin; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_analyze_returns_a_diagnosis_with_tables_and_reports(tmp_path):
    result = overlapcheck.analyze(str(SLOW), range="step")
    assert isinstance(result, Diagnosis)
    assert result.verdict == "fixable"
    tables = result.tables
    assert tables.findings["rule"][0] == "early-sync"
    assert tables.steps["time_ms"].median() == pytest.approx(result.window.measured_ms)
    assert tables.operations.filter(lane="compute").height == 20
    assert "host waiting for the GPU" in tables.idle["cause"]
    assert json.loads(result.to_json())["verdict"] == "fixable"
    result.write_html(tmp_path / "r.html")
    for text in (repr(result), result.to_markdown(), (tmp_path / "r.html").read_text()):
        assert "early-sync" in text


def models():
    gc.collect()
    return sum(type(each) is Model for each in gc.get_objects())


def test_a_result_keeps_no_model_alive():
    before = models()
    result = overlapcheck.analyze(SLOW)
    result.to_html()
    assert models() == before


def test_replays_share_one_model_that_goes_with_its_result():
    before = models()
    first, second = overlapcheck.analyze(SLOW), overlapcheck.analyze(SLOW)
    first.timeline.replay([])
    with mock.patch("overlapcheck.api.diagnose", side_effect=AssertionError("diagnosed again")):
        assert first.timeline.replay(first.plan[0].fix_ids).time_ms == pytest.approx(first.plan[0].predicted_ms)
    second.timeline.replay([])
    assert models() == before + 1
    del second
    assert models() == before


def test_the_headline_is_a_plain_string_and_the_reports_still_know_its_parts():
    result = overlapcheck.analyze(SLOW)
    assert type(result.headline) is str and result.headline.startswith("Fixable: ")
    assert result.to_markdown() == markdown_report(recorded(SLOW))
    assert repr(result).count("Fixable") == 1


def test_a_pickled_result_still_reports_and_replays():
    result = overlapcheck.analyze(SLOW)
    assert result.tables.findings.height
    copy = pickle.loads(pickle.dumps(result))
    assert (copy.findings, copy.to_json(), copy.to_html()) == (result.findings, result.to_json(), result.to_html())
    assert copy.timeline.replay(copy.plan[0].fix_ids).time_ms == pytest.approx(result.plan[0].predicted_ms)


def test_one_rule_may_be_given_as_a_string():
    assert "early-sync" not in overlapcheck.analyze(SLOW, ignore="early-sync").tables.findings["rule"]


def test_bad_input_raises_the_one_error(tmp_path):
    with pytest.raises(overlapcheck.OverlapcheckError, match="absent"):
        overlapcheck.analyze(tmp_path / "absent")


def test_record_diagnoses_and_saves_the_block(block_records, tmp_path):
    block_records(SLOW)
    with overlapcheck.record(range="step") as recording:
        pass
    recording.save(tmp_path / "block.octrace")
    assert recording.result.findings == overlapcheck.analyze(tmp_path / "block.octrace", range="step").findings != ()


def test_record_refuses_a_bad_option_before_the_block_runs():
    with pytest.raises(overlapcheck.OverlapcheckError, match="no rule"), overlapcheck.record(ignore=["x"]):
        pytest.fail("the block ran")


def test_the_fixture_judges_a_recorded_block(block_records):
    block_records(SLOW)
    with pytest.raises(pytest.fail.Exception, match=r"(?s)found early-sync.*Fix:"), OverlapCheck().record():
        pass
    with pytest.raises(KeyError), OverlapCheck().record():
        raise KeyError
    with OverlapCheck().record(fail_on="error") as recording:
        pass
    assert recording.result.verdict == "fixable"


def test_the_installed_fixture_fails_only_the_test_with_findings(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        f"def test_slow(overlap_check):\n    overlap_check.analyze({str(SLOW)!r})\n"
        f"def test_fast(overlap_check):\n    overlap_check.analyze({str(FAST)!r})\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 1 passed" in done.stdout
    assert "FAILED test_mine.py::test_slow" in done.stdout
    assert "found early-sync" in done.stdout


def test_analyze_takes_the_stats_reports_of_one_capture():
    assert overlapcheck.analyze([GPU_CSV, str(API_CSV)]).findings[0].rule == "early-sync"
    with pytest.raises(overlapcheck.OverlapcheckError, match="empty"):
        overlapcheck.analyze([])
