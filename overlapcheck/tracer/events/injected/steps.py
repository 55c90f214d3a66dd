"""Gives the events recorder the steps that overlapcheck/tracer/steps/injected sees, and ends the program for --stop."""

import importlib.util
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .journal import Journal
from .window import CaptureWindow, clock_ns

_PACKAGE = "_overlapcheck_steps"
_LAUNCHES_BETWEEN_LOOKS = 64  # a look at a known stack only repairs the watch, and takes a few microseconds
_POLL_S = 0.02


def _steps_module(name: str) -> Any:
    """By its path, as this folder was loaded."""
    if _PACKAGE not in sys.modules:
        file = Path(__file__).parents[2] / "steps" / "injected" / "__init__.py"
        spec: Any = importlib.util.spec_from_file_location(_PACKAGE, file)
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{_PACKAGE}.{name}")


class Steps:
    """The same part that collector/record/steps.c plays for the cupti recorder."""

    def __init__(self, window: CaptureWindow, journal: Journal, thread_id: Callable[[], int]) -> None:
        self._window, self._journal, self._thread_id = window, journal, thread_id
        self._launches = self._stretch = 0
        self._stacks: set[int] = set()
        self._observer: Any = None

    def on_call(self, stack: int, launches: bool) -> None:
        """`stack` is any number that differs between stacks."""
        self._launches += launches
        if threading.current_thread() is not threading.main_thread():
            return
        if self._observer is None:
            self._observer = _steps_module("observer").Observer(self, self._window.step_at)
        if launches and (stack not in self._stacks or self._launches % _LAUNCHES_BETWEEN_LOOKS == 0):
            self._observer.look(stack not in self._stacks)
            self._stacks.add(stack)

    def launches(self) -> int:
        return self._launches

    def describe(self, marker: int, description: Mapping[str, object]) -> None:
        self._journal.add(("marker", marker, json.dumps(description)))

    def boundaries_missed(self) -> None:
        self._stretch += 1

    def boundary(self, marker: int, is_step: bool, begins_step: bool) -> int:
        window, was_open = self._window, self._window.is_open()
        window.boundary_passed(marker, is_step, begins_step)
        if was_open or window.is_open():
            self._journal.add(("boundary", clock_ns(), marker, self._thread_id(), self._stretch, int(window.has_ended)))
        return 0 if window.has_ended else 1 + window.counts_boundaries


def prepare_to_stop() -> int:
    """Returns the signal that ends the program. Only the main thread can set a handler."""
    is_main = threading.current_thread() is threading.main_thread()
    return int(_steps_module("attach").unwind_on_signal() if is_main else signal.SIGTERM)


def announce(folder: str, state: str) -> None:
    """collector/record/stop.c describes these files."""
    Path(folder, f"{os.getpid()}.{state}").touch()


def stop_when_told(folder: str, number: int) -> None:
    announce(folder, "done")
    while not Path(folder, "stop").exists():
        time.sleep(_POLL_S)
    os.kill(os.getpid(), number)
