"""The events recorder and the cupti recorder see the same calls and operations of real PyCUDA."""

import sys
from importlib.util import find_spec

import polars as pl
import pytest

from overlapcheck.tracer.launch.record import RecordOptions, record_program

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not find_spec("pycuda"), reason="needs PyCUDA")]

PROGRAM = """
import threading
import numpy as np, nvtx, pycuda.autoinit, pycuda.driver as cuda
from pycuda import gpuarray
from pycuda.compiler import SourceModule

double = SourceModule("__global__ void twice(float *x) { x[threadIdx.x] *= 2; }").get_function("twice")
stream, event, host = cuda.Stream(1), cuda.Event(), cuda.pagelocked_zeros(64, np.float32)

def in_thread():
    pycuda.autoinit.context.push()
    cuda.memset_d8(array.gpudata, 0, 16)
    cuda.Context.pop()

with nvtx.annotate("calls"):
    array = gpuarray.to_gpu(np.ones((8, 8), np.float32))
    assert (array * 2 + array).get()[0, 0] == 3
    array[1:3, 2:4].get()
    double(cuda.InOut(host), block=(64, 1, 1))
    double.prepare("P").prepared_async_call((1, 1), (64, 1, 1), stream, array.gpudata)
    cuda.memcpy_dtoh_async(host, array.gpudata, stream)
    event.record(stream).synchronize()
    assert host[0] == 2
    array.copy()
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    del host
    cuda.Context.synchronize()
"""


def seen_by(recorder, program):
    recording = record_program([sys.executable, str(program)], RecordOptions(recorder))
    trace = recording.trace
    assert (recording.exit_status, trace.info.incomplete, trace.info.dropped_records) == (0, None, 0)
    inside = pl.col("start_ns").is_between(*trace.ranges.filter(name="calls").select("start_ns", "end_ns").row(0))
    calls = trace.calls.filter(inside & (pl.col("kind") != "other"))
    ops = trace.ops.filter(inside).sort("call").select("kind", "bytes", "host_memory", "blocks", "block_threads")
    return list(zip(calls["kind"], trace.sites["line"].gather(calls["site"]), strict=True)), ops.rows()


def test_both_recorders_see_the_same(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    assert seen_by("events", program) == seen_by("cupti", program)


def test_a_graph_capture_survives_the_events_recorder():
    command = [sys.executable, "-m", "overlapcheck.workloads.progression", "--stage", "graph", "--chunk-mib", "1"]
    recording = record_program(command, RecordOptions("events"))
    assert recording.exit_status == 0
    assert "captured" in recording.trace.calls["kind"].to_list()
