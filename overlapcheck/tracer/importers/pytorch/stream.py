"""Decodes the events of a Chrome trace file batch by batch, so that the file need not fit in memory."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import msgspec

from overlapcheck.errors import BadTraceError

MAX_DEPTH = 200
MAX_VALUE_BYTES = 32 << 20
"""Of one event, and of what stands before or after the events."""
BLOCK_BYTES = 1 << 20

_T = TypeVar("_T")
_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}])', re.DOTALL)
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[\Z')
SEAM = re.compile(rb'\}\s{0,64},\s{0,64}\{\s{0,64}"')
_FILLING = re.compile(rb"[, \t\r\n]*")
_SEAM_SEARCH_BYTES = 1 << 14
_CONTROLS = bytes.maketrans(bytes(range(32)), b" " * 32)
_STRING_OR_NON_NUMBER = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|-?(?:inf(?:inity)?|nan)', re.IGNORECASE)
_ESCAPE = re.compile(
    rb'(\\(?:["\\/bfnrt]|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}))|\\',
)
_FAULTS = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError)


class EventStream(Generic[_T]):
    """Iterate to get the events; `metadata` then holds the file's other keys.

    A file that was cut short gives the events that it holds whole, and sets `cut_short`, and `lost_events` unless
    the cut comes after the last.
    """

    def __init__(self, file: IO[bytes], path: Path, event: type[_T]) -> None:
        self._file, self._path = file, path
        self._decoder: msgspec.json.Decoder[list[_T]] = msgspec.json.Decoder(list[event])  # type: ignore[valid-type]
        self._pending = b""
        self.metadata: dict[str, Any] = {}
        self.cut_short = self.lost_events = False

    def __iter__(self) -> Iterator[list[_T]]:
        header = self._skip_header()
        finished = False
        while not finished:
            batch = self._guess_batch()
            if batch is None:
                batch, finished = self._scan_batch()
            yield batch
            if not finished and not self._read_more():
                batch, finished = self._scan_batch()
                yield batch
                if not finished:
                    break
        while self._read_more():
            pass
        self.lost_events = not finished
        # What is left of a cut is part of one event. Many events lie behind a stray quote or bracket.
        if self.lost_events and self._pending.count(b'"ph"') > 1:
            raise damaged(self._path)
        self._read_metadata(header)

    def _read_metadata(self, header: bytes) -> None:
        """The profiler writes what matters before the events, so a file that lost its end has still got that."""
        is_bare_list = header.strip() == b"["
        closers = 1 if is_bare_list else 2
        self.cut_short = self.lost_events or all(depth > -closers for _, depth in self._brackets())
        rest = b"]}"[:closers] if self.cut_short else self._pending
        whole = self._decode(msgspec.json.Decoder(), header + rest)
        self.metadata = whole if isinstance(whole, dict) else {}

    def _read_more(self) -> bool:
        if len(self._pending) > MAX_VALUE_BYTES:
            raise BadTraceError(
                f"{self._path} has over {MAX_VALUE_BYTES >> 20} MiB of JSON that is no list of trace events, which "
                "is the limit. Pass a file written by `export_chrome_trace`, or export it again."
            )
        block = self._file.read(max(BLOCK_BYTES, len(self._pending)))
        self._pending += block
        return bool(block)

    def _brackets(self) -> Iterator[tuple[int, int]]:
        """Yields the position after each bracket outside strings, and the depth there."""
        position = depth = 0
        while found := _BRACKET.match(self._pending, position):
            position = found.end()
            depth += 1 if found[1] in b"[{" else -1
            if depth > MAX_DEPTH:
                raise BadTraceError(
                    f"{self._path} nests JSON deeper than the limit of {MAX_DEPTH} levels, which no profiler does. "
                    "Pass a file written by `export_chrome_trace`."
                )
            yield position, depth

    def _skip_header(self) -> bytes:
        while self._read_more():
            for position, depth in self._brackets():
                is_bare_list = depth == 1 and self._pending[:position].strip() == b"["
                if is_bare_list or (depth == 2 and _EVENTS_KEY.search(self._pending, max(position - 99, 0), position)):
                    header, self._pending = self._pending[:position], self._pending[position:]
                    return header
                if depth <= 0:
                    raise not_a_trace(self._path)
        raise damaged(self._path)

    def _guess_batch(self) -> list[_T] | None:
        """Cuts at what looks like a seam between events. A cut anywhere else cannot decode."""
        seam = SEAM.search(self._pending, max(len(self._pending) - _SEAM_SEARCH_BYTES, 0))
        if seam is None:
            return None
        cut = seam.start() + 1
        try:
            batch = self._decoder.decode(self._as_list(cut))
        except _FAULTS:
            return None
        self._pending = self._pending[cut:]
        return batch

    def _scan_batch(self) -> tuple[list[_T], bool]:
        """Cuts after the last whole event, and tells whether the list ends there."""
        cut, finished = 0, False
        for position, depth in self._brackets():
            if depth < 0:
                cut, finished = position - 1, True
                break
            if depth == 0:
                cut = position
        batch = self._decode(self._decoder, self._as_list(cut))
        self._pending = self._pending[cut:]
        return batch, finished

    def _as_list(self, cut: int) -> bytes:
        """One copy of the block, where slicing and stripping would make three."""
        first = _FILLING.match(self._pending, 0, cut).end()  # type: ignore[union-attr]
        while cut > first and self._pending[cut - 1] in b", \t\r\n":
            cut -= 1
        return b"".join([b"[", memoryview(self._pending)[first:cut], b"]"])

    def _decode(self, decoder: "msgspec.json.Decoder[Any]", text: bytes) -> Any:
        try:
            try:
                return decoder.decode(text)
            except _FAULTS:
                return decoder.decode(_repaired(text))
        except msgspec.ValidationError as problem:
            raise not_a_trace(self._path) from problem
        except _FAULTS as problem:
            raise damaged(self._path) from problem


def damaged(path: Path) -> BadTraceError:
    return BadTraceError(f"{path} is JSON that is damaged or cut short. Copy it again, or export it again.")


def not_a_trace(path: Path) -> BadTraceError:
    return BadTraceError(
        f"{path} is JSON but neither a PyTorch profiler trace nor an nsys export. "
        "Pass a file written by `export_chrome_trace` or `nsys export`."
    )


def _repaired(text: bytes) -> bytes:
    """The profiler writes names as raw bytes, Windows paths unescaped, and `inf` for an instant copy's bandwidth."""
    text = text.decode(errors="replace").encode().translate(_CONTROLS)
    text = _ESCAPE.sub(lambda found: found[1] or b"\\\\", text)
    return _STRING_OR_NON_NUMBER.sub(lambda found: found[1] or b"null", text)
