"""Finds where each call was made, from the Python and native backtraces of an nsys export."""

import html
import json
from collections.abc import Callable

import polars as pl

from overlapcheck.trace.schema import CALLS, SITES
from overlapcheck.tracer.importers.nsys.export import Export
from overlapcheck.tracer.importers.nsys.ids import Strings, pid_of, tid_of
from overlapcheck.tracer.source.frames import is_users_file, is_users_function, is_users_module

PYTHON_DOMAIN = "Python Backtrace on CUDA"
"""nsys files a Python backtrace as an NVTX mark of this domain, at the start of its call."""

_SITE = {name: SITES[name] for name in ("file", "line", "function", "library_frame")}
_LAST_LINE = 1 << 31

_Site = tuple[str | None, int | None, str | None, str | None]


def place_calls(
    export: Export, strings: Strings, calls: pl.DataFrame, python_domains: list[int]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Turns the call chain ids in `site` into rows of the returned sites. A Python backtrace wins over a native one."""
    native, python = _native_sites(export, strings), _python_sites(export, strings, python_domains)
    if native.is_empty() and python.is_empty():
        return calls.drop("site"), pl.DataFrame()
    sites = pl.concat([python.select(*_SITE), native.select(*_SITE)]).unique(maintain_order=True)
    numbered = sites.with_columns(row=pl.row_index().cast(pl.Int32))

    def rows(found: pl.DataFrame, key: list[str]) -> pl.Series:
        found = found.join(numbered, list(_SITE), nulls_equal=True).unique(key)
        return calls.select(key).join(found, key, "left", maintain_order="left")["row"]

    site = rows(python, ["pid", "tid", "start_ns"]).fill_null(rows(native, ["site"]))
    return calls.with_columns(site=site), sites


def _native_sites(export: Export, strings: Strings) -> pl.DataFrame:
    """The export has symbols but no lines."""

    def passing(ids: pl.Series, test: Callable[[str], bool]) -> pl.Series:
        return ids.is_in([each for each in ids.unique() if each in strings.by_id and test(strings.by_id[each])])

    def own_frames(frames: pl.DataFrame) -> pl.DataFrame:
        return frames.filter(passing(frames["module"], is_users_module), passing(frames["symbol"], is_users_function))

    frames = export.read("CUDA_CALLCHAINS", "id symbol module stackDepth", shape=own_frames)
    innermost = frames.sort("id", "stackDepth").unique("id", keep="first", maintain_order=True)
    sites = innermost.select(
        site=pl.col("id").cast(pl.Int32, strict=False), function=strings.decode(innermost["symbol"], pl.String())
    )
    return sites.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in _SITE.items() if name != "function")


def _python_sites(export: Export, strings: Strings, domains: list[int]) -> pl.DataFrame:
    schema = {**{name: CALLS[name] for name in ("pid", "tid", "start_ns")}, **_SITE}
    if not domains or "jsonText" not in export.columns("NVTX_EVENTS"):
        return pl.DataFrame(schema=schema)
    where = f'"domainId" IN ({", ".join(map(str, domains))}) AND "jsonText" IS NOT NULL'
    marks = export.read("NVTX_EVENTS", "start globalTid domainId", "jsonText", where)
    sites = {text: _python_site(text, strings) for text in marks["jsonText"].unique()}
    placed = marks.select(pid_of("globalTid"), tid_of("globalTid"), "start", "jsonText").iter_rows()
    return pl.DataFrame([(*call, *site) for *call, text in placed if (site := sites[text])], schema, orient="row")


def _python_site(text: str, strings: Strings) -> _Site | None:
    library_frame = None
    for file, line, function in python_frames(text, PYTHON_DOMAIN, strings):
        if file and is_users_file(file):
            return file, line, function, library_frame
        library_frame = function
    return None


def python_frames(text: str, domain: str, strings: Strings) -> list[tuple[str | None, int | None, str | None]]:
    """File, line and function, innermost first, from a mark's JSON. None of a damaged one."""
    try:
        frames = [
            [int(frame[key]) for key in ("File", "Line", "Function")] for frame in json.loads(text)[domain]["Frames"]
        ]
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return []

    def name(key: int) -> str | None:
        return html.unescape(strings.by_id.get(key, "")) or None  # nsys stores "<module>" as "&lt;module&gt;"

    return [(name(file), line if 0 < line < _LAST_LINE else None, name(function)) for file, line, function in frames]
