"""These use a stand-in for nsys that answers in nsys's own words. A raw report holds its machine's environment."""

import pytest
from importer_samples import edited_export, written

from overlapcheck.errors import BadTraceError, NewerFormatError, OverlapcheckError
from overlapcheck.tracer.importers.nsys import report
from overlapcheck.tracer.load import load_trace


@pytest.fixture
def capture(tmp_path):
    (tmp_path / "in").mkdir()
    return written(tmp_path / "in/run.nsys-rep", b"NVIDIA Tegra Profiler Report 36398880.\n\0\1")


def stand_in(path, export):
    path.parent.mkdir(parents=True, exist_ok=True)
    answers = "--version) echo NVIDIA Nsight Systems version 2023.2.3;; 'export --help') echo usage;;"
    written(path, f'#!/bin/sh\ncase "$*" in {answers} *) {export};; esac\n').chmod(0o755)
    return path


def test_a_report_is_converted_away_from_its_folder(capture, tmp_path):
    nsys = stand_in(tmp_path / "nsys", f'touch "$6.lock"; cp {edited_export(tmp_path)} "$5"')
    assert load_trace(capture, nsys).ops.height == 72
    assert list(capture.parent.iterdir()) == [capture]


def test_a_report_newer_than_nsys(capture, tmp_path):
    nsys = stand_in(tmp_path / "nsys", "echo Exportation error: Version not supported: 36398880; exit 1")
    with pytest.raises(NewerFormatError, match=r"newer nsys than .*\(2023\.2\)"):
        load_trace(capture, nsys)


def test_a_newer_report_names_the_version_that_it_needs(capture, tmp_path):
    nsys = stand_in(tmp_path / "nsys", "echo Exportation error: Section is out of order.; exit 1")
    written(capture, b"NVIDIA Tegra Profiler Report 2026@1@2@63-261237906252v0.\n")
    with pytest.raises(NewerFormatError, match=r"needs nsys 2026\.1 or later, and .* is 2023\.2"):
        load_trace(capture, nsys)
    written(capture, b"NVIDIA Tegra Profiler Report 2023@2@1@63-261237906252v0.\n")
    with pytest.raises(BadTraceError, match="damaged"):
        load_trace(capture, nsys)


def test_a_full_disk_is_no_damaged_report(capture, tmp_path):
    nsys = stand_in(tmp_path / "nsys", "echo Exportation error: database or disk is full; exit 1")
    with pytest.raises(BadTraceError, match="Set TMPDIR"):
        load_trace(capture, nsys)


def test_a_damaged_report(capture, tmp_path):
    nsys = stand_in(tmp_path / "nsys", "echo Exportation error: magic number mismatch.; exit 1")
    with pytest.raises(BadTraceError, match=r"damaged or cut short .*magic number"):
        load_trace(capture, nsys)


def test_where_nsys_is_looked_for(capture, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_INSTALLS", ["{TOOLS}/*/nsys"])
    monkeypatch.setenv("TOOLS", str(tmp_path / "tools"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(OverlapcheckError, match="none was found"):
        load_trace(capture)
    with pytest.raises(OverlapcheckError, match="not a program"):
        load_trace(capture, tmp_path / "absent")
    stand_in(tmp_path / "tools/2024.9/nsys", ":")
    newest = stand_in(tmp_path / "tools/2024.10/nsys", ":")
    assert report.find_nsys() == str(newest)
    on_path = stand_in(tmp_path / "bin/nsys", ":")
    assert report.find_nsys() == str(on_path)
