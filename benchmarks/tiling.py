"""Makes long traces, mostly by repeating real ones. They serve for timing only: they are no recordings."""

import gzip
import json
import lzma
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

_NONE = 0xFFFFFFFF
_PAUSE_NS = 1_000_000
_SHIFTED = re.compile(r'("(?:ts|correlation|wait_on_cuda_event_record_corr_id)": ?)(\d+)')


def unpack(source: Path, target: Path) -> Path:
    opener = {".xz": lzma.open, ".gz": gzip.open}.get(source.suffix, open)
    with opener(source, "rb") as packed, target.open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    return target


def tile_export(source: Path, times: int, target: Path) -> int:
    """Repeats the activity of an nsys SQLite export, each copy later than the last. Returns the number of rows."""
    with closing(sqlite3.connect(unpack(source, target))) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        last_ns, last_id = database.execute(
            "SELECT max(end), max(correlationId) FROM CUPTI_ACTIVITY_KIND_RUNTIME"
        ).fetchone()
        steps = dict.fromkeys(["start", "end"], last_ns + _PAUSE_NS)
        steps |= dict.fromkeys(["correlationId", "eventSyncId"], last_id + 1)
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        total = 0
        for table in (name for name in names if name.startswith(("CUPTI_", "NVTX_EVENTS"))):
            (last_row, rows) = database.execute(f"SELECT max(rowid), count(*) FROM {table}").fetchone()
            values = []
            for (column,) in database.execute("SELECT name FROM pragma_table_info(?)", [table]).fetchall():
                keeps_none = f' * ("{column}" <> {_NONE})' if column == "eventSyncId" else ""
                values.append(f'"{column}" + :copy * {steps[column]}{keeps_none}' if column in steps else f'"{column}"')
            insert = f"INSERT INTO {table} SELECT {', '.join(values)} FROM {table} WHERE rowid <= :last"
            database.executemany(insert, [{"copy": copy, "last": last_row} for copy in range(1, times)])
            total += rows * times
    return total


def tile_profile(source: Path, least_bytes: int, target: Path) -> None:
    """Repeats the events of a PyTorch profiler trace until the file has this size."""
    text = unpack(source, target).read_text()
    start = text.index("[", text.index('"traceEvents"'))
    events, end = json.JSONDecoder().raw_decode(text, start)
    timed = [event for event in events if event.get("ph") == "X"]
    span_us = int(max(event["ts"] + event["dur"] for event in timed) - min(event["ts"] for event in timed)) + 1000
    ids = max(event.get("args", {}).get("correlation", 0) for event in timed) + 1
    parts = _SHIFTED.split(text[start + 1 : end - 1].rstrip())
    numbers = [
        (int(number), span_us if "ts" in key else ids) for key, number in zip(parts[1::3], parts[2::3], strict=True)
    ]
    with target.open("w") as file:
        file.write(text[: start + 1])
        copy = 0
        while copy == 0 or file.tell() < least_bytes:
            parts[2::3] = [str(number + copy * step) for number, step in numbers]
            file.write(("," if copy else "") + "".join(parts))
            copy += 1
        file.write(text[end - 1 :])


def write_stream_per_chunk(chunks: int, target: Path) -> None:
    """A built pipeline that puts each chunk on a new stream, and waits only at its end."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from tracebuilder import Program

    from overlapcheck.trace.octrace import write_octrace

    program = Program()
    for stream in range(1, chunks + 1):
        program.chunk(stream, upload=0.2, kernel=0.5, download=0.2)
    program.sync()
    write_octrace(program.trace(), target)
