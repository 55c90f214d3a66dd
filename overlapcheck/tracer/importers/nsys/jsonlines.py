"""Reads nsys's exports of one JSON object a line into the tables of the SQLite form.

`--type jsonlines` writes the rows of those tables. The older `--type json` writes nested events.
"""

import base64
import codecs
import itertools
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

import msgspec
import polars as pl

from overlapcheck.errors import BadTraceError
from overlapcheck.trace.model import Trace
from overlapcheck.tracer.importers.nsys.backtraces import PYTHON_DOMAIN
from overlapcheck.tracer.importers.nsys.export import FrameExport
from overlapcheck.tracer.importers.nsys.tables import read_export
from overlapcheck.tracer.importers.source import Source

MAX_LINE_BYTES = 512 << 20
"""One line holds every string of the report."""

_WHOLE = re.compile(r"(-?[0-9]{1,20})\.0+")
_BATCH_ROWS = 1 << 15
_API_CLASSES, _OVERHEAD_CLASS = ("0", "1", "67"), "3"  # runtime, driver, and a call with a backtrace
_PAYLOAD_HEAD, _PYTHON_FRAME = struct.Struct("<12xI"), struct.Struct("<QQi4x")
_TEXT_COLUMNS = {"value", "name", "text", "jsonText"}
_TABLES_READ = (
    "CUDA_CALLCHAINS",
    "CUPTI_",
    "DIAGNOSTIC_EVENT",
    "META_DATA_",
    "NVTX_EVENTS",
    "PROFILER_OVERHEAD",
    "StringIds",
    "TARGET_INFO_",
    "ThreadNames",
)
_GPU_TABLES = {
    "kernel": "CUPTI_ACTIVITY_KIND_KERNEL",
    "memcpy": "CUPTI_ACTIVITY_KIND_MEMCPY",
    "memset": "CUPTI_ACTIVITY_KIND_MEMSET",
    "sync": "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION",
    "cudaEventRecord": "CUPTI_ACTIVITY_KIND_CUDA_EVENT",
    "graph": "CUPTI_ACTIVITY_KIND_GRAPH_TRACE",
}
_COLUMNS = {  # a field's name, where the SQLite form has another
    "startNs": "start",
    "endNs": "end",
    "sizebytes": "bytes",
    "returnValue32": "returnValue",
    "Type": "eventType",
    "Timestamp": "start",
    "EndTimestamp": "end",
    "GlobalTid": "globalTid",
    "Text": "text",
    "nameIdx": "nameId",
    "Symbol": "symbol",
    "Module": "module",
    "TextId": "textId",
    "DomainId": "domainId",
}

_Row = dict[str, Any]


def read_json_lines(source: Source) -> Trace:
    waiting: dict[str, list[_Row]] = defaultdict(list)
    pieces: dict[str, list[pl.DataFrame]] = defaultdict(list)
    with source.open() as file:
        for number, record in enumerate(_records(file, source)):
            for table, row in _rows(record, number):
                waiting[table].append(row)
                if len(waiting[table]) >= _BATCH_ROWS:
                    pieces[table].append(_frame(waiting.pop(table)))
    for table, rows in waiting.items():
        pieces[table].append(_frame(rows))
    if "StringIds" not in pieces:
        raise BadTraceError(
            f"{source.path} is an nsys JSON export without its strings, so it is probably cut short. "
            "Copy it again, or export it again."
        )
    tables = {table: pl.concat(frames, how="diagonal").lazy() for table, frames in pieces.items()}
    return read_export(FrameExport(tables), "JSON export")


def _records(file: IO[bytes], source: Source) -> Iterator[_Row]:
    decoder = msgspec.json.Decoder(_Row, float_hook=_number)
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
        if line.isspace():
            continue
        try:
            try:
                yield decoder.decode(line.removeprefix(codecs.BOM_UTF8))
            except UnicodeDecodeError:
                yield decoder.decode(line.decode(errors="replace"))
        except (msgspec.MsgspecError, RecursionError) as problem:
            raise BadTraceError(
                f"{source.path} is an nsys JSON export that is damaged or cut short at line {number:,}. "
                "Copy it again, or export it again."
            ) from problem


def _number(text: str) -> int | float:
    """nsys writes integers only, but a tool that filters the export may write 12 back as 12.0."""
    whole = _WHOLE.fullmatch(text)
    return int(whole[1]) if whole else float(text)


def _rows(record: _Row, number: int) -> Iterator[tuple[str, _Row]]:
    match record:
        case {"table": str(table)}:
            if table.startswith(_TABLES_READ):
                yield table, record
        case {"TraceProcessEvent": dict(event)}:
            group = str(event.get("eventClass"))
            if group in _API_CLASSES or group == _OVERHEAD_CLASS:
                event["nameId"] = event.pop("name", None)
                if isinstance(chain := event.pop("callchain", None), list):
                    event["callchainId"] = number
                    for depth, frame in enumerate(each for each in chain if isinstance(each, dict)):
                        yield "CUDA_CALLCHAINS", {**frame, "id": number, "stackDepth": depth}
                yield "PROFILER_OVERHEAD" if group == _OVERHEAD_CLASS else "CUPTI_ACTIVITY_KIND_RUNTIME", event
        case {"CudaEvent": dict(event)}:
            for field, table in _GPU_TABLES.items():
                if isinstance(details := event.pop(field, None), dict):
                    yield table, {**event, **details}
        case {"NvtxEvent": dict(event)}:
            yield "NVTX_EVENTS", {**event, "jsonText": _python_backtrace(event.pop("Payload", None))}
        case {"DiagnosticEvent": {"Text": str(text)}}:
            yield "DIAGNOSTIC_EVENT", {"text": text}
        case {"type": "String"}:
            yield "StringIds", record
        case {"type": "ThreadName"}:
            yield "ThreadNames", record
        case {"data": [str(), *_] as strings}:
            yield from (("StringIds", {"id": key, "value": value}) for key, value in enumerate(strings))
        case {"data": list(entries)}:
            yield from (("ThreadNames", each) for each in entries if isinstance(each, dict) and "priority" in each)


def _python_backtrace(payload: Any) -> str | None:
    """Gives a payload that is laid out as a Python backtrace the text that it has in the SQLite form."""
    try:
        content = base64.b64decode(payload["BinaryData"][0]["Data"])
        (count,) = _PAYLOAD_HEAD.unpack_from(content)
        frames = itertools.islice(_PYTHON_FRAME.iter_unpack(content[_PAYLOAD_HEAD.size :]), count)
    except (LookupError, TypeError, ValueError, struct.error):
        return None
    named = [{"Function": function, "File": file, "Line": line} for function, file, line in frames]
    return msgspec.json.encode({PYTHON_DOMAIN: {"Frames": named}}).decode()


def _frame(rows: list[_Row]) -> pl.DataFrame:
    """64-bit numbers are written as text, and the rest as numbers."""
    columns = {}
    for field in set().union(*rows) - {"table"}:
        name = _COLUMNS.get(field, field)
        values = [str(value) if type(value := row.get(field)) in (int, str) else None for row in rows]
        column = pl.Series(values, dtype=pl.String)
        columns[name] = column if name in _TEXT_COLUMNS else column.cast(pl.Int64, strict=False)
    return pl.DataFrame(columns)
