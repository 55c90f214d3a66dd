"""Builds a trace from the timelines that `nsys stats` writes."""

from collections.abc import Sequence

import polars as pl

from overlapcheck.errors import BadTraceError
from overlapcheck.trace.kinds import CallKind, HostMemory, Lack, OpKind
from overlapcheck.trace.model import Trace, TraceInfo, conform
from overlapcheck.trace.schema import CALLS, OPS
from overlapcheck.tracer.importers.assemble import assemble, kernel_kind, legacy_streams
from overlapcheck.tracer.importers.by_name import by_name, classify_calls, copy_kind, host_memory
from overlapcheck.tracer.importers.inference import infer_waits
from overlapcheck.tracer.importers.nsys.activity import COPY_NAMES
from overlapcheck.tracer.importers.nsys.numbers import SIZE_UNITS, TIME_UNITS, Numbers, read_numbers
from overlapcheck.tracer.importers.nsys.sheets import Sheet, Timeline
from overlapcheck.tracer.importers.profilers import NSYS_CALL_OVERHEAD_NS

_USE_SQLITE = "Pass the report itself, or the result of `nsys export --type sqlite`."
_REMEDIES = {
    Lack.GPU_ACTIVITY: "The GPU trace has no rows. Record with `nsys profile --trace=cuda,nvtx`.",
    Lack.API_CALLS: (
        "A GPU trace alone does not show what the host did. "
        "Also pass the result of `nsys stats --report cuda_api_trace --format csv`."
    ),
    Lack.EVENT_EDGES: f"`nsys stats` does not say what a wait waited for. {_USE_SQLITE}",
    Lack.SOURCE_LINES: "`nsys stats` gives no source lines. Record with `overlapcheck run` to add them.",
    Lack.STREAM_FLAGS: f"`nsys stats` does not say which streams are non-blocking. {_USE_SQLITE}",
    Lack.MEMORY_KINDS: f"The GPU trace does not say whether some copies used pinned memory. {_USE_SQLITE}",
    Lack.RANGES: (
        "The reports have no NVTX ranges. Also pass the result of "
        "`nsys stats --report nvtx_pushpop_trace --format csv`."
    ),
}
_NO_GPU_TRACE = (
    "This report does not show what the GPU did. "
    "Also pass the result of `nsys stats --report cuda_gpu_trace --format csv`."
)
_FASTEST_LINK_GB_S = 2000
_LARGE_COPY_BYTES = 1 << 20
_CLOCK_SLACK_NS = 100_000


def read_stats(sheets: Sequence[Sheet]) -> Trace:
    found: dict[Timeline, Numbers] = {}
    for sheet in sheets:
        if sheet.timeline in found:
            raise BadTraceError(
                f"{sheet.path} holds a second {sheet.timeline} table, so it is ambiguous which to read. "
                "Keep each capture in files of its own."
            )
        _require_columns(sheet)
        found[sheet.timeline] = read_numbers(sheet)
    gpu, api, nvtx = (found.get(timeline) for timeline in Timeline)
    calls = _calls(api) if api else conform(None, CALLS)
    ops, devices = _ops(gpu) if gpu else (conform(None, OPS), pl.DataFrame())
    ranges = _ranges(nvtx) if nvtx else pl.DataFrame()
    notices = []
    if gpu and api and calls.height and ops.height:
        ops = _with_processes(ops, calls, gpu.sheet, api.sheet)
        calls, _ = infer_waits(calls, ops)
        if calls["pid"].n_unique() > 1:
            notices.append(f"The GPU trace names no processes, so each row was matched by its time. {_USE_SQLITE}")
    elif ranges.height:
        ops = ops.with_columns(pid=ranges["pid"][0])
    if gpu and TIME_UNITS[gpu.sheet.units["start"]] > 1:
        notices.append("The report's times are rounded. Write it again with `nsys stats --timeunit nsec`.")
    info = TraceInfo(
        "nsys stats report",
        lacks={} if gpu else {Lack.GPU_ACTIVITY: _NO_GPU_TRACE},
        notices=(*notices,),
        call_overhead_ns=NSYS_CALL_OVERHEAD_NS,
    )
    tables = {"calls": calls, "ops": ops, "ranges": ranges, "devices": devices, "streams": legacy_streams(calls, ops)}
    return assemble(info, _REMEDIES, tables)


def _require_columns(sheet: Sheet) -> None:
    for column in ("start", "duration", "name"):
        if column not in sheet.units:
            raise BadTraceError(f"{sheet.path} has no {column} column. Write it again with `nsys stats`.")
        if column != "name" and sheet.cells[column].has_nulls():
            raise BadTraceError(
                f"{sheet.path} has a row with no {column}, so it is damaged or cut short. "
                "Write it again with `nsys stats`."
            )
    names = sheet.cells["name"]
    if sheet.timeline is not Timeline.NVTX and (names.has_nulls() or names.str.contains(r"^\[[^\]]*$").any()):
        raise BadTraceError(
            f"{sheet.path} has a row without its whole name, so it is damaged or cut short. "
            "Write it again with `nsys stats`."
        )


def _timed(numbers: Numbers, **counts: str) -> pl.DataFrame:
    start = numbers.measure("start", TIME_UNITS)
    return pl.DataFrame(
        {
            "start_ns": start,
            "end_ns": start + numbers.measure("duration", TIME_UNITS),
            "name": numbers.sheet.cells["name"],
            **{ours: numbers.integers(theirs) for ours, theirs in counts.items()},
        }
    ).with_columns(pl.col("^(pid|result|context|registers)$").cast(pl.Int32, strict=False))


def _calls(api: Numbers) -> pl.DataFrame:
    names = api.sheet.cells["name"]
    if len(names) and not names.str.contains("[a-z][A-Z]").any():
        raise BadTraceError(
            f"{api.sheet.path} has function names whose case was changed, so they are ambiguous. "
            "Write it again with `nsys stats`."
        )
    calls = _timed(api, pid="pid", tid="tid", correlation="corrid", result="result")
    return conform(classify_calls(calls), CALLS).sort("start_ns", maintain_order=True)


def _ranges(nvtx: Numbers) -> pl.DataFrame:
    """nsys writes a range of the default domain as ":name"."""
    return _timed(nvtx, pid="pid", tid="tid").with_columns(pl.col("name").str.strip_prefix(":"))


def _op_kind(name: str) -> OpKind:
    lowered = name.lower()
    if not lowered.startswith("[cuda"):
        return kernel_kind(name)
    return OpKind.MEMSET if "memset" in lowered else OpKind.GRAPH if "graph" in lowered else copy_kind(name)


def _ops(gpu: Numbers) -> tuple[pl.DataFrame, pl.DataFrame]:
    def text(column: str) -> pl.Series:
        cells = gpu.sheet.cells
        return cells[column] if column in cells.columns else pl.Series([None] * cells.height, dtype=pl.String)

    def volume(prefix: str) -> pl.Series:
        return gpu.integers(f"{prefix}x") * gpu.integers(f"{prefix}y") * gpu.integers(f"{prefix}z")

    ops = _timed(gpu, correlation="corrid", context="ctx", stream="strm", registers="reg/trd")
    kind = by_name(ops["name"], _op_kind, OPS["kind"])
    shared_bytes = gpu.measure("stcsmem", SIZE_UNITS) + gpu.measure("dymsmem", SIZE_UNITS)
    names = {**COPY_NAMES, OpKind.MEMSET: "Memset"}
    ops = ops.with_columns(
        kind=kind,
        name=pl.coalesce(by_name(kind, lambda each: names.get(OpKind(each)), pl.String()), "name"),
        correlation=pl.when(pl.col("correlation") > 0).then("correlation"),
        device=text("device").str.extract(r"\(([0-9]{1,6})\)$").cast(pl.Int32).fill_null(0),
        gpu_name=text("device").str.replace(r"\s*\([0-9]+\)$", ""),
        bytes=gpu.measure("bytes", SIZE_UNITS),
        host_memory=pl.when(kind == OpKind.UPLOAD)
        .then(by_name(text("srcmemkd"), host_memory, pl.String()))
        .when(kind == OpKind.DOWNLOAD)
        .then(by_name(text("dstmemkd"), host_memory, pl.String()))
        .when(kind == OpKind.MIGRATION)
        .then(pl.lit(HostMemory.MANAGED.value)),
        blocks=volume("grd"),
        block_threads=volume("blk").cast(pl.Int32, strict=False),
        shared_bytes=shared_bytes.cast(pl.Int32, strict=False),
    )
    _check_rates(ops, gpu.sheet)
    return conform(ops, OPS), ops.select("device", name="gpu_name").unique(maintain_order=True)


def _check_rates(ops: pl.DataFrame, sheet: Sheet) -> None:
    """A spreadsheet in a decimal-comma locale reads "67.109" MB as 67,109."""
    large = ops.filter(pl.col("kind").is_in([OpKind.UPLOAD, OpKind.DOWNLOAD]), pl.col("bytes") > _LARGE_COPY_BYTES)
    rate = large.select((pl.col("bytes") / (pl.col("end_ns") - pl.col("start_ns"))).median()).item()
    if rate is not None and rate > _FASTEST_LINK_GB_S:
        raise BadTraceError(
            f"{sheet.path} has copies faster than any link, so its sizes are ambiguous: a spreadsheet has probably "
            "taken decimal points for thousands marks. Write it again with `nsys stats --format csv`."
        )


def _with_processes(ops: pl.DataFrame, calls: pl.DataFrame, gpu: Sheet, api: Sheet) -> pl.DataFrame:
    """Correlation ids repeat between processes, so each row goes to the latest call of its id."""
    submitters = calls.filter(pl.col("kind") != CallKind.OTHER).select(
        "correlation", owner="pid", start_ns=pl.col("start_ns") - _CLOCK_SLACK_NS
    )
    ops = ops.sort("start_ns", maintain_order=True)
    owners = ops.join_asof(submitters, on="start_ns", by="correlation", check_sortedness=False)["owner"]
    correlated = ops["correlation"].count()
    if owners.count() * 4 < correlated:
        raise BadTraceError(
            f"{gpu.path} and {api.path} do not come from the same capture: their correlation ids do not match. "
            "Write both from one report."
        )
    return ops.with_columns(pid=owners.fill_null(calls["pid"].fill_null(0).mode().sort()[0]))
