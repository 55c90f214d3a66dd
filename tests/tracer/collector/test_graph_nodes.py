"""The work of a graph gets the lines that made its nodes."""

import sys

from recording_cases import PROGRAMS

from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, record_program


def test_a_node_keeps_its_line_through_clones_made_before_the_capture(fake_gpu):
    options = RecordOptions(capture=Capture(profiler_api=True))
    trace = record_program([sys.executable, str(PROGRAMS / "graph_nodes.py")], options).trace
    code = trace.sites["code"].gather(trace.ops["capture_site"])
    assert [line and line.split("# ")[-1] for line in code] == ["first", "second", None]
