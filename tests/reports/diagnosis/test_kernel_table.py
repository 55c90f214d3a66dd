"""Where the GPU's time goes, in every report."""

import pytest
from browsing import at_phone_width, layer, spills
from reportcases import fft_page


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
