"""Builds a trace from the tables of an nsys export."""

import re

import polars as pl

from overlapcheck.trace.kinds import Lack
from overlapcheck.trace.model import Trace, TraceInfo
from overlapcheck.trace.schema import RANGES
from overlapcheck.tracer.importers.assemble import PROGRAM_COSTS, assemble, has_usable_times, legacy_streams
from overlapcheck.tracer.importers.nsys.activity import read_calls, read_ops
from overlapcheck.tracer.importers.nsys.backtraces import PYTHON_DOMAIN, place_calls
from overlapcheck.tracer.importers.nsys.directives import place_directives
from overlapcheck.tracer.importers.nsys.export import Export
from overlapcheck.tracer.importers.nsys.host import GIL_DOMAIN, host_tables
from overlapcheck.tracer.importers.nsys.ids import Strings, pid_of, tid_of
from overlapcheck.tracer.importers.nsys.target import read_devices, read_streams
from overlapcheck.tracer.importers.profilers import NSYS_CALL_OVERHEAD_NS

REMEDIES = {
    Lack.GPU_ACTIVITY: (
        "The report holds no CUDA activity: CUDA tracing was off, the capture range never began, or the program "
        "did not use the GPU. Record with `nsys profile --trace=cuda,nvtx`."
    ),
    Lack.API_CALLS: (
        "The export has no CUDA API calls, so what the host did is unknown. "
        "Export all tables of a report made with `nsys profile --trace=cuda`."
    ),
    Lack.EVENT_EDGES: (
        "The export does not say what some waits waited for. "
        "Record the whole program with `nsys profile --cuda-event-trace=true`. That option can itself make streams "
        "wait for each other, so take times from a run without it, or use `overlapcheck run`."
    ),
    Lack.SOURCE_LINES: (
        "The export has no source lines. Record with `nsys profile --cudabacktrace=all --python-backtrace=cuda` "
        "and export with `--include-json true`, or record with `overlapcheck run`."
    ),
    Lack.STREAM_FLAGS: (
        "The export does not say which streams are non-blocking. "
        "Export all tables with `nsys export --type sqlite`, from a report of nsys 2021.1 or later."
    ),
    Lack.MEMORY_KINDS: (
        "The export does not say whether some copies used pinned memory. Record with `overlapcheck run` to add that."
    ),
    Lack.RANGES: (
        "The export has no NVTX ranges. Put one around each step and record with `nsys profile --trace=cuda,nvtx`."
    ),
}

_RANGE_EVENTS, _THREAD_NAME_EVENT, _DOMAIN_EVENT = [59, 60, 70, 71], 39, 75
_VARIABLE = re.compile(r'(?:^|[;\s])(CUDA_LAUNCH_BLOCKING|CUDA_DEVICE_MAX_CONNECTIONS)="?(\d{1,4})"?(?=$|[;\s])')
_DROPPED = re.compile(r"CUPTI dropped (\d{1,15}) records")
_UNFINISHED = re.compile(r"incomplete CUPTI events dropped:\s*(\d{1,15})")


def read_export(export: Export, form: str) -> Trace:
    strings = Strings(dict(export.read("StringIds", "id", "value").drop_nulls().rows()))
    devices, ops = read_devices(export, read_ops(export, strings))
    calls = read_calls(export, strings)
    streams = read_streams(export)
    if streams.is_empty():
        streams = legacy_streams(calls, ops)
    marks = export.read("NVTX_EVENTS", "start end eventType globalTid textId domainId", "text")
    marks = marks.with_columns(
        pid_of("globalTid"),
        tid_of("globalTid"),
        name=pl.coalesce("text", strings.decode(marks["textId"], pl.String())),
    )
    marks = _with_domains(marks)
    python_domains = marks.filter(eventType=_DOMAIN_EVENT, name=PYTHON_DOMAIN)["domainId"].drop_nulls().to_list()
    calls, sites = place_calls(export, strings, calls, python_domains)
    calls, sites = place_directives(export, strings, calls, ops, sites)
    last_ns = max(table.select(pl.col("end_ns").filter(has_usable_times()).max()).item() or 0 for table in (calls, ops))
    tables = {
        "ranges": _ranges(marks, last_ns),
        "threads": _threads(export, strings, marks, calls),
        "overheads": _overheads(export, strings),
        "calls": calls,
        "ops": ops,
        "sites": sites,
        "streams": streams,
        "devices": devices,
        **host_tables(export, strings, marks.filter(pl.col("eventType") != _DOMAIN_EVENT), calls, ops),
    }
    del calls, ops
    return assemble(_info(export, form), REMEDIES, tables)


def _with_domains(marks: pl.DataFrame) -> pl.DataFrame:
    key = ["pid", "domainId"]
    domains = marks.filter(pl.col("eventType") == _DOMAIN_EVENT).select(*key, domain="name").unique(key, keep="first")
    return marks.join(domains, key, "left", maintain_order="left")


def _ranges(marks: pl.DataFrame, last_ns: int) -> pl.DataFrame:
    ranges = marks.filter(pl.col("eventType").is_in(_RANGE_EVENTS), pl.col("domain").ne_missing(GIL_DOMAIN))
    closed = (pl.col("end") >= pl.col("start")).fill_null(False)
    return ranges.select(
        "pid",
        "tid",
        pl.col("name", "domain").cast(RANGES["name"]),
        start_ns="start",
        end_ns=pl.when(closed).then("end").otherwise(pl.col("start").clip(lower_bound=last_ns)),
        closed=closed,
    )


def _threads(export: Export, strings: Strings, marks: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Only threads that called CUDA: the export names every thread on the machine."""
    rows = export.read("ThreadNames", "nameId globalTid")
    system = rows.select(pid_of("globalTid"), tid_of("globalTid"), name=strings.decode(rows["nameId"], pl.String()))
    chosen = marks.filter(pl.col("eventType") == _THREAD_NAME_EVENT).select("pid", "tid", "name")
    key = ["pid", "tid"]
    named = pl.concat([system, chosen]).filter(pl.col("name") != "").unique(key, keep="last")
    return calls.select(key).unique().drop_nulls().join(named, key, "left").sort(key)


def _overheads(export: Export, strings: Strings) -> pl.DataFrame:
    tables = ("PROFILER_OVERHEAD", "CUPTI_ACTIVITY_KIND_OVERHEAD")
    rows = pl.concat(export.read(table, "start end globalTid nameId") for table in tables)
    name = strings.decode(rows["nameId"], pl.String())
    overheads = rows.select(pid_of("globalTid"), tid_of("globalTid"), start_ns="start", end_ns="end", name=name)
    return overheads.filter(~pl.col("name").is_in(PROGRAM_COSTS))


def _info(export: Export, form: str) -> TraceInfo:
    def entries(*tables: str) -> list[tuple[str, str]]:
        return [row for table in tables for row in export.read(table, "", "name value").drop_nulls().rows()]

    product = dict(entries("EXPORT_META_DATA", "META_DATA_EXPORT")).get("EXPORT_PRODUCT_VERSION", "")
    version = re.match(r"\d{4}\.\d{1,2}", product)
    environment = {
        variable: setting
        for name, value in entries("TARGET_INFO_SYSTEM_ENV", "META_DATA_CAPTURE")
        if "environment" in name.lower()
        for variable, setting in _VARIABLE.findall(value)
    }
    messages = export.read("DIAGNOSTIC_EVENT", "", "text")["text"].drop_nulls()
    dropped, unfinished = (
        sum(int(count) for text in messages for count in pattern.findall(text)) for pattern in (_DROPPED, _UNFINISHED)
    )
    cut_off = f"nsys left out {unfinished:,} operations that had not finished when the capture stopped."
    return TraceInfo(
        source=f"nsys {version[0]} {form}" if version else f"nsys {form}",
        cuda_environment=environment,
        dropped_records=dropped,
        call_overhead_ns=NSYS_CALL_OVERHEAD_NS,
        notices=(cut_off,) if unfinished else (),
    )
