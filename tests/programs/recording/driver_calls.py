"""Calls the driver through ctypes, so it runs on any Python, on a GPU or on the fake one: `driver_calls.py CASE`."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

cuda = ctypes.CDLL("libcuda.so.1")
context, kernel = c_void_p(), c_void_p()
PTX = b".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry nothing() { ret; }\n"


def start():
    module = c_void_p()
    assert cuda.cuInit(0) == 0
    cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    cuda.cuModuleLoadData(byref(module), PTX)
    cuda.cuModuleGetFunction(byref(kernel), module, b"nothing")


def launch(blocks=1, threads=32, stream=None):
    cuda.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, None, None)


def create(function, flags):
    handle = c_void_p()
    function(byref(handle), flags)
    return handle


def work(blocks=1):
    start()
    launch(blocks)
    cuda.cuCtxSynchronize()


def edges():
    start()
    blocking, side, device = create(cuda.cuStreamCreate, 0), create(cuda.cuStreamCreate, 1), c_void_p()
    cuda.cuMemAlloc_v2(byref(device), c_size_t(4096))
    for _ in range(2):
        event = create(cuda.cuEventCreate, 0)
        cuda.cuMemcpyHtoDAsync_v2(device, bytes(4096), c_size_t(4096), side)
        cuda.cuEventRecord(event, side)
        cuda.cuStreamWaitEvent(blocking, event, 0)
        launch(stream=blocking)
        cuda.cuEventDestroy_v2(event)
    launch()
    launch(threads=4096)
    cuda.cuCtxSynchronize()


def copy_kinds():
    """On the fake driver only, where a copy's size is its kind."""
    start()
    for kind in [*range(11), 99]:
        cuda.cuMemcpyAsync(None, None, c_size_t(kind), None)
    cuda.cuCtxSynchronize()


def frames():
    class Größe:
        def __init__(self):
            cuda.cuCtxSynchronize()  # in a constructor

    def generate():
        yield cuda.cuCtxSynchronize()  # in a generator

    def 線程():
        cuda.cuCtxSetCurrent(context)
        cuda.cuCtxSynchronize()  # in a thread

    work()
    for _ in range(50):  # often enough for the interpreter to specialise its bytecode
        Größe()
        list(generate())
        sorted([1], key=lambda _: cuda.cuCtxSynchronize())  # under C code
    thread = threading.Thread(target=線程)
    thread.start()
    thread.join()


def steps():
    import nvtx

    with nvtx.annotate("before CUDA"):
        start()
    whole = nvtx.start_range("loop", domain="app")
    for step in range(1, 9):
        if step == 4:
            cuda.cuProfilerStart()
        if step == 7:
            cuda.cuProfilerStop()
        with nvtx.annotate("step"), nvtx.annotate("inner", domain="app"):
            launch(blocks=step)
    nvtx.end_range(whole)
    cuda.cuCtxSynchronize()
    nvtx.push_range("never closed")


def children():
    import nvtx

    with nvtx.annotate("parent"):  # loads the collector before the fork
        for blocks, method in enumerate(["fork", "spawn", "forkserver"], 2):
            child = multiprocessing.get_context(method).Process(target=work, args=(blocks,))
            child.start()
            child.join()
    work()
    if os.fork() == 0:
        sys.exit()
    os.wait()


def busy():
    """Launches for as many seconds as the next argument says."""
    end = time.monotonic() + float(sys.argv[2])
    start()
    while time.monotonic() < end:
        launch()
        cuda.cuCtxSynchronize()
        time.sleep(0.005)


def fails():
    work()
    raise ValueError("the program's own fault")


def stopped_later():
    steps()
    signal.raise_signal(signal.SIGINT)


def interrupted():
    work()
    signal.raise_signal(signal.SIGINT)


def killed():
    work(blocks=777)
    [spool] = Path(os.environ["OVERLAPCHECK_SPOOL"]).glob("*.spool")
    while b"nothing" not in spool.read_bytes():
        os.sched_yield()
    size = spool.stat().st_size
    while spool.stat().st_size < size + 1000:
        cuda.cuCtxSynchronize()
    launch()
    signal.raise_signal(signal.SIGKILL)


def disk_fills():
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    start()
    for _ in range(5000):
        launch()
    cuda.cuCtxSynchronize()


def echo():
    work()
    print(sys.argv[2:], sys.stdin.read())


def counts_signals():
    """Prints a line for each SIGINT, until a SIGTERM comes."""
    watched = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    work()
    print("ready", flush=True)
    while signal.sigwait(watched) == signal.SIGINT:
        print("interrupt", flush=True)
    sys.exit(7)


def blocks():
    import nvtx

    import overlapcheck

    with nvtx.annotate("too early"):
        work()
    for count in (2, 3):
        with overlapcheck.record() as recording:
            for _ in range(count):
                with nvtx.annotate("step"):
                    launch(blocks=count)
        launch(blocks=99)
        recording.save(f"{count}.octrace")
        print(recording.result)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
