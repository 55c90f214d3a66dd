"""Replaces libcuda with a driver on which all work is done at once. The recorder must chain to this file."""

import ctypes
import time

import pycuda


class Driver:
    def __init__(self):
        self.fired_ns = {}

    def __getattr__(self, name):
        return lambda *arguments: 0

    def cuCtxGetCurrent(self, context):
        context._obj.value = 1

    def cuCtxPushCurrent_v2(self, context):
        return 0

    def cuDeviceGetName(self, name, size, device):
        name.value = b"Stand-in"

    def cuDeviceGetAttribute(self, value, attribute, device):
        value._obj.value = 2

    def cuStreamGetFlags(self, stream, flags):
        if pycuda.streams[stream.value].capturing:
            print("the capture is invalidated")
        flags._obj.value = pycuda.streams[stream.value].flags

    def cuStreamIsCapturing(self, stream, status):
        status._obj.value = pycuda.streams[stream.value].capturing

    def cuPointerGetAttribute(self, memory_type, attribute, address):
        memory_type._obj.value = 1
        return address.value not in pycuda.pinned

    def cuGetErrorString(self, result, text):
        text._obj.value = b"out of memory" if result == 2 else None

    def cuEventCreate(self, event, flags):
        event._obj.value = len(self.fired_ns) + 1
        self.fired_ns[event._obj.value] = None

    def cuEventRecord(self, event, stream):
        self.fired_ns[event.value] = time.monotonic_ns()

    def cuEventElapsedTime(self, elapsed_ms, earlier, later):
        elapsed_ms._obj.value = (self.fired_ns[later.value] - self.fired_ns[earlier.value]) / 1e6
        return pycuda.sticky_error


def with_driver(load, driver):
    return lambda name, *arguments, **options: driver if name == "libcuda.so.1" else load(name, *arguments, **options)


driver = Driver()
ctypes.CDLL, ctypes.PyDLL = with_driver(ctypes.CDLL, driver), with_driver(ctypes.PyDLL, driver)
