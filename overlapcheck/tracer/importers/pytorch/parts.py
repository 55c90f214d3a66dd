"""Reads a large, uncompressed PyTorch trace in one process for each core, since decoding holds the interpreter's lock.

The file is cut where two events seem to meet. A cut anywhere else leaves the part before it unbalanced. After that, or
any other failure, one process reads the whole file, and its result or its error stands.
"""

import io
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, Any

import polars as pl

from overlapcheck.errors import BadTraceError
from overlapcheck.tracer.importers.pytorch.events import Events, read_events
from overlapcheck.tracer.importers.pytorch.stream import BLOCK_BYTES, SEAM
from overlapcheck.tracer.importers.source import Source

LEAST_PART_BYTES = 64 << 20
"""Takes twice as long to decode as a process takes to start."""
_MOST_PARTS = 8
_OPENING, _CLOSING = b'{"deviceProperties": [], "traceEvents": [', b"]}"


def read_in_parts(source: Source) -> Events:
    cuts = _cuts(source)
    parts = _read_parts(source, cuts) if len(cuts) > 2 else None
    return _joined(parts) if parts else read_events(source)


def _cuts(source: Source) -> list[int]:
    """From the file's start to its end."""
    size = source.stored.stat().st_size
    count = min(size // LEAST_PART_BYTES, pl.thread_pool_size(), _MOST_PARTS)
    if source.compressed or not source.head.lstrip().startswith(b"{") or not sys.executable:
        return []
    cuts = {0, size}
    with source.stored.open("rb") as file:
        for part in range(1, count):
            position = file.seek(size * part // count)
            if seam := SEAM.search(file.read(BLOCK_BYTES)):
                cuts.add(position + seam.start() + 1)
    return sorted(cuts)


def _read_parts(source: Source, cuts: Sequence[int]) -> list[Events] | None:
    with ExitStack() as stack:
        try:
            helpers = [stack.enter_context(_helper(source.stored, *span)) for span in pairwise(cuts[1:])]
            parts = [read_events(_Part(source, 0, cuts[1])), *map(pickle.load, helpers)]
        except (BadTraceError, OSError, EOFError, pickle.UnpicklingError):
            return None
    return None if any(part.cut_short for part in parts[:-1]) else parts


@contextmanager
def _helper(file: Path, first: int, past: int) -> Iterator[IO[bytes]]:
    """Yields the pipe on which its events come."""
    command = [sys.executable, "-P", "-m", __name__, str(file), str(first), str(past)]
    with Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL) as child:
        assert child.stdout is not None
        try:
            yield child.stdout
        finally:
            child.kill()


def _joined(parts: Sequence[Events]) -> Events:
    threads = pl.concat(part.threads for part in parts)
    return Events(
        tables={group: pl.concat(part.tables.pop(group) for part in parts) for group in list(parts[0].tables)},
        threads=threads.unique(["pid", "tid"], keep="last", maintain_order=True),
        metadata={key: value for part in parts for key, value in part.metadata.items() if value != []},
        cut_short=parts[-1].cut_short,
        lost_events=parts[-1].lost_events,
        collectives=[collective for part in parts for collective in part.collectives],
    )


class _Part(Source):
    """Some bytes of a trace, with what they need around them to be a trace themselves."""

    def __init__(self, whole: Source, first: int, past: int) -> None:
        super().__init__(whole.path, whole.stored)
        self._whole, self._first, self._past = whole, first, past

    @contextmanager
    def open(self, allow_cut: bool = False) -> Iterator[IO[bytes]]:
        is_last = self._past == self.stored.stat().st_size
        with self._whole.open() as file:
            file.seek(self._first)
            framed = _Framed(_OPENING if self._first else b"", file, self._past, b"" if is_last else _CLOSING)
            yield io.BufferedReader(framed)


class _Framed(io.RawIOBase):
    def __init__(self, opening: bytes, file: IO[bytes], past: int, closing: bytes) -> None:
        self._opening, self._file, self._past, self._closing = opening, file, past, closing

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._opening:
            block, self._opening = self._opening, b""
        elif not (block := self._file.read(min(len(buffer), self._past - self._file.tell()))):
            block, self._closing = self._closing, b""
        buffer[: len(block)] = block
        return len(block)


if __name__ == "__main__":
    stored, span = Path(sys.argv[1]), map(int, sys.argv[2:])
    pickle.dump(read_events(_Part(Source(stored, stored), *span)), sys.stdout.buffer)
