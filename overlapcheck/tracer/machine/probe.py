"""Asks the driver what it has, and prints that as JSON. Runs as a script, so that CUDA never starts in the tool.

With the argument `launch` it also times an empty kernel's launch, before and after cuProfilerStart.
"""

import ctypes
import json
import sys
import time
from pathlib import Path
from typing import Any

_COPY_ENGINES, _COMPUTE_MAJOR, _COMPUTE_MINOR = 40, 75, 76
_BATCHES, _LAUNCHES = 15, 100


def describe(cuda: ctypes.CDLL) -> dict[str, Any]:
    version, count = ctypes.c_int(), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    if result := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        text = ctypes.c_char_p()
        cuda.cuGetErrorString(result, ctypes.byref(text))
        return {"version": version.value, "error": (text.value or b"unknown error").decode(errors="replace")}
    return {"version": version.value, "devices": [_device(cuda, ordinal) for ordinal in range(count.value)]}


def _device(cuda: ctypes.CDLL, ordinal: int) -> dict[str, Any]:
    def attribute(which: int) -> int:
        value = ctypes.c_int()
        cuda.cuDeviceGetAttribute(ctypes.byref(value), which, ordinal)
        return value.value

    name = ctypes.create_string_buffer(256)
    cuda.cuDeviceGetName(name, len(name), ordinal)
    return {
        "name": name.value.decode(errors="replace"),
        "copy_engines": attribute(_COPY_ENGINES),
        "compute_capability": f"{attribute(_COMPUTE_MAJOR)}.{attribute(_COMPUTE_MINOR)}",
    }


def time_launches(cuda: ctypes.CDLL) -> dict[str, int]:
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    if (
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuModuleLoadData(ctypes.byref(module), Path(__file__).with_name("probe.ptx").read_bytes())
        or cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"nothing")
        or cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    ):
        return {}  # the GPU may be full or reserved just now; the program will speak for itself

    def launch_ns() -> int:
        batches = []
        for _ in range(_BATCHES):
            start_ns = time.perf_counter_ns()
            for _ in range(_LAUNCHES):
                cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
            batches.append(time.perf_counter_ns() - start_ns)
            cuda.cuCtxSynchronize()
        return min(batches) // _LAUNCHES

    bare_ns = launch_ns()
    cuda.cuProfilerStart()
    return {"bare_launch_ns": bare_ns, "traced_launch_ns": launch_ns()}


def main() -> None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        print("{}")
        return
    facts = describe(cuda)
    print(json.dumps(facts), flush=True)
    if facts.get("devices") and sys.argv[1:] == ["launch"]:
        print(json.dumps(time_launches(cuda)), flush=True)


if __name__ == "__main__":
    main()
