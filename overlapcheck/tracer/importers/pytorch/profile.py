"""Builds a trace from a PyTorch profiler trace."""

import dataclasses
from typing import Any

import polars as pl

from overlapcheck.trace.kinds import CallKind, Lack, Library, OpKind, StreamKind
from overlapcheck.trace.model import Trace, TraceInfo, conform
from overlapcheck.trace.schema import CALLS, OPS
from overlapcheck.tracer.importers.assemble import (
    PROGRAM_COSTS,
    assemble,
    has_usable_times,
    kernel_kind,
    legacy_streams,
)
from overlapcheck.tracer.importers.by_name import by_name, classify_calls, copy_kind, host_memory
from overlapcheck.tracer.importers.inference import infer_waits
from overlapcheck.tracer.importers.profilers import PYTORCH_CALL_OVERHEAD_NS
from overlapcheck.tracer.importers.pytorch.collectives import collectives_table
from overlapcheck.tracer.importers.pytorch.cut import keep_whole_part
from overlapcheck.tracer.importers.pytorch.events import integers, texts
from overlapcheck.tracer.importers.pytorch.host import host_tables
from overlapcheck.tracer.importers.pytorch.parts import read_in_parts
from overlapcheck.tracer.importers.pytorch.places import place_calls
from overlapcheck.tracer.importers.source import Source

_REMEDIES = {
    Lack.GPU_ACTIVITY: (
        "The trace holds no CUDA activity: the profiler watched only the CPU, or the program did not use the GPU. "
        "Profile with `activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]`."
    ),
    Lack.API_CALLS: (
        "The trace has no CUDA API calls, so what the host did is unknown. "
        "Profile with `activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]`."
    ),
    Lack.EVENT_EDGES: (
        "The trace does not say what some waits waited for. Profile with "
        "`experimental_config=torch.profiler._ExperimentalConfig(enable_cuda_sync_events=True)`."
    ),
    Lack.SOURCE_LINES: "The trace has no source lines of your own code. Profile with `with_stack=True`.",
    Lack.STREAM_FLAGS: "The trace does not say which streams are non-blocking. Record with `overlapcheck run`.",
    Lack.MEMORY_KINDS: (
        "The trace does not say whether some copies used pinned memory. Record with `overlapcheck run` to add that."
    ),
    Lack.RANGES: (
        "The trace has no annotations. Call the profiler's `step()`, or put `record_function` around each step."
    ),
}
_CUT = "the file is cut short, so only the stretch for which every thread's launches survive was read"
_CUT_AT_END = "the file is cut short, though after its last event"
_CUT_TOO_EARLY = (
    "The file was cut short before the launches and kernels of any whole stretch, which the profiler writes last. "
    "Let `export_chrome_trace` finish, or profile fewer steps."
)
_PROPERTIES = {
    "device": "id",
    "sm_count": "numSms",
    "compute_major": "computeMajor",
    "compute_minor": "computeMinor",
    "threads_per_sm": "maxThreadsPerMultiprocessor",
    "registers_per_sm": "regsPerMultiprocessor",
    "shared_bytes_per_sm": "sharedMemPerMultiprocessor",
}
_OPERATOR_NAME = (  # operators' namespaces are in lower case, unlike a user's "Trainer::step"
    r"^[a-z_][a-z_\d]*::|^\w+Backward(\d+|_?Legacy)?$|^(nccl|gloo):"
    r"|^(record_param_comms|detach_?|CompiledFunction|triton_.*)$|^Torch(Dynamo|-Compiled)"
)
_FEWEST_THREADS_PER_SM = 1024
"""Turing's. No GPU has that many multiprocessors."""
_BRIEF_NS = 5000
_FIRST_NS = 1000


def read_pytorch(source: Source) -> Trace:
    events = read_in_parts(source)
    tables = _from_first_event(events.tables)
    calls, ops = classify_calls(tables.pop("calls")), _ops(tables)
    if events.lost_events:
        calls, ops = keep_whole_part(calls, ops, tables)
    ops = _with_processes(ops, calls)
    calls = _with_syncs(_worth_keeping(calls, ops), tables["syncs"]).sort("start_ns", maintain_order=True)
    ranges, operators = _ranges_and_operators(tables["annotations"], tables.pop("operators"))
    has_frames = not tables["frames"].is_empty()
    host = host_tables(calls, ops, tables["frames"], operators, ranges)
    calls, sites = place_calls(calls, tables.pop("frames"), operators)
    calls, inferred = infer_waits(calls, ops)

    notices = []
    if has_frames and sites["line"].is_not_null().any():
        notices.append("A line from the PyTorch profiler is where the function starts, not the statement inside it.")
    if inferred:
        notices.append(f"The trace names no source for {inferred:,} event waits; each was inferred from the calls.")
    rank, world_size = (_of_job(events.metadata, key) for key in ("rank", "world_size"))
    info = TraceInfo(
        "PyTorch profiler",
        library=Library.PYTORCH,
        rank=rank,
        world_size=world_size,
        notices=tuple(notices),
        call_overhead_ns=PYTORCH_CALL_OVERHEAD_NS,
    )
    if events.cut_short:
        lacks = {Lack.GPU_ACTIVITY: _CUT_TOO_EARLY} if events.lost_events and ops.is_empty() else {}
        info = dataclasses.replace(info, incomplete=_CUT if events.lost_events else _CUT_AT_END, lacks=lacks)
    overheads = tables["overheads"].filter(~pl.col("name").cast(pl.String).is_in(PROGRAM_COSTS))
    tables = {
        "calls": calls,
        "ops": ops,
        "ranges": ranges,
        "sites": sites,
        "collectives": _with_processes(collectives_table(events.collectives, rank), calls),
        "streams": _streams(calls, ops),
        "devices": _devices(events.metadata),
        "threads": events.threads.join(calls, ["pid", "tid"], "semi"),
        "overheads": overheads.with_columns(pid=_main_process(calls)),
    }
    tables |= host
    return assemble(info, _REMEDIES, tables)


def _from_first_event(tables: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Times count from 1970, where a float in a chart cannot tell microseconds apart."""
    usable = has_usable_times() & (pl.col("start_ns") != 0)
    starts = [table.select(pl.col("start_ns").filter(usable).min()).item() for table in tables.values()]
    origin = min((start for start in starts if start is not None), default=0) - _FIRST_NS
    if origin > 1_000_000_000:  # on such a clock, a start of zero is a record that was never filled in
        times = pl.when(usable).then(pl.col("start_ns", "end_ns") - origin)
    else:
        times = pl.when(has_usable_times()).then(pl.col("start_ns", "end_ns"))
    counted = ("calls", "kernels", "copies", "memsets")  # `assemble` drops these, and tells the user
    shifted = {group: tables.pop(group).with_columns(times) for group in list(tables)}
    return {group: table if group in counted else table.drop_nulls("start_ns") for group, table in shifted.items()}


def _ops(tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    kernels, copies, memsets = tables.pop("kernels"), tables.pop("copies"), tables.pop("memsets")
    named = by_name(kernels["name"], kernel_kind, OPS["kind"])
    collective = pl.lit(OpKind.COMMUNICATION.value, OPS["kind"])
    kinds = by_name(copies["name"], copy_kind, OPS["kind"])
    memory = by_name(copies["name"], host_memory, OPS["host_memory"])
    parts = [
        kernels.with_columns(kind=pl.when("collective").then(collective).otherwise(named)),
        copies.with_columns(
            kind=kinds, host_memory=pl.when(kinds.is_in([OpKind.UPLOAD, OpKind.DOWNLOAD])).then(memory)
        ),
        memsets.with_columns(kind=pl.lit(OpKind.MEMSET.value, OPS["kind"])),
    ]
    # On GPU events, pid is the device and tid the stream.
    placed = pl.concat(parts, how="diagonal").with_columns(
        device=pl.coalesce("device", "pid"), stream=pl.coalesce("stream", "tid")
    )
    return conform(placed, OPS)


def _main_process(calls: pl.DataFrame) -> int:
    return int(calls["pid"].mode().sort()[0]) if calls.height else 0


def _with_processes(ops: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    owners = calls.select("correlation", "pid").unique("correlation", keep="first")
    pid = ops.select("correlation").join(owners, "correlation", "left", maintain_order="left")["pid"]
    return ops.with_columns(pid.fill_null(_main_process(calls)))


def _worth_keeping(calls: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """Drops brief calls that do nothing. A call that is newer than the profiler is "INVALID": its work tells."""
    submitted_by = {OpKind.MEMSET: CallKind.MEMSET} | dict.fromkeys(
        [OpKind.KERNEL, OpKind.COMMUNICATION], CallKind.LAUNCH
    )
    work = ops.select("correlation", "kind").unique("correlation", keep="first")
    implied = by_name(work["kind"], lambda kind: submitted_by.get(OpKind(kind), CallKind.COPY_ASYNC), CALLS["kind"])
    calls = calls.join(work.select("correlation", implied=implied), "correlation", "left", maintain_order="left")
    other = pl.col("kind") == CallKind.OTHER
    calls = calls.with_columns(kind=pl.when(other).then(pl.coalesce("implied", "kind")).otherwise("kind"))
    brief = (pl.col("end_ns") - pl.col("start_ns") <= _BRIEF_NS).fill_null(False)
    marks_capture = pl.col("name").cast(pl.String).str.contains("(Begin|End)Capture")
    return calls.filter(~(other & brief) | marks_capture).drop("implied")


def _with_syncs(calls: pl.DataFrame, syncs: pl.DataFrame) -> pl.DataFrame:
    """Adds what `cuda_sync` events say, in which -1 means unknown."""
    ids = pl.col("stream", "record", "record_stream")
    syncs = syncs.with_columns(pl.when(ids.is_between(0, 0xFFFFFFFE)).then(ids))
    waits = syncs.select("correlation", "context", "stream", "record").unique("correlation", keep="first")
    records = syncs.select("record_stream", correlation="record").drop_nulls().unique("correlation", keep="first")
    kind = pl.col("kind")
    # The trace does not say whether a query found its work finished, so a query orders nothing.
    return (
        calls.join(waits, "correlation", "left", maintain_order="left")
        .join(records, "correlation", "left", maintain_order="left")
        .with_columns(
            event=pl.when(kind.is_in([CallKind.STREAM_WAIT, CallKind.EVENT_SYNC])).then("record").otherwise("event"),
            stream=pl.when(kind == CallKind.EVENT_RECORD)
            .then("record_stream")
            .when(kind.is_in([CallKind.STREAM_WAIT, CallKind.STREAM_SYNC]))
            .then("stream"),
        )
        .drop("record", "record_stream")
    )


def _ranges_and_operators(annotations: pl.DataFrame, operators: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Until 2022, annotations were filed among the operators."""
    if not annotations.is_empty():
        return annotations, operators
    is_operator = pl.col("name").cast(pl.String).str.contains(_OPERATOR_NAME)
    return operators.filter(~is_operator), operators.filter(is_operator)


def _streams(calls: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """PyTorch and NCCL create every stream of their own as non-blocking."""
    every = pl.concat([ops.select("pid", "stream"), calls.select("pid", "stream")]).unique()
    return pl.concat([legacy_streams(calls, ops), every.with_columns(kind=pl.lit(StreamKind.NON_BLOCKING.value))])


def _devices(metadata: dict[str, Any]) -> pl.DataFrame:
    listed = metadata.get("deviceProperties")
    devices = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    devices = list(map(_with_sm_count, devices))
    numbers = {
        ours: integers([device.get(theirs) for device in devices]).cast(pl.Int32, strict=False)
        for ours, theirs in _PROPERTIES.items()
    }
    return pl.DataFrame({**numbers, "name": texts([device.get("name") for device in devices])})


def _with_sm_count(device: dict[str, Any]) -> dict[str, Any]:
    """PyTorch 2.14's Python exporter omits numSms, and writes that count as maxThreadsPerMultiprocessor."""
    count = device.get("maxThreadsPerMultiprocessor")
    if "numSms" in device or not isinstance(count, int) or count >= _FEWEST_THREADS_PER_SM:
        return device
    return {**device, "numSms": count, "maxThreadsPerMultiprocessor": None}


def _of_job(metadata: dict[str, Any], key: str) -> int | None:
    job = metadata.get("distributedInfo")
    number: int | None = integers([job.get(key) if isinstance(job, dict) else None])[0]
    return number if number is not None and number >= 0 else None
