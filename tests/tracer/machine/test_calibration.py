import ctypes
import json

import pytest
from tracebuilder import GPU, Program

from overlapcheck.analyzers.settings import Calibration
from overlapcheck.errors import OverlapcheckError, RecordingError
from overlapcheck.tracer.machine.calibration import (
    calibrate,
    calibration_file,
    load_calibrations,
    store_calibrations,
    with_link_rates,
)

RATES = Calibration(50.0, 51.0, 40.0, 41.0)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_rates_of_other_gpus_are_kept():
    assert load_calibrations() == {}
    store_calibrations({"A": RATES})
    store_calibrations({"B": RATES})
    assert load_calibrations() == {"A": RATES, "B": RATES}


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"[1]", b'{"A": 3}', b'{"A": {"upload_gb_s": 1}}', b"[" * 9])
def test_a_damaged_file_counts_as_no_calibration(content):
    calibration_file().parent.mkdir()
    calibration_file().write_bytes(content)
    assert load_calibrations() == {}


@pytest.mark.parametrize("rate", [0, -1, float("nan"), None, "fast"])
def test_one_impossible_rate_loses_only_its_gpu(rate):
    store_calibrations({"A": RATES, "B": RATES})
    stored = json.loads(calibration_file().read_text())
    stored["A"]["upload_gb_s"] = rate
    calibration_file().write_text(json.dumps(stored))
    assert load_calibrations() == {"B": RATES}


def test_an_unusable_cache_folder_names_the_remedy():
    calibration_file().parent.touch()
    with pytest.raises(OverlapcheckError, match="XDG_CACHE_HOME"):
        store_calibrations({"A": RATES})


def test_calibration_without_a_driver_says_so(monkeypatch):
    load = ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load("no-such-" + name))
    with pytest.raises(RecordingError, match="NVIDIA driver"):
        calibrate()


@pytest.mark.gpu
def test_calibration_measures_and_stores_plausible_rates():
    measured = calibrate()
    assert measured == load_calibrations() != {}
    for rates in measured.values():
        assert 0.5 < rates.duplex_upload_gb_s < 1.2 * rates.upload_gb_s < 1200


def copying(ms):
    program = Program()
    program.upload(ms)
    return program.trace()


def test_a_recording_gets_the_stored_rates_without_a_measurement(monkeypatch):
    monkeypatch.delattr(ctypes, "CDLL")
    store_calibrations({GPU: RATES})
    assert with_link_rates(copying(2)).devices.select("upload_gb_s", "duplex_download_gb_s").rows() == [(50, 41)]


def test_a_recording_on_an_unknown_gpu_gets_fresh_rates_and_stores_none(monkeypatch):
    monkeypatch.setattr("overlapcheck.tracer.machine.calibration._measure_each_model", lambda: {GPU: RATES})
    assert with_link_rates(copying(2)).devices["download_gb_s"].to_list() == [51]
    assert not calibration_file().exists()


def test_small_copies_need_no_rates():
    store_calibrations({GPU: RATES})
    trace = copying(0.001)
    assert with_link_rates(trace) is trace


def test_a_failed_measurement_leaves_the_recording_alone(monkeypatch):
    load = ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load("no-such-" + name))
    trace = copying(2)
    assert with_link_rates(trace) is trace
