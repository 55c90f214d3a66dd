"""Both runs of `run --races`, recorded on an H100 from `examples/pipeline.py`, and the ways two runs can differ."""

from dataclasses import replace

import folders
import polars as pl
import pytest

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.trace.octrace import read_octrace
from overlapcheck.tracer.launch import two_passes
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import Recording, RecordOptions
from overlapcheck.tracer.launch.two_passes import record_timing_and_races, work_not_repeated

DATA = folders.DATA / "races"


@pytest.fixture(scope="module")
def slow():
    return read_octrace(DATA / "races-slow.octrace")


@pytest.mark.parametrize("name", ["fixed", "slow"])
def test_a_faithful_second_run_clears_the_program(name):
    trace = read_octrace(DATA / f"races-{name}.octrace")
    assert work_not_repeated(trace, trace.race_trace) is None
    safety = diagnose(trace).safety
    assert safety.checked and safety.summary.startswith("No race found")


def test_the_race_pass_proves_the_speed_advice(slow):
    for trace, confidence in ((replace(slow, race_trace=None), "likely"), (slow, "proven")):
        assert [(found.rule, found.confidence) for found in diagnose(trace).findings] == [("early-sync", confidence)]


@pytest.mark.parametrize(
    ("kind", "times", "library_frame", "expected"),
    [
        ("kernel", 5, None, None),
        ("kernel", 20, None, "ran 24 of the first run's 480 kernels"),
        ("kernel", 20, "triton.runtime.autotuner.Autotuner.run", None),
        ("d2h", 100, None, None),
    ],
    ids=["varies", "skips most", "tunes", "polls"],
)
def test_a_first_run_with_more_work_at_the_same_lines(slow, kind, times, library_frame, expected):
    ops = pl.concat([slow.ops, *[slow.ops.filter(kind=kind)] * (times - 1)])
    sites = slow.sites.with_columns(library_frame=pl.lit(library_frame, pl.String))
    assert work_not_repeated(replace(slow, ops=ops, sites=sites), slow.race_trace) == expected


@pytest.mark.parametrize(
    ("capture", "finished", "cleared"),
    [
        (Capture(duration_s=1), True, True),
        (Capture(delay_s=1, range_name="step", steps=1), True, True),
        (Capture(duration_s=1), False, False),
        (Capture(range_name="step", steps=1), True, False),
    ],
)
def test_only_a_time_limit_excuses_a_line_that_was_not_reached(slow, monkeypatch, capture, finished, cleared):
    moved = slow.sites.with_columns(pl.col("line").replace(31, 131))
    runs = iter([Recording(replace(slow, sites=moved), 0), Recording(slow.race_trace, 0, capture_finished=finished)])
    monkeypatch.setattr(two_passes, "check_recordable", lambda *_: None)
    monkeypatch.setattr(two_passes, "record_program", lambda *_: next(runs))
    diagnosis = diagnose(record_timing_and_races(["pipeline.py"], RecordOptions(capture=capture)).trace)
    assert diagnosis.safety.checked == cleared
    assert "pipeline.py:131" in " ".join([*diagnosis.caveats, diagnosis.safety.summary])
