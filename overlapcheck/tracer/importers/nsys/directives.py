"""Finds the OpenACC or OpenMP directive behind each call, for programs whose compiler makes the CUDA calls."""

import re

import polars as pl

from overlapcheck.trace.schema import SITES
from overlapcheck.tracer.importers.nsys.export import Export
from overlapcheck.tracer.importers.nsys.ids import Strings, pid_of, tid_of

_TABLES = [f"CUPTI_ACTIVITY_KIND_OPENACC_{kind}" for kind in ("DATA", "LAUNCH", "OTHER")]
# nsys's OpenMP tables name no place, but compilers put the function and the line into a target region's kernel name.
_OPENMP_KERNELS = (
    re.compile(r"__omp_offloading_[\da-f]+_[\da-f]+_(?P<function>\w+?)_l(?P<line>\d{1,9})(?:_\w*)?$"),  # LLVM
    re.compile(r"nvkernel_(?P<function>\w+?)_+F\d+L(?P<line>\d{1,9})_\d+_?(?:_red)?$"),  # NVIDIA HPC SDK
)
_MANGLED = re.compile(r"_ZL?(\d{1,3})(\w+)")
_PLACE = {name: SITES[name] for name in ("file", "line", "function")}
_THREAD = ["pid", "tid"]


def place_directives(
    export: Export, strings: Strings, calls: pl.DataFrame, ops: pl.DataFrame, sites: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Adds the directives to `sites`. They win over a backtrace that has no line."""
    found = [places for places in (_by_row(export, strings, calls), _by_kernel(calls, ops)) if places is not None]
    if not found:
        return calls, sites
    places = pl.concat(found).unique("call", keep="first", maintain_order=True)
    added = places.select(*_PLACE).unique(maintain_order=True).with_row_index("directive", len(sites))
    by_call = places.join(added, list(_PLACE), nulls_equal=True).select("call", pl.col("directive").cast(pl.Int32))
    directive = calls.select(call=pl.row_index()).join(by_call, "call", "left", maintain_order="left")["directive"]
    if len(sites):
        backtrace = calls["site"].cast(pl.Int32)
        has_line = sites["line"].gather(backtrace).is_not_null()
        directive = backtrace.zip_with(has_line, directive.fill_null(backtrace))
    return calls.with_columns(site=directive), pl.concat([sites, added.drop("directive")], how="diagonal")


def _by_row(export: Export, strings: Strings, calls: pl.DataFrame) -> pl.DataFrame | None:
    """Each call that lies within a row on its thread, with that row's place."""
    rows = pl.concat(export.read(table, "start end globalTid lineNo srcFile funcName") for table in _TABLES)
    rows = rows.select(
        pid_of("globalTid"),
        tid_of("globalTid"),
        "start",
        "end",
        file=strings.decode(rows["srcFile"], pl.String()),
        line=pl.when(pl.col("lineNo") > 0).then("lineNo").cast(pl.Int32, strict=False),
        function=strings.decode(rows["funcName"], pl.String()),
    ).drop_nulls(["start", "end", "line"])
    if rows.is_empty():
        return None
    rows = rows.sort("start", "end", descending=[False, True])
    outermost = rows.filter((pl.col("end") > pl.col("end").cum_max().shift().over(_THREAD)).fill_null(True))
    begun = calls.select(*_THREAD, "start_ns", call=pl.row_index()).drop_nulls("start_ns").sort("start_ns")
    # The row that began last is the innermost, unless it has ended.
    return pl.concat(
        begun.join_asof(among, left_on="start_ns", right_on="start", by=_THREAD, check_sortedness=False)
        .filter(pl.col("start_ns") <= pl.col("end"))
        .select("call", *_PLACE)
        for among in (rows, outermost)
    )


def _by_kernel(calls: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame | None:
    """Each launch of an OpenMP target region."""
    named = [
        (name, None, int(match["line"]), _plain(match["function"]))
        for name in ops["name"].unique().drop_nulls()
        for pattern in _OPENMP_KERNELS
        if (match := pattern.match(name))
    ]
    if not named:
        return None
    places, key = pl.DataFrame(named, {"name": pl.String(), **_PLACE}, orient="row"), ["pid", "correlation"]
    launched = ops.select(*key, pl.col("name").cast(pl.String)).join(places, "name")
    return calls.select(*key, call=pl.row_index()).join(launched, key).sort("call").select("call", *_PLACE)


def _plain(function: str) -> str:
    """A mangled name of a free C++ function gives the length of its name first."""
    match = _MANGLED.match(function)
    return match[2][: int(match[1])] if match else function
