"""The `.octrace` file: a zip archive of `manifest.json` and one Parquet file for each table.

A race pass recorded with the trace has the same layout under `races/`.
"""

import dataclasses
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import polars as pl

from overlapcheck import __version__
from overlapcheck.atomic import atomic_write
from overlapcheck.errors import BadTraceError, NewerFormatError
from overlapcheck.trace.kinds import Lack, Library
from overlapcheck.trace.model import Trace, TraceInfo, conform
from overlapcheck.trace.schema import TABLES

FORMAT_VERSION = 2
"""Version 2 only adds to version 1, which therefore needs no migration."""
_MANIFEST, _RACES = "manifest.json", "races/"


def write_octrace(trace: Trace, path: Path) -> None:
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        _write_pass(archive, "", trace)
        if trace.race_trace is not None:
            _write_pass(archive, _RACES, trace.race_trace)


def read_octrace(path: Path, *, shown_as: Path | None = None) -> Trace:
    """Errors name the file `shown_as`, for a caller that has unpacked the user's file to `path`."""
    file, path = path, shown_as or path
    try:
        with zipfile.ZipFile(file) as archive:
            if _MANIFEST not in archive.namelist():
                raise _foreign(path)
            trace = _read_pass(archive, "", path)
            if _RACES + _MANIFEST in archive.namelist():
                trace = dataclasses.replace(trace, race_trace=_read_pass(archive, _RACES, path))
            return trace
    except (
        zipfile.BadZipFile,
        zlib.error,
        pl.exceptions.PolarsError,
        OSError,
        EOFError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as problem:
        raise BadTraceError(f"{path} is damaged or cut short. Copy it again, or record again.") from problem


def _write_pass(archive: zipfile.ZipFile, folder: str, trace: Trace) -> None:
    manifest = {
        "format": "octrace",
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "info": dataclasses.asdict(trace.info),
    }
    archive.writestr(zipfile.ZipInfo(folder + _MANIFEST), json.dumps(manifest, indent=1))
    for name, table in trace.tables().items():
        if table.is_empty():
            continue
        # Plain strings keep the file free of Polars' own encodings, so any Parquet reader can open it.
        plain = table.with_columns(pl.selectors.enum().cast(pl.String), pl.selectors.categorical().cast(pl.String))
        content = io.BytesIO()
        plain.write_parquet(content, statistics=False)
        archive.writestr(zipfile.ZipInfo(f"{folder}{name}.parquet"), content.getbuffer())


def _read_pass(archive: zipfile.ZipFile, folder: str, path: Path) -> Trace:
    manifest = json.loads(archive.read(folder + _MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != "octrace":
        raise _foreign(path)
    if manifest["version"] > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {manifest['version']}, and this overlapcheck reads up to {FORMAT_VERSION}. "
            "Upgrade overlapcheck."
        )
    present = set(archive.namelist())
    tables = {}
    for name, columns in TABLES.items():
        member = f"{folder}{name}.parquet"
        tables[name] = conform(pl.read_parquet(archive.read(member)) if member in present else None, columns)
    return Trace(_info(manifest["info"]), race_trace=None, **tables)


def _info(fields: dict[str, Any]) -> TraceInfo:
    known = {field.name for field in dataclasses.fields(TraceInfo)}
    info = TraceInfo(**{name: value for name, value in dict(fields).items() if name in known})
    return dataclasses.replace(
        info,
        library=Library(info.library),
        lacks={Lack(part): remedy for part, remedy in dict(info.lacks).items()},
        notices=tuple(info.notices),
    )


def _foreign(path: Path) -> BadTraceError:
    return BadTraceError(f"{path} is a zip archive but not an .octrace file. Unpack it and pass the trace inside.")
