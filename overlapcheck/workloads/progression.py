"""One pipeline in four stages, from no overlap to a CUDA graph. `overlapcheck lab` runs them in turn."""

import ctypes
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import pycuda.driver as cuda

from overlapcheck.workloads import chunks as job
from overlapcheck.workloads.attributes import call_driver

Step = Callable[[], None]


def baseline(chunks: Sequence[job.Chunk], streams: Sequence[Any]) -> Step:
    """Synchronous copies of pageable memory, all on the default stream."""

    def step() -> None:
        for chunk in chunks:
            cuda.memcpy_htod(chunk.device, chunk.signal)
            job.smooth(chunk, None)
            cuda.memcpy_dtoh(chunk.result, chunk.device)

    return step


def with_streams(chunks: Sequence[job.Chunk], streams: Sequence[Any]) -> Step:
    """Pinned memory and non-blocking streams, with the host still waiting at each hand-over."""
    upload, workers = streams[0], streams[1:] or streams

    def step() -> None:
        for chunk, worker in zip(chunks, cycle(workers)):
            cuda.memcpy_htod_async(chunk.device, chunk.signal, upload)
            upload.synchronize()
            job.smooth(chunk, worker)
            cuda.memcpy_dtoh_async(chunk.result, chunk.device, worker)
            worker.synchronize()

    return step


def with_events(chunks: Sequence[job.Chunk], streams: Sequence[Any]) -> Step:
    """An event edge from each upload to its kernel, and one wait at the end."""
    uploaded = cuda.Event(cuda.event_flags.DISABLE_TIMING)

    def step() -> None:
        _submit(chunks, streams, uploaded)
        cuda.Context.synchronize()

    return step


def as_graph(chunks: Sequence[job.Chunk], streams: Sequence[Any]) -> Step:
    """The same sequence, captured once and submitted with one call a step."""
    origin = streams[0]
    event = cuda.Event(cuda.event_flags.DISABLE_TIMING)
    job.load_kernel("smooth.cu", "smooth")  # loading a module is not allowed during a capture
    handle, graph, executable = ctypes.c_void_p(origin.handle), ctypes.c_void_p(), ctypes.c_void_p()

    call_driver("cuStreamBeginCapture_v2", handle, 0)
    _submit(chunks, streams, event)
    for worker in streams[1 : len(chunks) + 1]:  # a capture ends only when every stream in it has joined the first
        event.record(worker)
        origin.wait_for_event(event)
    call_driver("cuStreamEndCapture", handle, ctypes.byref(graph))
    call_driver("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, ctypes.c_ulonglong(0))

    def step() -> None:
        call_driver("cuGraphLaunch", executable, handle)
        origin.synchronize()

    return step


def _submit(chunks: Sequence[job.Chunk], streams: Sequence[Any], uploaded: Any) -> None:
    upload, workers = streams[0], streams[1:] or streams
    for chunk, worker in zip(chunks, cycle(workers)):
        cuda.memcpy_htod_async(chunk.device, chunk.signal, upload)
        uploaded.record(upload)
        worker.wait_for_event(uploaded)  # binds to the latest record, so one event serves every chunk
        job.smooth(chunk, worker)
        cuda.memcpy_dtoh_async(chunk.result, chunk.device, worker)


STAGES = {"baseline": baseline, "streams": with_streams, "events": with_events, "graph": as_graph}


def main() -> None:
    parser = job.option_parser(__doc__, streams=3)
    parser.add_argument("--stage", choices=STAGES, default="baseline")
    options = parser.parse_args()
    chunks = job.make_chunks(options, pinned=options.stage != "baseline")
    streams = [cuda.Stream(job.NON_BLOCKING) for _ in range(options.streams)]
    job.run_steps(STAGES[options.stage](chunks, streams), options.steps)
    job.check_results(chunks)


if __name__ == "__main__":
    main()
