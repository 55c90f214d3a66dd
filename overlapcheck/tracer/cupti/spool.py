"""Reads the collector's files. The layouts are those of `collector/base/records.h`."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
import polars as pl

from overlapcheck.errors import RecordingError

NO_STREAM = 0xFFFFFFFF

_MAGIC = b"OCSPOOL1"
_HEADER, _BLOCK, _TEXT = struct.Struct("<8sII"), struct.Struct("<IIQ"), struct.Struct("<QQ")


class Status(IntEnum):
    OPEN = 0  # the process ended without a last flush, or is still running
    COMPLETE = 1
    NO_SPACE = 2


class Record(IntEnum):
    TEXT = 0
    NOTE = 1
    FRAME = 2
    THREAD = 3
    DEVICE = 4
    STREAM = 5
    RANGE = 6
    CALL = 7
    POLICY = 8
    OP = 9
    OVERHEAD = 10
    BLOCK = 11
    ACCESS = 12
    ARGUMENT = 13
    NODE = 14
    SAMPLE = 15
    COLLECTION = 16
    BOUNDARY = 17
    LAP = 18
    NCCL = 19
    GRAPH_NODE = 20
    GRAPH_EDGE = 21
    GRAPH_LAUNCH = 22


def _layout(*groups: str) -> np.dtype[np.void]:
    """Each group is a NumPy type followed by the fields that have it."""
    return np.dtype([(name, "<" + kind) for kind, *names in map(str.split, groups) for name in names])


LAYOUTS = {
    Record.NOTE: _layout("u8 key text", "i8 number"),
    Record.FRAME: _layout("u8 stack file function", "i8 position", "u4 depth native"),
    Record.THREAD: _layout("u8 name", "u4 tid pthread"),
    Record.DEVICE: _layout(
        "u8 name uuid",
        "i4 ordinal sm_count copy_engines compute_major compute_minor threads_per_sm blocks_per_sm",
        "i4 registers_per_sm shared_bytes_per_sm l2_bytes max_set_aside_bytes max_window_bytes mps",
    ),
    Record.STREAM: _layout("u4 context stream kind", "i4 priority"),
    Record.RANGE: _layout("u8 id", "i8 time_ns", "u8 name domain", "u4 tid closes"),
    Record.BOUNDARY: _layout("i8 time_ns", "u4 marker tid stretch ends_capture"),
    Record.NCCL: _layout("i8 time_ns", "u8 name first second third", "i8 sequence", "u4 tid payload_bytes"),
    Record.CALL: _layout(
        "i8 start_ns end_ns",
        "u8 name stack event source destination",
        "u4 tid correlation context stream",
        "i4 result",
        "u4 captured",
    ),
    Record.POLICY: _layout(
        "u8 address bytes",
        "f4 hit_ratio",
        "u4 correlation setting scope ordinal stream persisting domain default_domain remote_domain",
    ),
    Record.OP: _layout(
        "i8 start_ns end_ns",
        "u8 name size",
        "u4 ordinal context stream correlation channel shared_bytes",
        "u2 block_threads registers",
        "u1 kind host_memory channel_type unused",
        "u8 graph_node",
    ),
    Record.GRAPH_NODE: _layout("u8 id original", "i8 time_ns", "u8 stack", "u4 tid"),
    Record.GRAPH_LAUNCH: _layout("u4 correlation graph"),
    Record.OVERHEAD: _layout("i8 start_ns end_ns", "u8 name", "u4 pthread"),
    Record.NODE: _layout("u8 id parent file function", "i8 position", "u4 native"),
    Record.SAMPLE: _layout("i8 start_ns end_ns", "u8 node", "u4 child tid", "u1 state", "b1 holds_gil"),
    Record.COLLECTION: _layout("i8 start_ns end_ns", "u8 stack", "u4 tid generation"),
    Record.LAP: _layout("i8 time_ns", "u4 marker traced"),
    Record.BLOCK: _layout("u8 id address", "i8 bytes time_ns", "u8 stack", "u4 tid stream", "u1 kind pool ends"),
    Record.ACCESS: _layout(
        "i8 time_ns",
        "u8 address",
        "i8 bytes rows pitch",
        "u8 stack",
        "u4 tid correlation written watched graph_node",
        "b1 observed atomic bound",
        "u1 unseen",
    ),
    Record.GRAPH_EDGE: _layout("u4 correlation source target"),
    Record.ARGUMENT: _layout(
        "u8 pointer",
        "i8 offset extent",
        "u4 kernel correlation sure_from sure_to hull_from hull_to",
        "u2 scattered partial position parameter run parameter_bytes",
        "b1 compared fresh alone freed held_other",
    ),
}


@dataclass(frozen=True)
class Note:
    key: str
    text: str
    number: int


@dataclass(frozen=True)
class Spool:
    """What one process wrote. Names and stacks in the tables are still hashes."""

    pid: int
    status: Status
    texts: dict[int, str]
    notes: list[Note]
    tables: dict[Record, pl.DataFrame]

    def noted(self, key: str) -> list[Note]:
        return [note for note in self.notes if note.key == key]


def read_spools(folder: Path) -> list[Spool]:
    """Every process's file, in the order the processes began."""
    return [read_spool(path.read_bytes()) for path in sorted(folder.glob("*.spool"))]


def read_spool(content: bytes) -> Spool:
    """Keeps every whole record of a file that was cut short."""
    if len(content) < _HEADER.size:
        content = _HEADER.pack(_MAGIC, 0, Status.NO_SPACE)
    magic, pid, status = _HEADER.unpack_from(content)
    if magic != _MAGIC:
        raise RecordingError("The collector was built from another version of overlapcheck. Reinstall overlapcheck.")
    texts: dict[int, str] = {}
    blocks: dict[int, list[np.ndarray]] = {record: [np.empty(0, layout)] for record, layout in LAYOUTS.items()}
    at, view = _HEADER.size, memoryview(content)
    while at + _BLOCK.size <= len(content):
        record, record_bytes, size = _BLOCK.unpack_from(content, at)
        payload = view[at + _BLOCK.size : at + _BLOCK.size + size]
        at += _BLOCK.size + size
        if record == Record.TEXT:
            _read_texts(payload, texts)
        elif record in LAYOUTS and record_bytes:
            blocks[record].append(_read_records(payload, record_bytes, LAYOUTS[record]))
    tables = {
        record: pl.DataFrame({name: np.concatenate([b[name] for b in blocks[record]]) for name in layout.names or ()})
        for record, layout in LAYOUTS.items()
    }
    notes = [Note(texts.get(key, ""), texts.get(text, ""), number) for key, text, number in tables[Record.NOTE].rows()]
    return Spool(pid, Status(status), texts, notes, tables)


def _read_records(payload: memoryview, record_bytes: int, layout: np.dtype[np.void]) -> np.ndarray:
    """A record only grows at its end, so the fields that a shorter one lacks read as zero."""
    count = len(payload) // record_bytes
    if record_bytes >= layout.itemsize:
        return np.ndarray(count, layout, payload, strides=record_bytes)
    padded = np.zeros((count, layout.itemsize), np.uint8)
    padded[:, :record_bytes] = np.ndarray((count, record_bytes), np.uint8, payload)
    return padded.view(layout).ravel()


def _read_texts(payload: memoryview, texts: dict[int, str]) -> None:
    at = 0
    while at + _TEXT.size <= len(payload):
        key, size = _TEXT.unpack_from(payload, at)
        at += _TEXT.size + size
        if at <= len(payload):
            texts[key] = str(payload[at - size : at], "utf-8", "replace")
