"""Reads an `.octrace` file, and checks that it keeps the promises that the analysis relies on."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import polars as pl
from polars.exceptions import PolarsError

from overlapcheck.errors import BadTraceError
from overlapcheck.trace.model import Trace, TraceInfo
from overlapcheck.trace.octrace import read_octrace
from overlapcheck.trace.schema import TABLES
from overlapcheck.tracer.importers.assemble import LATEST_NS
from overlapcheck.tracer.importers.source import Source, expansion_limit, too_large, too_many_rows

_BYTES_PER_VALUE = 8


def read_recording(source: Source) -> Trace:
    with source.plain_file() as file:
        try:
            _check_size(file, source)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError, PolarsError) as problem:
            raise _damaged(source) from problem
        trace = read_octrace(file, shown_as=source.path)
    if not all(_is_sound(each) for each in (trace, trace.race_trace) if each is not None):
        raise _damaged(source)
    return trace


def _check_size(file: Path, source: Source) -> None:
    """Parquet packs a million equal rows into a few bytes. Its footer counts them, so nothing is decoded here."""
    limit = expansion_limit(source.stored)
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > limit:
            raise too_large(source.path, limit)
        rows = values = 0
        for member in archive.namelist():
            if member.endswith(".parquet") and (columns := TABLES.get(Path(member).stem)):
                table = pl.scan_parquet(archive.read(member))
                height = table.select(pl.len()).collect().item()
                rows += height
                values += height * max(len(columns), len(table.collect_schema()))
    if values * _BYTES_PER_VALUE > limit:
        raise too_many_rows(source.path, rows, limit)


def _damaged(source: Source) -> BadTraceError:
    return BadTraceError(f"{source.path} is damaged or cut short. Copy it again, or record again.")


def _has_type(value: Any, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is UnionType:
        return any(_has_type(value, part) for part in parts)
    if origin is Mapping:
        return isinstance(value, dict) and all(all(map(_has_type, item, parts)) for item in value.items())
    if origin is tuple:
        return isinstance(value, tuple) and all(_has_type(item, parts[0]) for item in value)
    return type(value) is hint


def _is_sound(trace: Trace) -> bool:
    if not all(_has_type(getattr(trace.info, name), hint) for name, hint in get_type_hints(TraceInfo).items()):
        return False
    start, end = pl.col("start_ns"), pl.col("end_ns")
    timed = ((start > -LATEST_NS) & (start <= end) & (end < LATEST_NS)).fill_null(False).all()
    rows = {"call": trace.calls.height, **dict.fromkeys(["site", "free_site", "capture_site"], trace.sites.height)}
    rows["frame"] = trace.frames.height
    callers_come_first = pl.col("parent").is_between(0, pl.int_range(pl.len()), closed="left").all()
    return (
        all(
            each.select(timed).item() and each["start_ns"].is_sorted()
            for each in (trace.calls, trace.ops, trace.ranges, trace.samples, trace.collections)
        )
        and trace.frames.select(callers_come_first).item()
        and not any(table[name].has_nulls() for table in (trace.calls, trace.ops) for name in ("pid", "kind"))
        and all(
            table[name].is_between(0, count, closed="left").all()
            for table in trace.tables().values()
            for name, count in rows.items()
            if name in table.columns
        )
    )
