"""Opens an input for reading only, and decompresses it within limits."""

import bz2
import errno
import gzip
import io
import lzma
import os
import re
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast

from overlapcheck.errors import BadTraceError
from overlapcheck.exhaustion import MORE_MEMORY, lacks_disk

STANDARD_INPUT = Path("-")
MAX_DECOMPRESSED_BYTES = 64 << 30
MAX_EXPANSION = 500
"""Real traces shrink 5 to 40 times. A file may expand this many times, and always to `ALWAYS_ALLOWED_BYTES`."""
ALWAYS_ALLOWED_BYTES = 256 << 20
MAX_COMPRESSION_LAYERS = 2
HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20


_Decompressor = tuple[Any, type[Exception]]
"""An open file, and what it raises on damaged content."""


def _open_zstd(file: IO[bytes]) -> _Decompressor:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdFile(file), zstd.ZstdError


_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], _Decompressor]] = {  # by a pattern of the first bytes
    rb"\x1f\x8b": lambda file: (gzip.GzipFile(fileobj=file), zlib.error),
    rb"\xfd7zXZ\x00": lambda file: (lzma.LZMAFile(file), lzma.LZMAError),  # noqa: SIM115
    rb"\x28\xb5\x2f\xfd": _open_zstd,
    rb"BZh[1-9]": lambda file: (bz2.BZ2File(file), OSError),
}


@dataclass
class Source:
    """An input file. `path` names it in messages; `stored` holds its bytes, and differs only for a pipe."""

    path: Path
    stored: Path
    head: bytes = b""
    """The start of the content, decompressed."""
    compressed: bool = False
    cut_short: bool = False
    """A reading that allowed it has found that the compressed data stops before its end."""
    _file: IO[bytes] | None = field(default=None, repr=False)

    @contextmanager
    def open(self, allow_cut: bool = False) -> Iterator[IO[bytes]]:
        """Yields the decompressed content. With `allow_cut`, a file that was cut short gives what it has."""
        with ExitStack() as stack:
            self._file = file = stack.enter_context(self.stored.open("rb"))
            limit = expansion_limit(self.stored)
            for layer in range(MAX_COMPRESSION_LAYERS + 1):
                magic = file.peek(8)
                opener = next((opener for start, opener in _DECOMPRESSORS.items() if re.match(start, magic)), None)
                if opener is None:
                    break
                if layer == MAX_COMPRESSION_LAYERS:
                    raise BadTraceError(
                        f"{self.path} is compressed more than {MAX_COMPRESSION_LAYERS} times over. "
                        "Decompress it and pass the plain file."
                    )
                self.compressed = True
                inner, fault = opener(file)
                limited = _Limited(stack.enter_context(inner), fault, limit, self, allow_cut)
                file = io.BufferedReader(limited, _BLOCK_BYTES)
            yield file

    @contextmanager
    def plain_file(self) -> Iterator[Path]:
        """Yields a path to the decompressed content, for readers that must seek."""
        if not self.compressed:
            yield self.stored
            return
        with self.open() as content, _spooled(content, self.path) as copy:
            yield copy

    def fraction_read(self) -> float | None:
        """How far a streaming reader has come, or None when none is at work."""
        try:
            return self._file.tell() / self.stored.stat().st_size if self._file else None
        except (OSError, ValueError):
            return None


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    with ExitStack() as stack:
        stored = path
        if path == STANDARD_INPUT:
            if sys.stdin is None or sys.stdin.isatty():
                raise BadTraceError("`-` stands for standard input, and nothing is piped into it. Name a trace file.")
            path = Path("standard input")
            stored = stack.enter_context(_spooled(sys.stdin.buffer, path))
        elif is_stream(path):
            stored = stack.enter_context(_spooled(stack.enter_context(path.open("rb")), path))
        elif not stat.S_ISREG(path.stat().st_mode):
            raise BadTraceError(f"{path} is a device or a socket, not a file. Pass a trace file.")
        source = Source(path, stored)
        with source.open(allow_cut=True) as content:
            source.head = content.read(HEAD_BYTES)
        if source.cut_short and not source.head:
            raise _damaged(path)
        yield source


def is_stream(path: Path) -> bool:
    """A pipe can be read once only, before its format is known, so it is copied first."""
    try:
        return path == STANDARD_INPUT or stat.S_ISFIFO(path.stat().st_mode)
    except OSError:
        return False


def cannot_read(path: Path, problem: OSError) -> BadTraceError:
    if isinstance(problem, FileNotFoundError):
        if os.path.islink(path):
            return BadTraceError(f"{path} is a symbolic link to a file that does not exist. Pass the file itself.")
        return BadTraceError(f"{problem.filename or path} does not exist. Check the path.")
    if problem.errno == errno.ELOOP:
        return BadTraceError(f"{path} leads into a loop of symbolic links. Mend the link, or pass the file itself.")
    if problem.errno == errno.ENOMEM:
        return does_not_fit(path)
    return BadTraceError(f"Cannot read {path}: {problem.strerror or problem}. Check the file and its permissions.")


def does_not_fit(path: Path) -> BadTraceError:
    return BadTraceError(f"{path} does not fit in this machine's memory. {MORE_MEMORY}")


def expansion_limit(file: Path) -> int:
    return min(max(file.stat().st_size * MAX_EXPANSION, ALWAYS_ALLOWED_BYTES), MAX_DECOMPRESSED_BYTES)


def too_large(path: Path, limit: int) -> BadTraceError:
    return BadTraceError(
        f"{path} expands beyond the limit of {limit >> 20:,} MiB for a compressed file of its size. "
        "If it is a trace, decompress it and pass the plain file."
    )


def too_many_rows(path: Path, rows: int, limit: int) -> BadTraceError:
    return BadTraceError(
        f"{path} holds {rows:,} rows, which expand beyond the limit of {limit >> 20:,} MiB for a file of its size. "
        "No profiler's data packs that tightly. Copy it again, or record again."
    )


def _damaged(path: Path) -> BadTraceError:
    return BadTraceError(f"{path} is a compressed file that is damaged or cut short. Copy it again.")


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """A temporary folder for what is unpacked from `path`."""
    with _unpacking(path):
        folder = tempfile.TemporaryDirectory(prefix="overlapcheck-")
    with folder as name:
        yield Path(name)


def copy_within(content: IO[bytes] | None, copy: Path, path: Path) -> None:
    """Writes a part of the input `path` into a scratch folder. With no content, the copy is empty."""
    with _unpacking(path):
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("wb") as file:
            while content and (block := content.read(_BLOCK_BYTES)):
                file.write(block)
                if file.tell() > MAX_DECOMPRESSED_BYTES:
                    raise BadTraceError(
                        f"{path} is over the limit of {MAX_DECOMPRESSED_BYTES >> 30} GiB for a temporary copy. "
                        "Pass a plain file."
                    )


def no_room(path: Path) -> BadTraceError:
    return BadTraceError(
        f"Cannot unpack {path}: the disk that holds the temporary folder is full. "
        "Set TMPDIR to a folder with free space."
    )


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        if lacks_disk(problem):
            raise no_room(path) from problem
        raise BadTraceError(
            f"Cannot unpack {path}: {problem.strerror or problem}. Set TMPDIR to a writable folder with free space."
        ) from problem


@contextmanager
def _spooled(content: IO[bytes], path: Path) -> Iterator[Path]:
    with scratch_folder(path) as folder:
        copy_within(content, folder / "trace", path)
        yield folder / "trace"


class _Limited(io.RawIOBase):
    """A decompressor's output, cut off at a limit, with its faults in the user's terms."""

    def __init__(self, inner: IO[bytes], fault: type[Exception], limit: int, source: Source, allow_cut: bool) -> None:
        self._inner, self._fault, self._limit = cast(io.BufferedIOBase, inner), fault, limit
        self._source, self._allow_cut, self._count = source, allow_cut, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._inner.readinto1(buffer)  # `readinto` would lose what it had read before a cut
        except EOFError as problem:
            if not self._allow_cut:
                raise _damaged(self._source.path) from problem
            self._source.cut_short = True
            return 0
        except (OSError, self._fault) as problem:
            raise _damaged(self._source.path) from problem
        self._count += count
        if self._count > self._limit:
            raise too_large(self._source.path, self._limit)
        return count
