"""Holds the collector's table of driver functions against the newest list that NVIDIA's installed packages have."""

import re
import sys
from pathlib import Path

import pytest
from folders import ROOT

from overlapcheck.trace.kinds import CallKind
from overlapcheck.trace.names import call_kind, plain_api_name

SOURCE = (ROOT / "overlapcheck/tracer/collector/record/functions.c").read_text()
TABLE = set(
    re.findall(r'(?<!AT)[("](cu\w+)[,"]', SOURCE[SOURCE.index("FUNCTIONS[] =") : SOURCE.index("DRIVER_PREFIXES")])
)
MAY_ORDER_OR_TOUCH = re.compile(
    r"Async|Launch|Memcpy|Memset|Synchronize|Wait|Signal|Record|Capture|capture|GraphExec|Callback"
)
HARMLESS = re.compile(
    r"""
    Get|Query|IsCapturing|ExchangeStreamCaptureMode|UpdateCaptureDependencies  # they only ask, or shape a graph
    | ^cuGraph(?!Exec|Launch)  # a graph is read when it is instantiated
    | ^cuGraphExec.*Set  # the collector knows these by this pattern
    | ^cuMem(Prefetch|Discard|MapArray)|AttachMem  # they move pages, and change no byte that a program may rely on
    | AsyncNotification|Coredump|Logs|Cig  # the driver's own messages, and sharing with a graphics queue
    | ^cu64|^cuD3D|^cuEGL|^cuGL  # 32-bit and graphics interfaces
    """,
    re.VERBOSE,
)


@pytest.fixture(scope="module")
def functions():
    lists = [path for entry in sys.path for path in Path(entry).glob("nvidia/cu*/**/*_driver_cbid.h")]
    if not lists:
        pytest.skip("needs NVIDIA's headers")
    names = {name for path in lists for name in re.findall(r"_(cu[A-Z0-9]\w+) +=", path.read_text())}
    return {re.sub(r"_pt(sz|ds)(?=_v\d|$)", "", name) for name in names}


def test_every_function_that_may_order_work_or_touch_memory_is_classified(functions):
    assert "cuMemcpyWithAttributesAsync" in functions, "install the dev extra, which has the newest list"
    before_cuda_3_2 = {name for name in functions if re.match("cuMem(cpy|set)", name) and f"{name}_v2" in TABLE}
    relevant = {name for name in functions - before_cuda_3_2 if MAY_ORDER_OR_TOUCH.search(name)}
    assert sorted(name for name in relevant - TABLE if not HARMLESS.search(name)) == []


def test_the_table_names_only_functions_that_exist(functions):
    assert TABLE - functions == set()


def test_the_model_knows_each_call_that_submits_work_or_waits():
    working = {name for name in TABLE if re.search("^cuMemcpy|^cuMemset|Launch|Synchronize|Wait", name)}
    assert {name for name in working if call_kind(plain_api_name(name)) == CallKind.OTHER} == set()
