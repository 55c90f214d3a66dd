"""The programs that the recording tests run, and checks that hold on the fake driver and on a GPU alike."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from overlapcheck.trace.octrace import read_octrace
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, record_program

PROGRAMS = Path(__file__).parent / "programs" / "recording"
DRIVER_CALLS = str(PROGRAMS / "driver_calls.py")
PYTHONS = ["3.10", "3.11", "3.12", "3.13", "3.14"]

CAPTURES = {  # the steps of `driver_calls.py steps` that each should record
    "everything": (Capture(), [1, 2, 3, 4, 5, 6, 7, 8]),
    "skip": (Capture(range_name="step", skip=6), [7, 8]),
    "steps": (Capture(range_name="step", skip=2, steps=3), [3, 4, 5]),
    "pattern": (Capture(range_name="s*e?", skip=2, steps=2), [3, 4]),
    "named domain": (Capture(range_name="inner", steps=1), [1]),
    "profiler": (Capture(profiler_api=True), [4, 5, 6]),
    "profiler then skip": (Capture(range_name="step", skip=1, profiler_api=True), [5, 6]),
    "long duration": (Capture(duration_s=3600), [1, 2, 3, 4, 5, 6, 7, 8]),
    "long delay": (Capture(delay_s=3600), []),
    "duration over": (Capture(duration_s=1e-6), []),
}


def interpreter(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    for path in [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]:
        if path and subprocess.run([path, "-I", "-c", "import ctypes"], capture_output=True).returncode == 0:
            return str(path)
    pytest.skip(f"needs Python {version}")


def record_case(case, **options):
    return record_program([DRIVER_CALLS, case], RecordOptions(**{"recorder": "cupti", **options}))


def record_past_the_capture(case):
    options = RecordOptions("cupti", sys.executable, capture=Capture(range_name="step", steps=2))
    recording = record_program([str(PROGRAMS / "after_capture.py"), case], options)
    assert (recording.exit_status, recording.trace.info.incomplete) == (0, None)
    assert recording.trace.ranges.filter(name="step", closed=True).height == 2
    return recording.trace


def with_sites(trace):
    """The calls, each with its site's columns."""
    return trace.calls.join(trace.sites.with_row_index("site").cast({"site": pl.Int32}), "site", "left")


def calls_at(trace, label):
    """The calls made by the line that ends in `site: label`."""
    return with_sites(trace).filter(pl.col("code").str.ends_with(f"site: {label}"))


def check_edges(trace):
    calls = trace.calls.sort("start_ns")
    kind_of = dict(trace.streams.select("stream", "kind").rows())
    placed = [(kind, kind_of[stream]) for kind, stream in trace.ops.sort("call").select("kind", "stream").rows()]
    assert placed == [("h2d", "non_blocking"), ("kernel", "blocking")] * 2 + [("kernel", "legacy")]
    records, waits = (calls.filter(kind=kind)["event"].to_list() for kind in ("event_record", "stream_wait"))
    assert records == waits
    assert len(set(records)) == 2, "a new event that reuses a handle is another event"
    uploads = trace.ops.filter(kind="h2d")
    assert uploads.select("bytes", "host_memory").unique().rows() == [(4096, "pageable")]
    assert uploads["destination"].n_unique() == 1 and uploads["source"].null_count() == 0
    assert calls.filter(pl.col("result") != 0).select("name", "result").rows() == [("cuLaunchKernel", 1)]
    assert (trace.ops["start_ns"] >= calls["start_ns"].gather(trace.ops["call"])).all()
    assert trace.info.incomplete is None


def check_children(trace):
    by_process = trace.ops.group_by("pid").agg("blocks")
    assert sorted(by_process["blocks"].to_list()) == [[1], [2], [3], [4]]
    assert trace.ranges["name"].to_list() == ["parent"]
    assert trace.devices.height == 1
    assert trace.info.incomplete is None


def record_blocks(program, folder):
    """Runs the case that records two blocks in-process, of two and three steps."""
    subprocess.run([sys.executable, program, "blocks"], cwd=folder, check=True, timeout=300)
    return {count: read_octrace(folder / f"{count}.octrace") for count in (2, 3)}
