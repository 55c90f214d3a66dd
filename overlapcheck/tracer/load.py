"""Loads a trace of any supported format, told apart by content."""

import dataclasses
import os
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from overlapcheck.errors import BadTraceError
from overlapcheck.exhaustion import lacks_memory
from overlapcheck.trace.model import Trace
from overlapcheck.trace.skipped import Skipped, skipped_caveats
from overlapcheck.tracer.importers.formats import Format, identify
from overlapcheck.tracer.importers.ncu_csv import ProfiledLaunch, read_launches
from overlapcheck.tracer.importers.nsys.sheets import MAX_TEXT_BYTES, Sheet, decode_text, find_sheets
from overlapcheck.tracer.importers.progress import progress
from overlapcheck.tracer.importers.source import Source, cannot_read, does_not_fit, open_source
from overlapcheck.tracer.inputs import opened_inputs

_READERS = {  # imported on use, since each brings libraries of its own
    Format.OCTRACE: "recording:read_recording",
    Format.NSYS_SQLITE: "nsys.sqlite:read_sqlite",
    Format.NSYS_JSON: "nsys.jsonlines:read_json_lines",
    Format.PYTORCH: "pytorch.profile:read_pytorch",
}


def load_trace(path: Path | str | Sequence[Path | str], nsys: Path | str | None = None) -> Trace:
    """Reads one trace: a file, a folder or archive that holds one, or several `nsys stats` reports of one capture.

    `nsys` is the program that converts an `.nsys-rep` or `.qdrep` report.
    """
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    if len(paths) > 1:
        return _load(paths, nsys)
    with opened_inputs(paths) as inputs:
        if len(inputs.traces) > 1:
            raise BadTraceError(
                f"{next(iter(inputs.copies), paths[0])} holds {len(inputs.traces)} traces, and one "
                "is needed here. Pass one of them, or give a folder of them to `overlapcheck analyze` as one job."
            )
        return noting_skipped(_load(inputs.traces[0], nsys), inputs.skipped)


def noting_skipped(trace: Trace, skipped: Sequence[Skipped]) -> Trace:
    notices = (*skipped_caveats(skipped), *trace.info.notices)
    return dataclasses.replace(trace, info=dataclasses.replace(trace.info, notices=notices))


def _load(paths: Sequence[Path], nsys: Path | str | None) -> Trace:
    first, *others = paths
    with _explained(first):
        if first.is_dir() and not others:
            return _read_folder(first)
        with open_source(first) as source, progress(f"Reading {first.name}", source.fraction_read):
            form = identify(source)
            if form is Format.NSYS_STATS or others:
                return _read_stats(source, others)
            if form is Format.ARCHIVE:
                raise BadTraceError(f"{first} is an archive inside a folder or another archive. Pass it by itself.")
            if form is Format.NSYS_REPORT:
                from overlapcheck.tracer.importers.nsys.report import read_report

                return read_report(source, nsys)
            trace: Trace = pkgutil.resolve_name(f"overlapcheck.tracer.importers.{_READERS[form]}")(source)
            return trace


def load_ncu(path: Path) -> list[ProfiledLaunch]:
    """Reads Nsight Compute's CSV. `importers.ncu.with_counters` adds the result to a trace."""
    remedy = "Pass the output of `ncu --import REPORT --csv --page raw`."
    if path.is_dir():
        raise BadTraceError(f"{path} is a folder. {remedy}")
    with _explained(path), open_source(path) as source:
        if source.head.startswith(b"NVR\x00"):
            raise BadTraceError(f"{path} is an Nsight Compute report, which only ncu can read. {remedy}")
        return read_launches(_text(source, "Profile fewer launches."), path)


def _read_folder(folder: Path) -> Trace:
    from overlapcheck.tracer.importers.nsys.parquet import read_parquet_folder

    with progress(f"Reading {folder.name}"):
        return read_parquet_folder(folder)


def _read_stats(first: Source, others: Sequence[Path]) -> Trace:
    from overlapcheck.tracer.importers.nsys.stats import read_stats

    sheets = _sheets(first)
    for path in others:
        with _explained(path), open_source(path) as source:
            sheets += _sheets(source)
    return read_stats(sheets)


def _sheets(source: Source) -> list[Sheet]:
    if identify(source) is not Format.NSYS_STATS:
        raise BadTraceError(f"{source.path} is a whole trace, not one of a set of `nsys stats` reports. Pass it alone.")
    return find_sheets(_text(source, "Pass the result of `nsys export --type sqlite`."), source.path)


def _text(source: Source, if_too_large: str) -> str:
    content = bytearray()
    with source.open() as file:
        while block := file.read(1 << 20):
            content += block
            if len(content) > MAX_TEXT_BYTES:
                raise BadTraceError(
                    f"{source.path} is over the limit of {MAX_TEXT_BYTES >> 30} GiB for a text report. {if_too_large}"
                )
    return decode_text(bytes(content))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise cannot_read(path, problem) from problem
    except (MemoryError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as problem:
        if lacks_memory(problem):
            raise does_not_fit(path) from problem
        raise BadTraceError(f"{path} is damaged or cut short. Copy it again, or export it again.") from problem
