"""Decides whether this moment of the run is inside the capture."""

import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

# The same in every process, and never slewed by NTP, so it keeps a constant rate against the GPU's clock.
clock_ns: Callable[[], int] = partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC_RAW)


@dataclass
class CaptureWindow:
    """One process's progress through a `Capture`."""

    earliest_ns: int = 0
    duration_ns: int | None = None
    range_name: str | None = None
    """Set only where instances are counted."""
    skip: int = 0
    steps: int | None = None
    profiler_api: bool = False
    now_ns: Callable[[], int] = clock_ns
    step_at: str | None = None
    stop: bool = False

    def __post_init__(self) -> None:
        wildcards = {"*": ".*", "?": "."}
        self._pattern = re.compile("".join(wildcards.get(c, re.escape(c)) for c in self.range_name or ""), re.DOTALL)
        self._passes_before, self._passes_during = Counter[int](), Counter[int]()
        self._began_ns: int | None = None
        self._profiler_ns: int | None = None if self.profiler_api else 0
        self._opened = self._closed = 0
        self._ended = False

    def is_open(self) -> bool:
        if self._ended:
            return False
        if self._began_ns is None:
            if self.range_name is not None or self.skip or not self._armed():
                return False
            self._began_ns = max(self.earliest_ns, self._profiler_ns or 0)
        if self.duration_ns is not None and self.now_ns() >= self._began_ns + self.duration_ns:
            self.end()
        return not self._ended

    def range_opened(self, name: str) -> bool:
        """Returns whether the instance is one of the captured steps, whose end goes to `step_closed`."""
        if self.range_name is None or not self._pattern.fullmatch(name) or self._ended or not self._armed():
            return False
        self._opened += 1
        step = self._opened - self.skip
        if step == 1:
            self._began_ns = self.now_ns()
        return step >= 1 and (self.steps is None or step <= self.steps)

    def step_closed(self) -> None:
        self._closed += 1
        if self._closed == self.steps:
            self.end()

    @property
    def has_ended(self) -> bool:
        return self._ended

    @property
    def counts_boundaries(self) -> bool:
        """With no range, `skip` and `steps` count the steps that the recorder sees for itself."""
        return self.range_name is None and bool(self.skip or self.steps) and not self._ended

    def boundary_passed(self, marker: int, is_step: bool, begins_step: bool) -> None:
        """N steps lie between N + 1 passes of one marker."""
        if not self.counts_boundaries or not self._armed():
            return
        self._passes_before[marker] += 1
        if self._began_ns is None and is_step and self._passes_before[marker] >= self.skip + begins_step:
            self._began_ns = self.now_ns()
        self._passes_during[marker] += self.is_open()
        if is_step and self.steps is not None and self._passes_during[marker] > self.steps:
            self.end()

    def profiler_started(self) -> None:
        if self._profiler_ns is None:
            self._profiler_ns = self.now_ns()

    def profiler_stopped(self) -> None:
        if self.profiler_api and self._profiler_ns is not None:
            self.end()

    def end(self) -> None:
        self._ended = True

    def _armed(self) -> bool:
        return self._profiler_ns is not None and self.now_ns() >= self.earliest_ns
