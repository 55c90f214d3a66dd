"""CUPTI leaves the process after a capture, where that is safe. Each program checks that, and its own results."""

import importlib.util

import pytest
from recording_cases import record_past_the_capture

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("case", ["driver_threads", "never_waits", "stream_awaits_the_host"])
def test_driver_calls(case):
    assert record_past_the_capture(case).ops.filter(blocks=7).height == 10


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
@pytest.mark.parametrize("case", ["torch_threads", "torch_never_waits", "torch_graphs", "torch_afterwards"])
def test_pytorch(case):
    assert record_past_the_capture(case).ops.filter(kind="kernel").height >= 4
