"""The last step of every importer: turns rows as a profiler wrote them into a trace that keeps the schema."""

import dataclasses
import re
from collections.abc import Mapping
from functools import lru_cache

import polars as pl

from overlapcheck.trace.kinds import CallKind, Lack, Library, OpKind, StreamKind
from overlapcheck.trace.model import Trace, TraceInfo, conform, make_trace
from overlapcheck.trace.names import may_communicate
from overlapcheck.trace.schema import TABLES

LATEST_NS = 1 << 62
"""No clock reads this much, and below it the sum of two times fits in 64 bits."""
PROGRAM_COSTS = ["Command Buffer Full", "Lazy Function Loading", "Runtime Triggered Module Loading"]
"""CUPTI reports these as overhead, but the program pays for them without a profiler too."""

_THREAD, _CALL = ["pid", "tid"], ["pid", "correlation"]
_SUBMITTING = [
    CallKind.LAUNCH,
    CallKind.GRAPH_LAUNCH,
    CallKind.COPY_ASYNC,
    CallKind.MEMSET,
    CallKind.HOST_FUNCTION,
]
_ORDERING = [
    CallKind.EVENT_RECORD,
    CallKind.STREAM_WAIT,
    CallKind.VALUE_WAIT,
    CallKind.ALLOC_ASYNC,
    CallKind.FREE_ASYNC,
]
_EVENT_USERS = [CallKind.STREAM_WAIT, CallKind.EVENT_SYNC, CallKind.EVENT_QUERY]
_KERNEL_MARKS = {
    Library.PYTORCH: re.compile(r"\bat::(native|cuda)|at_cuda_detail|\bc10d?::|^triton_(poi|per|red|tem)_"),
    Library.CUPY: re.compile(r"^cupyx?_"),
    Library.JAX: re.compile(r"^(loop|input|wrapped)_\w*fusion|\bxla::|^fusion(_\d+)*$|^gemm_fusion"),
    Library.PYCUDA: re.compile(r"^(axpbyz?|reduce_kernel_stage[12])$"),
}
_NO_ADDRESSES = (
    "The trace has no buffer addresses, so races cannot be checked and independence is assumed, not shown. "
    "Record with `overlapcheck run` to add them."
)
_NO_DIRECTIONS = (
    "The trace does not say which way some copies went, so no rule judged them. "
    "Record with `overlapcheck run` to add that."
)
_NO_QUEUES = "The trace does not say which hardware queue each stream used. Record with `overlapcheck run` to add that."


@lru_cache(maxsize=1 << 14)
def kernel_kind(name: str) -> OpKind:
    return OpKind.COMMUNICATION if may_communicate(name) else OpKind.KERNEL


def assemble(info: TraceInfo, remedies: Mapping[Lack, str], given: dict[str, pl.DataFrame]) -> Trace:
    """Builds the trace, and empties `given` so that no table is held twice.

    `remedies` words each part that this source can lack; those it does lack go into the info.
    """
    tables = {name: conform(given.pop(name, None), columns) for name, columns in TABLES.items()}
    unusable = 0
    for name in ("calls", "ops", "ranges", "overheads"):
        before = tables[name].height
        tables[name] = _timed(tables.pop(name))
        unusable += before - tables[name].height if name in ("calls", "ops") else 0
    calls = tables.pop("calls").with_columns(pl.col("result").fill_null(0), pl.col("kind").fill_null(CallKind.OTHER))
    ops = tables.pop("ops").with_columns(
        pl.col("device", "stream", "context").fill_null(0),
    )
    least = {"bytes": 0, "registers": 0, "shared_bytes": 0, "blocks": 1, "block_threads": 1}
    ops = ops.with_columns(
        pl.when(pl.col(size) >= low).then(size) for size, low in least.items() if (ops[size] < low).any()
    )
    calls, ops = _unnest(calls, ops)
    calls = _forget_unrecorded_events(_mark_captured(calls, ops))
    used = ops.lazy().filter(pl.col("kind") != OpKind.MIGRATION).select("pid", "context", "stream").unique().collect()
    calls = _fill_contexts(calls, used)
    tables["streams"] = _streams(tables["streams"], used, calls)
    tables["devices"] = _devices(tables["devices"], ops)
    trace = make_trace(info, calls=calls, ops=ops, **tables)
    notices = info.notices
    if unusable:
        notices += (f"{unusable:,} records have no usable times and were left out.",)
    info = dataclasses.replace(
        info,
        library=_library(trace) if info.library is Library.CUDA else info.library,
        lacks={**_lacks(trace, used, remedies), **info.lacks},
        notices=notices,
    )
    return dataclasses.replace(trace, info=info)


def has_usable_times() -> pl.Expr:
    """CUPTI writes zeros for work that had not finished when the capture stopped."""
    start, end = pl.col("start_ns"), pl.col("end_ns")
    return ((start > -LATEST_NS) & (start <= end) & (end < LATEST_NS) & (end != 0)).fill_null(False)


def _timed(table: pl.DataFrame) -> pl.DataFrame:
    if not table.select(has_usable_times().all()).item():
        table = table.filter(has_usable_times())
    table = table.with_columns(pl.col("name").fill_null("unnamed"), pl.col("^(pid|tid)$").fill_null(0))
    order = None if table["start_ns"].is_sorted() else table["start_ns"].arg_sort()
    for name in table.columns:  # one at a time, which halves the peak of memory
        column = table[name]
        if column.null_count() < table.height:
            table = table.with_columns(column.rechunk() if order is None else column.gather(order))
    return table


def _inside_earlier() -> pl.Expr:
    return (pl.col("start_ns") < pl.col("end_ns").cum_max().shift().over(_THREAD)).fill_null(False)


def _unnest(calls: pl.DataFrame, ops: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Leaves one row where a driver call sits inside a runtime call, and links its work to that row."""
    if not calls.select(_inside_earlier().any()).item():
        return calls, ops
    meaningful = pl.col("kind") != CallKind.OTHER
    calls = calls.sort("start_ns", "end_ns", descending=[False, True], maintain_order=True)
    # A wrapper that means nothing for ordering gives way to the calls inside it.
    next_start = pl.when(meaningful).then("start_ns").backward_fill().over(_THREAD)
    next_end = pl.when(meaningful).then("end_ns").backward_fill().over(_THREAD)
    wraps = ((next_start < pl.col("end_ns")) & (next_end <= pl.col("end_ns"))).fill_null(False)
    calls = calls.filter(meaningful | ~wraps)
    reach = pl.col("end_ns").cum_max().shift().over(_THREAD)
    calls = calls.with_columns(inner=_inside_earlier() & (pl.col("end_ns") <= reach))
    calls = calls.with_columns(outer=pl.when(~pl.col("inner")).then(pl.row_index()).forward_fill().over(_THREAD))
    inner = calls.filter("inner")
    moved = (
        inner.select(*_CALL, new=calls["correlation"].gather(inner["outer"]))
        .join(calls.filter(~pl.col("inner")), _CALL, "anti")
        .unique(_CALL)
    )
    ops = ops.join(moved, _CALL, "left", maintain_order="left")
    ops = ops.with_columns(correlation=pl.coalesce("new", "correlation")).drop("new")
    details = ("context", "stream", "event", "site")
    # With backtraces on, nsys writes each call twice, and only the inner row has the result.
    own_result = pl.col("result").filter(pl.col("name") == pl.col("outer_name")).max()
    inherited = (
        inner.with_columns(outer_name=calls["name"].gather(inner["outer"]))
        .group_by("outer")
        .agg(pl.col(details).drop_nulls().first().name.suffix("_inner"), result_inner=own_result)
    )
    calls = calls.filter(~pl.col("inner")).join(inherited, "outer", "left", maintain_order="left")
    calls = calls.with_columns(
        *(pl.coalesce(name, f"{name}_inner") for name in details),
        result=pl.max_horizontal("result", "result_inner"),
        # Rounded times let neighbours overlap a little.
        end_ns=pl.min_horizontal("end_ns", pl.col("start_ns").shift(-1).over(_THREAD)),
    )
    return calls.select(list(TABLES["calls"])), ops


def _mark_captured(calls: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """A capture is open from its begin call to its end call, and other threads can submit into it."""
    names = [name for name in calls["name"].unique() if re.search(r"Stream(Begin|End)Capture", name)]
    if not names:
        return calls
    name, kind = pl.col("name"), pl.col("kind")
    begins = name.is_in([each for each in names if "Begin" in each]) & (pl.col("result") == 0)
    ends = name.is_in([each for each in names if "End" in each])
    depth = (begins.cast(pl.Int32) - ends.cast(pl.Int32)).cum_sum()
    is_open = (depth > depth.cum_min().clip(upper_bound=0)).over("pid")
    ran = ops.select(_CALL).unique().with_columns(ran=True)
    marked = calls.join(ran, _CALL, "left", maintain_order="left").with_columns(
        open=is_open, capture=begins.cum_sum().over("pid")
    )
    idle = pl.col("open") & kind.is_in(_SUBMITTING) & pl.col("ran").is_null()
    takes_part = (idle | begins).any().over(*_THREAD, "capture")
    captured = (idle | (pl.col("open") & kind.is_in(_ORDERING) & takes_part)) & (pl.col("result") == 0)
    kinds = pl.when(captured).then(pl.lit(CallKind.CAPTURED, calls["kind"].dtype)).otherwise(kind)
    return calls.with_columns(marked.select(kind=kinds))


def _forget_unrecorded_events(calls: pl.DataFrame) -> pl.DataFrame:
    """A wait whose record is not in the trace is an unknown edge: the record may precede the capture."""
    if calls["event"].null_count() == calls.height:
        return calls
    rows = calls.lazy().select("pid", "event", "kind", row=pl.row_index()).drop_nulls("event")
    recorded = (pl.col("kind") == CallKind.EVENT_RECORD).cum_sum().over("pid", "event") > 0
    unknown = rows.filter(pl.col("kind").is_in(_EVENT_USERS) & ~recorded).collect()["row"]
    return calls.with_columns(calls["event"].clone().scatter(unknown, None)) if len(unknown) else calls


def _fill_contexts(calls: pl.DataFrame, used: pl.DataFrame) -> pl.DataFrame:
    only = used.select("pid", "context").unique().filter(pl.len().over("pid") == 1)
    if only.is_empty():
        return calls
    context = pl.col("pid").replace_strict(only["pid"], only["context"], default=None, return_dtype=pl.Int32)
    return calls.with_columns(pl.col("context").fill_null(context))


def _streams(declared: pl.DataFrame, used: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """One row for each stream that work or a call names."""
    named = calls.lazy().select("pid", "context", "stream").drop_nulls("stream").unique().collect()
    key = ["pid", "stream"]
    seen = pl.concat([used.sort(pl.all()), named.sort(pl.all(), nulls_last=True)]).unique(key, keep="first")
    known = seen.join(declared.unique(key, keep="first"), key, "left", suffix="_declared")
    return known.with_columns(context=pl.coalesce("context", "context_declared")).sort(key)


def legacy_streams(calls: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """Infers the legacy streams of a source that has no stream flags.

    Synchronous copies run on the default stream. Failing that, CUPTI numbers the first context's legacy stream 7,
    and HIP's is 0.
    """
    calls, ops = conform(calls, TABLES["calls"]), conform(ops, TABLES["ops"])
    ops = ops.filter(pl.col("kind") != OpKind.MIGRATION)
    blocking = calls.filter(pl.col("kind") == CallKind.COPY_SYNC)
    shown = ops.join(blocking, _CALL, "semi").select("pid", "device", "context", "stream").unique()
    # Per-thread default streams also take synchronous copies, but then they are several or numbered later.
    shown = shown.filter(pl.len().over("pid", "device", "context") == 1, pl.col("context").fill_null(1) > 1)
    seen = pl.concat([ops.select("pid", "stream"), calls.select("pid", "stream")]).unique()
    usual = seen.filter(pl.col("stream").is_in([0, 7])).filter(pl.col("stream") == pl.col("stream").min().over("pid"))
    return pl.concat([usual, shown.select("pid", "stream")]).with_columns(kind=pl.lit(StreamKind.LEGACY.value))


def _devices(declared: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    declared = declared.drop_nulls("device").unique("device", keep="first")
    if not ops.is_empty():
        declared = ops.select(pl.col("device").unique()).join(declared, "device", "left")
    properties = pl.selectors.integer() - pl.selectors.by_name("device", "compute_minor")
    name = pl.when(pl.col("name") != "").then("name").otherwise(pl.format("GPU {}", "device"))
    return declared.with_columns(pl.when(properties > 0).then(properties), name=name).sort("device")


def _lacks(trace: Trace, used: pl.DataFrame, remedies: Mapping[Lack, str]) -> dict[Lack, str]:
    calls, ops, kind = trace.calls, trace.ops, pl.col("kind")
    if ops.is_empty():
        return {Lack.GPU_ACTIVITY: _why_no_gpu_activity(calls, remedies)}
    unknown_edge = (kind.is_in([CallKind.STREAM_WAIT, CallKind.EVENT_SYNC]) & pl.col("event").is_null()) | (
        kind.is_in([CallKind.STREAM_WAIT, CallKind.STREAM_SYNC]) & pl.col("stream").is_null()
    )
    crosses_link = kind.is_in([OpKind.UPLOAD, OpKind.DOWNLOAD])
    flagless = used.join(trace.streams.filter(kind.is_null()), ["pid", "stream"], "semi")
    missing = {
        Lack.API_CALLS: calls.is_empty(),
        Lack.EVENT_EDGES: calls.is_empty() or calls.select((unknown_edge & (pl.col("result") == 0)).any()).item(),
        Lack.SOURCE_LINES: trace.sites["line"].null_count() == trace.sites.height,
        Lack.STREAM_FLAGS: not flagless.is_empty(),
        Lack.MEMORY_KINDS: ops.select((crosses_link & pl.col("host_memory").is_null()).any()).item(),
        Lack.RANGES: trace.ranges.is_empty(),
    }
    lacks = {part: remedies[part] for part, absent in missing.items() if absent}
    if (ops["kind"] == OpKind.UNKNOWN_COPY).any():
        lacks[Lack.COPY_DIRECTIONS] = _NO_DIRECTIONS
    return {**lacks, Lack.ADDRESSES: _NO_ADDRESSES, Lack.HARDWARE_QUEUES: _NO_QUEUES}


def _why_no_gpu_activity(calls: pl.DataFrame, remedies: Mapping[Lack, str]) -> str:
    submissions = calls.filter(pl.col("kind").is_in([*_SUBMITTING, CallKind.COPY_SYNC]))
    if calls.is_empty():
        return remedies[Lack.GPU_ACTIVITY]
    if submissions.is_empty():
        return (
            "The program called CUDA but launched no kernel and made no copy while the profiler was on. "
            "Move the capture to the part that uses the GPU."
        )
    if (submissions["result"] != 0).all():
        return (
            f"Every launch and copy failed, the first with CUDA error {submissions['result'][0]}, "
            "so nothing ran on the GPU. Fix that error and record again."
        )
    return (
        "The program submitted work, but the profiler recorded none on the GPU. That is usual under WSL, and where "
        "the profiler is older than the driver or the GPU. Upgrade the profiler, or record with `overlapcheck run`."
    )


def _library(trace: Trace) -> Library:
    names = trace.ops["name"].unique().to_list()
    for library, mark in _KERNEL_MARKS.items():
        if any(mark.search(name) for name in names):
            return library
    # PyCUDA is the one common user of the driver API that creates a context of its own instead of the primary one.
    functions = set(trace.calls["name"].unique())
    like_pycuda = "cuModuleLoadDataEx" in functions or trace.threads["name"].str.starts_with("python").any()
    if like_pycuda and "cuCtxCreate" in functions and not any(name.startswith("cuda") for name in functions):
        return Library.PYCUDA
    return Library.CUDA
