import re
from dataclasses import replace

import polars as pl
import pytest

from overlapcheck.trace.communication import confirm_communication
from overlapcheck.trace.model import TraceInfo, make_trace
from overlapcheck.trace.names import COMMUNICATION_KERNEL, function_name, may_communicate, qualified_name

NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


@pytest.mark.parametrize(
    ("symbol", "qualified"),
    [
        ("void ns::gather<float, 2>(float const*)", "ns::gather"),
        ("void at::native::(anonymous namespace)::softmax<a<b>, (bool)1>(int)", "at::native::softmax"),
        ("std::enable_if<true, void>::type ns::run<float>(float*)", "ns::run"),
        ("void <unnamed>::scale<float, cut_sho", "scale"),
        ("Pipeline<4>::submit(int)", "Pipeline::submit"),
        ("", ""),
    ],
)
def test_a_symbol_is_stripped_to_its_name(symbol, qualified):
    assert (qualified_name(symbol), function_name(symbol)) == (qualified, qualified.rpartition("::")[2])


@pytest.mark.parametrize(
    "name", [NCCL, "void vllm::cross_device_reduce_1stage<half, 2>()", "oneShotAllReduceKernel", "multimem_all_reduce"]
)
def test_names_that_may_communicate(name):
    assert may_communicate(name)
    assert re.search(COMMUNICATION_KERNEL, name)
    assert pl.Series([name]).str.contains(COMMUNICATION_KERNEL).all()


@pytest.mark.parametrize(
    "name",
    [
        "small_reduce_kernel",
        "smallReduce",
        "overall_gather",
        "funcclone",
        "void sum<AllReduce>()",
        "triton_poi_all_gather",
    ],
)
def test_names_that_do_not(name):
    assert not may_communicate(name)


def kinds(names, rank=None, devices=None):
    """The kinds once checked, of kernels that were all stored as communication."""
    columns = {"name": names, "kind": "communication", "pid": 1, "start_ns": 0, "device": devices or 0}
    trace = make_trace(replace(TraceInfo("test"), rank=rank), ops=pl.DataFrame(columns))
    return confirm_communication(trace).ops["kind"].to_list()


def test_a_collectives_name_counts_only_where_there_are_partners():
    assert kinds(["warp_all_reduce"]) == ["kernel"]
    assert kinds(["two_shot_all_reduce"], rank=1) == ["communication"]
    assert kinds(["two_shot_all_reduce"] * 2, devices=[0, 1]) == ["communication"] * 2
    assert kinds(["two_shot_all_reduce", NCCL]) == ["communication"] * 2


def test_a_stored_mistake_is_corrected_even_beside_nccl():
    assert kinds(["small_reduce_kernel", NCCL]) == ["kernel", "communication"]
