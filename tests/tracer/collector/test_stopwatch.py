"""Steps are timed on after a capture's end, once CUPTI has left."""

import pytest
from recording_cases import PROGRAMS, record_case, record_past_the_capture

from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, record_program

pytestmark = pytest.mark.usefixtures("fake_gpu")


def test_as_many_ranges_are_timed_again_untraced():
    assert record_past_the_capture("timed_again").laps["traced"].to_list()[:2] == [True, False]


def test_steps_are_not_timed_while_cupti_slows_them():
    trace = record_case("steps", capture=Capture(range_name="step", skip=1, steps=3)).trace
    assert trace.laps.is_empty()
    assert trace.ops["blocks"].to_list() == [2, 3, 4]


def test_a_loop_is_timed_before_it_is_stopped():
    options = RecordOptions("cupti", capture=Capture(skip=3, steps=4, stop=True))
    trace = record_program([str(PROGRAMS / "unmarked_loops.py"), "endless"], options).trace
    assert trace.laps["traced"].to_list()[:8] == [True] * 4 + [False] * 4


def test_a_program_that_ends_with_its_capture_has_no_laps():
    assert record_case("steps", capture=Capture(range_name="step", steps=8)).trace.laps.is_empty()
