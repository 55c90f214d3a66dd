"""A trace that is read in parts is the trace that one process reads."""

import polars as pl
import pytest
from importer_samples import DATA, assert_same, launch, profile_file, unpacked, written

from overlapcheck.errors import BadTraceError
from overlapcheck.tracer.importers.pytorch import parts
from overlapcheck.tracer.load import load_trace

RECORDED = unpacked(DATA / "torch_prefetch.pt.trace.json.xz")


@pytest.fixture
def load_in_parts(monkeypatch):
    """Also tells whether the parts were used."""

    def load(file):
        joined, join = [], parts._joined
        monkeypatch.setattr(parts, "LEAST_PART_BYTES", 1)
        monkeypatch.setattr(pl, "thread_pool_size", lambda: 3)
        monkeypatch.setattr(parts, "_joined", lambda found: joined.append(len(found)) or join(found))
        return load_trace([file]), joined == [3]

    return load


@pytest.mark.parametrize("kept_share", [1, 0.95])
def test_a_whole_file_and_one_cut_short(tmp_path, load_in_parts, kept_share):
    file = written(tmp_path / "trace.json", RECORDED[: int(len(RECORDED) * kept_share)])
    alone = load_trace([file])
    trace, used_parts = load_in_parts(file)
    assert used_parts
    assert_same(trace, alone, tuple(alone.tables()))
    assert trace.info == alone.info


def test_a_cut_inside_an_event_is_noticed(tmp_path, load_in_parts):
    file = profile_file(tmp_path / "trace.json", launch(1, 10, 20, 5, shapes=[{"size": 1}] * 1000))
    trace, used_parts = load_in_parts(file)
    assert not used_parts
    assert len(trace.ops) == 1


def test_damage_in_a_later_part_gets_the_usual_error(tmp_path, load_in_parts):
    at = RECORDED.index(b'"ph"', len(RECORDED) * 3 // 4)
    with pytest.raises(BadTraceError, match=r"trace\.json is JSON that is damaged"):
        load_in_parts(written(tmp_path / "trace.json", RECORDED[:at] + b"oops" + RECORDED[at:]))
