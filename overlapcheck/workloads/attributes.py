"""The parts of CUDA's driver API that PyCUDA lacks: stream attributes, the L2 set-aside and calls by name."""

import ctypes
import struct
from functools import cache
from typing import Any

_WINDOW, _PRIORITY, _SYNC_DOMAIN = 1, 8, 10  # CUlaunchAttributeID
_VALUE_BYTES = 64  # of CUlaunchAttributeValue, a union
_STREAMING, _PERSISTING = 1, 2  # CUaccessProperty
_SET_ASIDE = 6  # CUlimit
_L2_BYTES, _MAX_SET_ASIDE_BYTES = 38, 108  # CUdevice_attribute
DEFAULT_DOMAIN, REMOTE_DOMAIN = 0, 1


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call_driver(name: str, *arguments: object) -> None:
    if result := getattr(_driver(), name)(*arguments):
        raise SystemExit(f"{name} failed with CUDA error {result}.")


def set_window(stream: Any, address: int, size_bytes: int, hit_ratio: float) -> None:
    """Asks L2 to keep this share of a range for the stream's kernels. A size of 0 removes the window."""
    _set_attribute(stream, _WINDOW, struct.pack("QQfii", address, size_bytes, hit_ratio, _PERSISTING, _STREAMING))


def set_sync_domain(stream: Any, domain: int) -> None:
    _set_attribute(stream, _SYNC_DOMAIN, struct.pack("i", domain))


def raise_priority(stream: Any) -> None:
    least, greatest = ctypes.c_int(), ctypes.c_int()
    call_driver("cuCtxGetStreamPriorityRange", ctypes.byref(least), ctypes.byref(greatest))
    _set_attribute(stream, _PRIORITY, struct.pack("i", greatest.value))


def set_aside(size_bytes: int) -> int:
    """Reserves part of L2 for persisting lines, and returns what the driver granted."""
    granted = ctypes.c_size_t()
    call_driver("cuCtxSetLimit", _SET_ASIDE, ctypes.c_size_t(size_bytes))
    call_driver("cuCtxGetLimit", ctypes.byref(granted), _SET_ASIDE)
    return granted.value


def l2_sizes() -> tuple[int, int]:
    """The bytes of L2, and the most that can be set aside."""
    device, whole, most = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    call_driver("cuCtxGetDevice", ctypes.byref(device))
    call_driver("cuDeviceGetAttribute", ctypes.byref(whole), _L2_BYTES, device)
    call_driver("cuDeviceGetAttribute", ctypes.byref(most), _MAX_SET_ASIDE_BYTES, device)
    return whole.value, most.value


def _set_attribute(stream: Any, attribute: int, value: bytes) -> None:
    union = ctypes.create_string_buffer(value, _VALUE_BYTES)
    call_driver("cuStreamSetAttribute", ctypes.c_void_p(stream.handle), attribute, union)
