"""The accuracy benchmark's generator and slicing, which need no GPU."""

import importlib
from pathlib import Path

import pytest

from overlapcheck.trace.octrace import read_octrace

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_a_seed_fixes_the_pipelines_and_each_fits_the_buffers(load):
    module = load("accuracy_pipelines")
    pipelines = module.generate(5, 120)
    assert pipelines == module.generate(5, 120) != module.generate(6, 120)
    for pipeline in pipelines:
        assert pipeline.chunks * max(pipeline.upload_bytes, pipeline.download_bytes) <= module.MOST_BYTES
        assert 3 <= pipeline.fixed().streams <= module.STREAMS // pipeline.threads
        assert pipeline.faults != pipeline.fixed().faults == ()


def test_a_cut_keeps_one_range_and_links_its_operations_again(load):
    cut = load("accuracy").cut_out(read_octrace(ROOT / "tests/data/pipeline/cupti-fixed.octrace"), "step")
    assert cut.ops.height == 12
    assert cut.calls["correlation"].gather(cut.ops["call"]).equals(cut.ops["correlation"])
