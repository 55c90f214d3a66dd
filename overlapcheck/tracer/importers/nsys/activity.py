"""The API calls and GPU operations of an nsys export."""

import re

import polars as pl

from overlapcheck.trace.kinds import CallKind, HostMemory, OpKind
from overlapcheck.trace.model import conform
from overlapcheck.trace.names import call_kind, plain_api_name
from overlapcheck.trace.schema import CALLS, OPS
from overlapcheck.tracer.importers.assemble import kernel_kind
from overlapcheck.tracer.importers.nsys.export import Export
from overlapcheck.tracer.importers.nsys.ids import NONE, Strings, optional, pid_of, small, tid_of

COPY_NAMES = {
    OpKind.UPLOAD: "Memcpy HtoD",
    OpKind.DOWNLOAD: "Memcpy DtoH",
    OpKind.DEVICE_COPY: "Memcpy DtoD",
    OpKind.PEER_COPY: "Memcpy PtoP",
    OpKind.HOST_COPY: "Memcpy HtoH",
    OpKind.MIGRATION: "Managed memory migration",
    OpKind.UNKNOWN_COPY: "Memcpy",
}
PREFETCH_NAME = "Managed memory prefetch"

_COPY_KINDS = {
    **dict.fromkeys([1, 3], OpKind.UPLOAD),
    **dict.fromkeys([2, 4], OpKind.DOWNLOAD),
    **dict.fromkeys([5, 6, 7, 8], OpKind.DEVICE_COPY),
    9: OpKind.HOST_COPY,
    10: OpKind.PEER_COPY,
    **dict.fromkeys([11, 12, 13], OpKind.MIGRATION),
}
_MEMORY_KINDS = {0: HostMemory.PAGEABLE, 1: HostMemory.PINNED, 4: HostMemory.MANAGED, 6: HostMemory.MANAGED}
_MIGRATION_BY_USER = 1
_LOOKUP = re.compile(r"cu\w*?(Get[A-Z]|IsCapturing|Occupancy|SetAttribute|PeekAt|(Push|Pop)CallConfiguration)\w*")
_BRIEF_NS = 5000
_OP_COLUMNS = "start end deviceId contextId streamId correlationId globalPid"


def read_calls(export: Export, strings: Strings) -> pl.DataFrame:
    """The `site` column holds the export's call chain id."""
    table, has_backtraces = "CUPTI_ACTIVITY_KIND_RUNTIME", bool(export.columns("CUDA_CALLCHAINS"))

    def shape(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.select(
            pid_of("globalTid"),
            tid_of("globalTid"),
            start_ns="start",
            end_ns="end",
            name=strings.decode(rows["nameId"], CALLS["name"], plain_api_name),
            kind=strings.decode(rows["nameId"], CALLS["kind"], call_kind),
            correlation="correlationId",
            result=small("returnValue"),
            site=small("callchainId") if has_backtraces else pl.lit(None, CALLS["site"]),
        )

    lookups = [
        str(key) for key, name in strings.by_id.items() if _LOOKUP.fullmatch(name) and call_kind(name) is CallKind.OTHER
    ]
    # More than half of a PyTorch program's calls only look something up.
    worth_reading = f'"end" - "start" > {_BRIEF_NS} OR "returnValue" <> 0 OR "nameId" NOT IN ({", ".join(lookups)})'
    can_filter = lookups and {"start", "end", "returnValue", "nameId"} <= export.columns(table)
    columns = "start end globalTid correlationId nameId returnValue" + " callchainId" * has_backtraces
    calls = export.read(table, columns, where=worth_reading if can_filter else None, shape=shape)
    return _with_streams_and_events(calls, export)


def _with_streams_and_events(calls: pl.DataFrame, export: Export) -> pl.DataFrame:
    columns = "globalPid correlationId contextId streamId eventId eventSyncId"
    records = export.read("CUPTI_ACTIVITY_KIND_CUDA_EVENT", columns)
    waits = export.read("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", columns)
    # A sync id names one record of an event. Before CUDA 12.8 there is only the event's own id.
    has_sync_ids = records["eventSyncId"].is_between(1, NONE - 1).any()
    details = pl.concat([records, waits]).select(
        pid_of("globalPid"),
        correlation="correlationId",
        context=small(optional("contextId")),
        stream=optional("streamId"),
        event=optional("eventSyncId" if has_sync_ids else "eventId"),
    )
    key = ["pid", "correlation"]
    details = details.unique(key, keep="first")
    found = calls.lazy().select(key).join(details.lazy(), key, "left", maintain_order="left").drop(key).collect()
    streamless = pl.col("kind").is_in([CallKind.DEVICE_SYNC, CallKind.EVENT_SYNC, CallKind.EVENT_QUERY])
    eventless = pl.col("kind").is_in([CallKind.DEVICE_SYNC, CallKind.STREAM_SYNC, CallKind.STREAM_QUERY])
    return calls.hstack(found).with_columns(pl.when(~streamless).then("stream"), pl.when(~eventless).then("event"))


def read_ops(export: Export, strings: Strings) -> pl.DataFrame:
    """The `device` column holds each process's own CUDA ordinal."""
    name_column = "demangledName" if "demangledName" in export.columns("CUPTI_ACTIVITY_KIND_KERNEL") else "shortName"

    def kernels(rows: pl.DataFrame) -> pl.DataFrame:
        return _ops(
            rows,
            name=pl.lit(strings.decode(rows[name_column], OPS["name"])),
            kind=pl.lit(strings.decode(rows[name_column], OPS["kind"], kernel_kind).fill_null(OpKind.KERNEL)),
            blocks=pl.col("gridX*gridY*gridZ"),
            block_threads=small("blockX*blockY*blockZ"),
            registers=small("registersPerThread"),
            shared_bytes=small("staticSharedMemory+dynamicSharedMemory"),
        )

    def memsets(rows: pl.DataFrame) -> pl.DataFrame:
        return _ops(rows, name=pl.lit("Memset"), kind=pl.lit(OpKind.MEMSET.value), bytes=pl.col("bytes"))

    def graphs(rows: pl.DataFrame) -> pl.DataFrame:
        name = pl.format("Graph {}", pl.col("graphId").fill_null(0))
        return _ops(rows, name=name, kind=pl.lit(OpKind.GRAPH.value))

    launch = "gridX*gridY*gridZ blockX*blockY*blockZ registersPerThread staticSharedMemory+dynamicSharedMemory"
    parts = {
        "KERNEL": (f"{name_column} {launch}", kernels),
        "MEMCPY": ("bytes copyKind srcKind dstKind migrationCause", _copies),
        "MEMSET": ("bytes", memsets),
        "GRAPH_TRACE": ("graphId", graphs),
    }
    return pl.concat(
        (
            export.read(f"CUPTI_ACTIVITY_KIND_{table}", f"{_OP_COLUMNS} {columns}", shape=shape)
            for table, (columns, shape) in parts.items()
        ),
        how="diagonal",
    )


def _copies(rows: pl.DataFrame) -> pl.DataFrame:
    kinds = {code: kind.value for code, kind in _COPY_KINDS.items()}
    memories = {code: memory.value for code, memory in _MEMORY_KINDS.items()}
    kind = pl.col("copyKind").replace_strict(kinds, default=OpKind.UNKNOWN_COPY.value)
    host_side = pl.when(kind == OpKind.UPLOAD).then("srcKind").when(kind == OpKind.DOWNLOAD).then("dstKind")
    migrates = kind == OpKind.MIGRATION
    return _ops(
        rows,
        kind=kind,
        name=pl.when(migrates & (pl.col("migrationCause") == _MIGRATION_BY_USER))
        .then(pl.lit(PREFETCH_NAME))
        .otherwise(kind.replace({each.value: name for each, name in COPY_NAMES.items()})),
        bytes=pl.col("bytes"),
        host_memory=pl.when(migrates)
        .then(pl.lit(HostMemory.MANAGED.value))
        .otherwise(host_side.replace_strict(memories, default=None)),
    )


def _ops(rows: pl.DataFrame, **particular: pl.Expr) -> pl.DataFrame:
    shaped = rows.select(
        pid_of("globalPid"),
        device=small("deviceId"),
        context=small("contextId"),
        stream="streamId",
        start_ns="start",
        end_ns="end",
        correlation=pl.when(pl.col("correlationId") > 0).then("correlationId"),
        **particular,
    )
    return conform(shaped, {name: OPS[name] for name in shaped.columns})
