"""Connects the program's steps to the collector: see collector/record/steps.c for the other side."""

import ctypes
import json
import os
import signal
from collections.abc import Callable, Mapping
from types import FrameType
from typing import NoReturn

from .observer import Observer


class _Collector:
    def __init__(self) -> None:
        library = ctypes.PyDLL(os.environ["CUDA_INJECTION64_PATH"])
        self.library = library
        self.launches: Callable[[], int] = library.overlapcheck_launches
        self.boundary: Callable[[int, bool, bool], int] = library.overlapcheck_boundary
        self.boundaries_missed: Callable[[], None] = library.overlapcheck_boundaries_missed

    def describe(self, marker: int, description: Mapping[str, object]) -> None:
        self.library.overlapcheck_describe_marker(marker, json.dumps(description).encode())


def attach() -> Callable[[bool], None]:
    collector = _Collector()
    if os.environ.get("OVERLAPCHECK_STOP"):
        collector.library.overlapcheck_stop_by(unwind_on_signal())
    return Observer(collector, os.environ.get("OVERLAPCHECK_STEP_AT") or None).look


def unwind_on_signal() -> int:
    """Returns the signal, which is one that programs and their launchers leave alone."""
    number = signal.SIGRTMIN + 7
    signal.signal(number, _leave)
    return number


def _leave(_number: int, _frame: FrameType | None) -> NoReturn:
    """Runs the program's `finally` blocks and exit handlers, with no traceback and no checkpoint for a pre-emption."""
    raise SystemExit(0)
