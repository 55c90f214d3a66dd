"""One process's records on disk. Each line is a JSON list of records, so a cut file loses only its last line."""

import json
import os
from collections import deque
from contextlib import suppress
from typing import Any

SUFFIX, STOPPED_SUFFIX = ".events", ".stopped"

FIELDS = {
    "process": ("pid", "folder", "started_s", "cuda_environment"),
    "context": ("context", "gpu", "properties"),
    "stream": ("context", "stream", "kind"),
    "thread": ("tid", "name"),
    "stack": ("stack", "frames"),
    "call": (
        *("correlation", "tid", "start_ns", "end_ns", "name", "result"),
        *("context", "stream", "event", "stack", "captured"),
    ),
    "op": (
        *("correlation", "context", "stream", "marked_ns", "called_ns", "returned_ns"),
        *("kind", "name", "bytes", "host_memory", "source", "destination"),
        *("blocks", "block_threads", "registers", "shared_bytes"),
        *("ready_gpu_ns", "end_gpu_ns"),
    ),
    "open": ("range", "tid", "start_ns", "name", "domain"),
    "close": ("range", "end_ns"),
    "marker": ("marker", "description"),
    "boundary": ("time_ns", "marker", "tid", "stretch", "ends_capture"),
    "dropped": ("count",),
    "end": ("other_libraries",),
}
"""A record is its kind followed by these values."""

_RECORDS_A_LINE = 128  # the program's threads wait for the GIL while a line is encoded
_MOST_BEFORE_CREATION = 100_000


class Journal:
    """Any thread adds records; one at a time flushes them."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Any, ...]] = deque()
        self._path: str | None = None
        self.add = self._waiting.append

    @property
    def overflowing(self) -> bool:
        """True in a process that marks many ranges and has not used CUDA, so has no file to flush them to."""
        return self._path is None and len(self._waiting) > _MOST_BEFORE_CREATION

    def create(self, stem: str) -> None:
        self._path = stem + SUFFIX

    def flush(self) -> None:
        """Raises OSError when the disk is full. No descriptor stays open, since a program may close them all."""
        if self._path is None or not self._waiting:
            return
        with open(self._path, "ab", buffering=0) as file:  # a forked child would write a buffer out again
            remaining = len(self._waiting)
            while remaining:
                records = [self._waiting.popleft() for _ in range(min(remaining, _RECORDS_A_LINE))]
                remaining -= len(records)
                unwritten = json.dumps(records, separators=(",", ":")).encode() + b"\n"
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]

    def abandon(self) -> None:
        """Marks the file as cut short. A new name needs no free space."""
        self._waiting.clear()
        path, self._path = self._path, None
        if path is not None:
            with suppress(OSError):
                os.rename(path, path.removesuffix(SUFFIX) + STOPPED_SUFFIX)
