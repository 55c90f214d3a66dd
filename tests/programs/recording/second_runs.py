"""Programs whose race pass sees less than it should: `second_runs.py CASE`. Each run adds a line to `runs`."""

import os
import signal
import subprocess
import sys
from ctypes import addressof, byref, c_size_t, c_uint32, c_void_p
from pathlib import Path

import nvtx
from driver_calls import create, cuda, kernel, start

CONCURRENT_KERNEL, MEMCPY = 10, 1  # CUPTI's kinds of activity


def device():
    address = c_void_p()
    cuda.cuMemAlloc_v2(byref(address), c_size_t(4096))
    return address


def store(out, source=None):
    """Fills `out`, on a stream of its own."""
    function, values = c_void_p(), [out, source or c_void_p(), *map(c_uint32, (0, 1024, 1, 1))]
    cuda.cuModuleGetFunction(byref(function), None, b"store")
    arguments = (c_void_p * len(values))(*map(addressof, values))
    cuda.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, create(cuda.cuStreamCreate, 1), arguments, None)


def race():
    shared = device()
    store(shared)
    store(device(), shared)


def be_stopped():
    """Signals overlapcheck alone, which passes the signal on."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.kill(os.getppid(), signal.SIGTERM)
    os.read(woken, 1)


def resumes():
    for _ in range(0 if again else 2):
        race()
        cuda.cuStreamSynchronize(None)  # site: loop


def skips_a_line():
    race()
    if not again:
        cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)  # site: skipped


def stopped_in_first_run():
    be_stopped()


def stopped_in_second_run():
    with nvtx.annotate("step"):
        store(device())
        if again:
            be_stopped()


def stopped_after_the_capture():
    with nvtx.annotate("step"):
        store(device())
    if again:
        be_stopped()
        sys.exit(130)


def loses_kernels():
    cuda.cuptiActivityDisable(CONCURRENT_KERNEL)
    race()


def loses_a_copy():
    cuda.cuptiActivityDisable(MEMCPY)
    cuda.cuMemcpyHtoDAsync_v2(device(), bytes(4096), c_size_t(4096), None)


def child_is_not_recorded():
    subprocess.run([sys.executable, __file__, "race"], env=os.environ | {"FAKE_CUPTI_TAKEN": "1"}, check=True)


again = Path("runs").exists()
with open("runs", "a") as runs:
    runs.write("run\n")
start()
store(device())
cuda.cuCtxSynchronize()
globals()[sys.argv[1]]()
