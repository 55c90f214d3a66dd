"""Measures this machine's pinned copy rates, and keeps them for predictions on traces that have no pinned copy."""

import ctypes
import dataclasses
import json
import math
import os
import statistics
from contextlib import ExitStack, suppress
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import polars as pl

from overlapcheck.atomic import atomic_write
from overlapcheck.errors import OverlapcheckError, RecordingError
from overlapcheck.trace.calibration import Calibration
from overlapcheck.trace.model import Trace

_COPY_BYTES = 64 << 20
_LARGE_BYTES = 1 << 20
_COPIES, _ROUNDS = 4, 5
_NON_BLOCKING = 1


def calibration_file() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (cache if cache.is_absolute() else Path("~/.cache").expanduser()) / "overlapcheck" / "calibration.json"


def load_calibrations() -> dict[str, Calibration]:
    """The stored rates by GPU name. A missing or damaged file or entry counts as not measured."""
    try:
        stored = json.loads(calibration_file().read_bytes())
    except (OSError, ValueError, RuntimeError):
        return {}
    calibrations = {}
    for name, entry in stored.items() if isinstance(stored, dict) else ():
        with suppress(TypeError, KeyError, ValueError, OverflowError):
            rates = [float(entry[rate.name]) for rate in dataclasses.fields(Calibration)]
            if all(0 < rate < math.inf for rate in rates):
                calibrations[name] = Calibration(*rates)
    return calibrations


def store_calibrations(measured: dict[str, Calibration]) -> None:
    """Adds to the stored rates, replacing those of GPUs with the same names."""
    file = calibration_file()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise OverlapcheckError(
            f"Cannot create {file.parent}: {problem.strerror}. Set XDG_CACHE_HOME to a writable folder."
        ) from problem
    entries = {name: dataclasses.asdict(rates) for name, rates in (load_calibrations() | measured).items()}
    with atomic_write(file) as output:
        output.write(json.dumps(entries, indent=1).encode())


def calibrate() -> dict[str, Calibration]:
    """Measures one GPU of each model that is visible, stores the rates, and returns them by name."""
    measured = _measure_each_model()
    store_calibrations(measured)
    return measured


def with_link_rates(trace: Trace) -> Trace:
    """Adds this machine's rates to a trace just recorded on it, if the trace has copies large enough to need them."""
    if not (trace.ops["host_memory"].is_not_null() & (trace.ops["bytes"] >= _LARGE_BYTES)).any():
        return trace
    rates = load_calibrations()
    if not rates.keys() >= set(trace.devices["name"]):
        with suppress(RecordingError):
            rates = _measure_each_model()
    columns = (
        pl.col("name")
        .replace_strict(
            {gpu: getattr(its, rate.name) for gpu, its in rates.items()}, default=None, return_dtype=pl.Float64
        )
        .alias(rate.name)
        for rate in dataclasses.fields(Calibration)
    )
    return dataclasses.replace(trace, devices=trace.devices.with_columns(columns)) if rates else trace


def _measure_each_model() -> dict[str, Calibration]:
    driver = _Driver()
    count = c_int()
    driver.call("cuDeviceGetCount", byref(count))
    measured = {}
    for ordinal in range(count.value):
        device, text = c_int(), ctypes.create_string_buffer(256)
        driver.call("cuDeviceGet", byref(device), ordinal)
        driver.call("cuDeviceGetName", text, len(text), device)
        if (name := text.value.decode(errors="replace")) not in measured:
            measured[name] = _measure(driver, device)
    return measured


class _Driver:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError as problem:
            raise RecordingError("Calibration needs an NVIDIA driver. Run it on the machine with the GPU.") from problem
        self.call("cuInit", 0)

    def call(self, function: str, *arguments: object) -> None:
        if not hasattr(self._library, function):
            raise RecordingError(f"Calibration needs {function}, which this driver lacks. Update the driver.")
        if result := getattr(self._library, function)(*arguments):
            raise RecordingError(
                f"Calibration stopped: {function} failed with CUDA error {result}. "
                "Check that a GPU is visible and has free memory."
            )

    def create(self, cleanup: ExitStack, function: str, destroy: str, argument: object) -> c_void_p:
        handle = c_void_p()
        self.call(function, byref(handle), argument)
        cleanup.callback(getattr(self._library, destroy), handle)
        return handle


class _Direction:
    """Copies one way on a stream of its own."""

    def __init__(self, driver: _Driver, cleanup: ExitStack, upload: bool) -> None:
        size = c_size_t(_COPY_BYTES)
        host = driver.create(cleanup, "cuMemAllocHost_v2", "cuMemFreeHost", size)
        device = c_uint64(driver.create(cleanup, "cuMemAlloc_v2", "cuMemFree_v2", size).value or 0)
        self._driver = driver
        self._stream = driver.create(cleanup, "cuStreamCreate", "cuStreamDestroy_v2", _NON_BLOCKING)
        self._events = [driver.create(cleanup, "cuEventCreate", "cuEventDestroy_v2", 0) for _ in range(2)]
        self._copy = (
            ("cuMemcpyHtoDAsync_v2", device, host, size) if upload else ("cuMemcpyDtoHAsync_v2", host, device, size)
        )

    def submit(self, copies: int) -> None:
        self._driver.call("cuEventRecord", self._events[0], self._stream)
        for _ in range(copies):
            self._driver.call(*self._copy, self._stream)
        self._driver.call("cuEventRecord", self._events[1], self._stream)

    def rate_gb_s(self, against: "_Direction | None" = None) -> float:
        if against is not None:
            against.submit(3 * _COPIES)  # lasts for as long as the measured copies do
        self.submit(_COPIES)
        self._driver.call("cuCtxSynchronize")
        elapsed_ms = c_float()
        self._driver.call("cuEventElapsedTime", byref(elapsed_ms), *self._events)
        return _COPIES * _COPY_BYTES / (elapsed_ms.value * 1e6)


def _measure(driver: _Driver, device: c_int) -> Calibration:
    with ExitStack() as cleanup:
        context = c_void_p()
        driver.call("cuDevicePrimaryCtxRetain", byref(context), device)
        cleanup.callback(driver.call, "cuDevicePrimaryCtxRelease_v2", device)
        driver.call("cuCtxPushCurrent_v2", context)
        cleanup.callback(driver.call, "cuCtxPopCurrent_v2", byref(c_void_p()))
        upload, download = _Direction(driver, cleanup, upload=True), _Direction(driver, cleanup, upload=False)
        # The four take turns, so that a slow moment of a shared link spoils one round of each and not all of one.
        rounds = [
            (upload.rate_gb_s(), download.rate_gb_s(), upload.rate_gb_s(download), download.rate_gb_s(upload))
            for _ in range(_ROUNDS)
        ]
        return Calibration(*(round(statistics.median(rates), 2) for rates in zip(*rounds, strict=True)))
