"""Where the GPU's time goes, in every report."""

import json

import pytest
from browsing import at_phone_width, layer, spills
from reportcases import fft_page
from tracebuilder import Program

from overlapcheck.api import Result
from overlapcheck.trace.kinds import Library


def column(page, number):
    return page.locator(f".kernels tbody td:nth-child({number})").all_inner_texts()


def test_the_table_sorts_and_groups_and_a_row_finds_its_runs(shared_page):
    page = shared_page(fft_page)
    assert column(page, 1)[:3] == ["download", "regular_fft", "upload"]
    assert sum(float(share.rstrip("%")) for share in column(page, 3)) == pytest.approx(100, abs=0.5)
    page.click("[data-sort=name]")
    assert column(page, 1) == sorted(column(page, 1))
    page.click("[data-sort=time]")

    assert page.is_disabled("[data-group=range]") and "no ranges" in page.inner_text(".kernels .toolbar")
    page.click("[data-group=operator]")
    assert "cupy.fft.fft2" in column(page, 1)
    page.click("[data-group=line]")
    page.click(".kernels td .link:text('cupy_fft.py:31')")
    assert page.inner_text(".search output").startswith("38 runs")
    assert 0 <= page.locator(".stage").bounding_box()["y"] < 200 and layer(page, "upload")
    assert spills(at_phone_width(page)) == []


def training(elementwise="elementwise_add", host_ms=0):
    program = Program(library=Library.PYTORCH)
    for _ in program.steps(4):
        program.host(host_ms)
        program.kernel(3, name="void gemm<128>(float*)", line=5)
        for _ in range(10):
            program.kernel(0.1, name=elementwise, line=7)
    return Result(**vars(program.diagnose()))


def test_the_terminal_names_the_kernels_only_where_compute_is_the_limit():
    text = " ".join(repr(training()).split())
    assert (
        "GPU time a step: matrix products 75%, elementwise 25% 75% 3.00 ms 1× gemm 25% 1.00 ms 10× elementwise_add"
        in text
    )
    assert "take 25% of the GPU time, mostly from program.py:7. Fusion is the next step: `torch.compile`" in text
    host_bound = training(host_ms=20)
    assert "gemm" not in repr(host_bound) and "Fusion" not in host_bound.to_markdown()


def test_an_optimizers_chain_is_fused_by_its_own_option():
    assert (
        "`fused=True`"
        in training("void multi_tensor_apply_kernel<at::BinaryOpScalarFunctor<float> >(int)").to_markdown()
    )


def test_json_markdown_and_the_tables_agree():
    result = training()
    gemm = {"name": "gemm", "operator": None, "count": 4, "time_ms": 12.0, "share": 0.75, "work": "matrix products"}
    gemm["full_name"] = "void gemm<128>(float*)"
    assert json.loads(result.to_json())["top_kernels"][0] == result.tables.top_kernels.row(0, named=True) == gemm
    assert vars(result.top_kernels[0]) == gemm
    assert "| 75% | 3.00 ms | 1 | `gemm` |" in result.to_markdown()
