"""CUPTI leaves the process after a capture, where that is safe. Each program checks whether it has."""

import pytest
from recording_cases import record_past_the_capture

pytestmark = pytest.mark.usefixtures("fake_gpu")


@pytest.mark.parametrize("case", ["driver_threads", "never_waits", "never_idle", "driver_graph"])
def test_the_trace_is_whole_and_the_program_goes_on(case):
    assert record_past_the_capture(case).ops.filter(blocks=7).height == 10
