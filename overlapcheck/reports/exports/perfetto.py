"""Writes a trace in Perfetto's own format: a stream of TracePacket messages that hold track events.

The few messages are encoded here, because a protobuf runtime would have to agree with the one that the user's
frameworks pin. The field numbers are those of perfetto_trace.proto.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.atomic import atomic_write
from overlapcheck.reports import wording
from overlapcheck.reports.tables import ops_table
from overlapcheck.reports.text import printable
from overlapcheck.reports.timeline import in_timeline
from overlapcheck.trace.model import Trace

_PACKET = 1
_TIMESTAMP, _SEQUENCE, _TRACK_EVENT, _INTERNED, _SEQUENCE_FLAGS, _TRACK_DESCRIPTOR = 8, 10, 11, 12, 13, 60
_UUID, _TRACK_NAME, _PARENT = 1, 2, 5
_ANNOTATION, _TYPE, _NAME_ID, _TRACK, _FLOW, _FLOW_END = 4, 9, 10, 11, 47, 48
_INT_VALUE, _STRING_VALUE, _ANNOTATION_NAME = 4, 6, 10
_EVENT_NAMES, _ID, _TEXT = 2, 1, 2
_BEGIN, _END = 1, 2
_STATE_CLEARED, _NEEDS_STATE = 1, 2

Track = tuple[str, ...]
"""The names from the outermost group down to a track."""
Slice = tuple[int, int, str, bytes]
"""Start, end, name, and further encoded fields of the begin event."""


def write_perfetto(diagnosis: Diagnosis, path: Path) -> None:
    """Every row of the trace, on the trace's clock, with the findings and the reasons for waits in the window."""
    trace = diagnosis.trace
    earliest_ns = min(
        (table["start_ns"][0] for table in (trace.calls, trace.ops, trace.ranges) if len(table)), default=0
    )
    with atomic_write(path) as file:
        writer = _Writer(file, shift_ns=max(0, -earliest_ns))
        for track, slices in (*_explanations(diagnosis), *_host(trace), *_devices(diagnosis)):
            label = " (race pass: not the program's timing)" if trace.info.race_pass else ""
            writer.track((track[0] + label, *track[1:]), slices)


class _Writer:
    def __init__(self, file: BinaryIO, shift_ns: int) -> None:
        self._file, self._shift_ns = file, shift_ns
        self._tracks: dict[tuple[Track, int], int] = {}
        self._names: dict[str, bytes] = {}
        file.write(_message(_PACKET, _number(_SEQUENCE, 1) + _number(_SEQUENCE_FLAGS, _STATE_CLEARED)))
        self._sequence = _number(_SEQUENCE, 1) + _number(_SEQUENCE_FLAGS, _NEEDS_STATE)

    def track(self, path: Track, slices: Iterable[Slice]) -> None:
        """Slices on a track must nest. One that crosses another goes on a sibling, which Perfetto shows merged."""
        open_ends: list[list[int]] = []
        marks: list[tuple[bytes, bytes]] = []
        for start_ns, end_ns, name, extra in slices:
            for ends, (_, end_mark) in zip(open_ends, marks, strict=True):
                while ends and ends[-1] <= start_ns:
                    self._event(ends.pop(), end_mark)
            sibling = next((at for at, ends in enumerate(open_ends) if not ends or end_ns <= ends[-1]), len(open_ends))
            if sibling == len(open_ends):
                track = _number(_TRACK, self._uuid(path, sibling))
                open_ends.append([])
                marks.append((track + _number(_TYPE, _BEGIN), track + _number(_TYPE, _END)))
            open_ends[sibling].append(max(end_ns, start_ns))
            self._event(start_ns, marks[sibling][0] + self._name(name) + extra)
        for ends, (_, end_mark) in zip(open_ends, marks, strict=True):
            for end_ns in reversed(ends):
                self._event(end_ns, end_mark)

    def _event(self, time_ns: int, fields: bytes) -> None:
        self._packet(_number(_TIMESTAMP, time_ns + self._shift_ns) + _message(_TRACK_EVENT, fields))

    def _packet(self, fields: bytes) -> None:
        self._file.write(_message(_PACKET, self._sequence + fields))

    def _name(self, name: str) -> bytes:
        if name not in self._names:
            number = len(self._names) + 1
            self._packet(_message(_INTERNED, _message(_EVENT_NAMES, _number(_ID, number) + _text(_TEXT, name))))
            self._names[name] = _number(_NAME_ID, number)
        return self._names[name]

    def _uuid(self, path: Track, sibling: int = 0) -> int:
        if (path, sibling) not in self._tracks:
            parent = _number(_PARENT, self._uuid(path[:-1])) if len(path) > 1 else b""
            uuid = self._tracks[path, sibling] = len(self._tracks) + 1
            self._packet(_message(_TRACK_DESCRIPTOR, _number(_UUID, uuid) + _text(_TRACK_NAME, path[-1]) + parent))
        return self._tracks[path, sibling]


def _explanations(diagnosis: Diagnosis) -> Iterator[tuple[Track, Iterable[Slice]]]:
    if diagnosis.timeline is None or not wording.timed(diagnosis):
        return
    for found in filter(in_timeline, diagnosis.findings):
        notes = _annotations(message=found.message, fix=found.fix, saving=wording.saving(found, diagnosis) or None)
        yield ("Findings", wording.titled(found)), [(found.evidence.start_ns, found.evidence.end_ns, found.rule, notes)]
    yield ("Critical path",), _plain(diagnosis.timeline.critical_path, "resource")
    for (device, lane), idle in diagnosis.timeline.idle.partition_by("device", "lane", as_dict=True).items():
        yield (f"GPU {device} idle causes", str(lane)), _plain(idle, "cause")


def _host(trace: Trace) -> Iterator[tuple[Track, Iterable[Slice]]]:
    names = {(pid, tid): name for pid, tid, name in trace.threads.rows()}
    places = {
        index: _annotations(source=site["file"] and f"{site['file']}:{site['line']}", code=site["code"])
        + _annotations(operator=site["operator"])
        for index, site in enumerate(trace.sites.to_dicts())
    }

    def thread(pid: Any, tid: Any) -> Track:
        return f"Process {pid}", f"Thread {tid} {names.get((pid, tid)) or ''}".strip()

    for key, ranges in trace.ranges.partition_by("pid", "tid", as_dict=True).items():
        yield (*thread(*key), "ranges"), _plain(ranges, "name")
    launching = pl.col("call").is_in(trace.ops["call"].drop_nulls().cast(pl.UInt32).implode())
    calls = trace.calls.with_row_index("call").with_columns(flow=pl.when(launching).then("call"))
    for key, rows in calls.partition_by("pid", "tid", as_dict=True).items():
        yield (
            (*thread(*key), "CUDA calls"),
            (
                (start, end, name or "call", places.get(site, b"") + _flow(_FLOW, flow))
                for start, end, name, site, flow in rows["start_ns", "end_ns", "name", "site", "flow"].iter_rows()
            ),
        )


def _devices(diagnosis: Diagnosis) -> Iterator[tuple[Track, Iterable[Slice]]]:
    trace = diagnosis.trace
    names = dict(trace.devices["device", "name"].rows())
    reasons = ops_table(diagnosis).select(pl.col("op").cast(pl.UInt32), "cause", "waited_ns")
    ops = trace.ops.with_row_index("op").join(reasons, "op", "left", maintain_order="left")
    ops = ops.with_columns(
        name=pl.coalesce(pl.col("name").cast(pl.String), pl.col("kind").cast(pl.String)),
        flow=pl.when(pl.col("call").is_first_distinct()).then("call"),  # a graph's arrow ends at its first node
    )
    several_processes = ops["pid"].n_unique() > 1
    columns = ["start_ns", "end_ns", "name", "flow", "bytes", "host_memory", "cause", "waited_ns"]
    for (device, pid, stream), rows in ops.partition_by("device", "pid", "stream", as_dict=True).items():
        title = f"Stream {stream}" + (f" of process {pid}" if several_processes else "")
        yield (
            (f"GPU {device} {names.get(device) or ''}".strip(), title),
            (
                (
                    start,
                    end,
                    name,
                    _flow(_FLOW_END, flow)
                    + _annotations(bytes=size, host_memory=memory, waited_for=cause, waited_ns=waited_ns),
                )
                for start, end, name, flow, size, memory, cause, waited_ns in rows[columns].iter_rows()
            ),
        )


def _plain(rows: pl.DataFrame, name: str) -> Iterator[Slice]:
    ordered = rows.sort("start_ns", "end_ns", descending=[False, True])["start_ns", "end_ns", name]
    return ((start, end, str(label or ""), b"") for start, end, label in ordered.iter_rows())


def _flow(field: int, call: int | None) -> bytes:
    return b"" if call is None else _varint(field << 3 | 1) + (call + 1).to_bytes(8, "little")


def _annotations(**values: int | str | None) -> bytes:
    return b"".join(_annotation(name, value) for name, value in values.items() if value is not None)


@lru_cache(maxsize=4096)
def _annotation(name: str, value: int | str) -> bytes:
    encoded = _number(_INT_VALUE, value) if isinstance(value, int) else _text(_STRING_VALUE, value)
    return _message(_ANNOTATION, _text(_ANNOTATION_NAME, name) + encoded)


def _text(field: int, text: str) -> bytes:
    return _message(field, printable(text).encode())


def _message(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value % 2**64)


@lru_cache(maxsize=1024)
def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
