"""Shapes one process's records into the tables of a trace."""

from collections.abc import Callable, Mapping, Sequence

import polars as pl

from overlapcheck.trace.kinds import CallKind, HostMemory, OpKind, StreamKind
from overlapcheck.trace.names import call_kind, plain_api_name
from overlapcheck.trace.schema import CALLS, OPS
from overlapcheck.tracer.cupti.spool import NO_STREAM, Record, Spool
from overlapcheck.tracer.importers.assemble import kernel_kind
from overlapcheck.tracer.source.symbols import demangle

_OP_KINDS = {
    OpKind.KERNEL: "unnamed",
    OpKind.UPLOAD: "Memcpy HtoD",
    OpKind.DOWNLOAD: "Memcpy DtoH",
    OpKind.DEVICE_COPY: "Memcpy DtoD",
    OpKind.PEER_COPY: "Memcpy PtoP",
    OpKind.HOST_COPY: "Memcpy HtoH",
    OpKind.MEMSET: "Memset",
    OpKind.MIGRATION: "Managed memory migration",
    OpKind.HOST_FUNCTION: "Host function",
    OpKind.UNKNOWN_COPY: "Memcpy",
    OpKind.GRAPH: "Graph",
}
"""In the collector's order, each with the name of an operation that has none of its own."""
_HOST_MEMORY = [None, HostMemory.PAGEABLE, HostMemory.PINNED, HostMemory.MANAGED]
_STREAM_KINDS = [StreamKind.LEGACY, StreamKind.BLOCKING, StreamKind.NON_BLOCKING]
_SETTINGS = ["window", "set_aside", "reset", "sync_domain", "sync_domain_map", "remote_memory", "allocated"]
_SCOPES = ["context", "stream", "launch", "graph_node"]
_EVENT_USERS = [CallKind.STREAM_WAIT, CallKind.EVENT_SYNC, CallKind.EVENT_QUERY]
_CONTEXT_RECORDS = ["cuCtxRecordEvent", "cuGreenCtxRecordEvent"]
_CHANNELS_PER_TYPE = 1000


def calls_table(spool: Spool, site_of_stack: Mapping[int, int | None]) -> pl.DataFrame:
    """Also keeps each call's `stack`, `source` and `destination`."""
    calls = spool.tables[Record.CALL].sort("start_ns", maintain_order=True)
    kind = _text(spool, calls["name"], call_kind, CALLS["kind"]).fill_null(CallKind.OTHER)
    calls = calls.with_columns(
        name=_text(spool, calls["name"], plain_api_name).fill_null("unnamed"),
        kind=pl.when(pl.col("captured") == 1).then(pl.lit(CallKind.CAPTURED, CALLS["kind"])).otherwise(kind),
        site=pl.col("stack").replace_strict(site_of_stack, default=None, return_dtype=pl.Int32),
        stream=_unless("stream", NO_STREAM),
        context=_unless("context", 0),
        event=_unless("event", 0),
    )
    return _number_events(calls, unseen_records=bool(spool.noted("late")))


def _number_events(calls: pl.DataFrame, unseen_records: bool) -> pl.DataFrame:
    """The driver hands a destroyed event's handle to the next event, so each life of a handle gets its own id."""
    destroys = pl.col("name") == "cuEventDestroy"
    unseen_records = unseen_records or (calls["name"] == "cuIpcOpenEventHandle").any()
    users = calls.with_row_index().filter(pl.col("event").is_not_null())
    users = users.with_columns(life=destroys.cum_sum().over("event")).filter(~destroys)
    users = users.with_columns(event=pl.col("index").min().over("event", "life").rank("dense").cast(pl.Int64))
    recorded = (pl.col("kind") == CallKind.EVENT_RECORD).cum_sum().over("event") > 0
    # A record inside a graph, in another process or before the capture is an unknown edge, not a missing one.
    elsewhere = (pl.col("kind") == CallKind.CAPTURED).any().over("event") | unseen_records
    # So is a record of all the work in a context.
    of_context = pl.col("name").is_in(_CONTEXT_RECORDS)
    latest_of_context = pl.when(of_context | (pl.col("kind") == CallKind.EVENT_RECORD)).then(of_context)
    unknown = (~recorded & elsewhere) | latest_of_context.forward_fill().over("event").fill_null(False)
    users = users.filter(~(pl.col("kind").is_in(_EVENT_USERS) & unknown))
    events = pl.repeat(None, calls.height, dtype=pl.Int64, eager=True).scatter(users["index"], users["event"])
    return calls.with_columns(event=events).filter(~destroys)


def mistimed_ops(spool: Spool) -> int:
    """On a GPU that other processes share, CUPTI can give a graph's node an end before its start."""
    ops = spool.tables[Record.OP]
    return int(((ops["end_ns"] > 0) & (ops["end_ns"] < ops["start_ns"])).sum())


def ops_table(spool: Spool, calls: pl.DataFrame) -> pl.DataFrame:
    """Only finished work: CUPTI gives zeros for the rest. The device is still the process's own `ordinal`."""
    ops = spool.tables[Record.OP].filter(pl.col("start_ns") > 0, pl.col("end_ns") >= pl.col("start_ns"))
    kernel = pl.col("kind") == 0
    moves_nothing = pl.col("kind").is_in([list(_OP_KINDS).index(kind) for kind in (OpKind.HOST_FUNCTION, OpKind.GRAPH)])
    talks = _text(spool, ops["name"], lambda name: kernel_kind(demangle(name)), OPS["kind"])
    ops = ops.with_columns(
        kind=pl.coalesce(pl.when(kernel).then(talks), _choice("kind", list(_OP_KINDS), OPS["kind"])),
        name=pl.coalesce(_text(spool, ops["name"], demangle), _choice("kind", list(_OP_KINDS.values()), OPS["name"])),
        host_memory=_choice("host_memory", _HOST_MEMORY, OPS["host_memory"]),
        bytes=pl.when(~kernel & ~moves_nothing).then("size"),
        blocks=pl.when(kernel).then("size"),
        block_threads=pl.when(kernel).then("block_threads"),
        registers=pl.when(kernel).then("registers"),
        shared_bytes=pl.when(kernel).then("shared_bytes"),
        queue=pl.when(pl.col("channel_type") > 0).then(
            (pl.col("channel_type").cast(pl.Int32) - 1) * _CHANNELS_PER_TYPE + pl.col("channel")
        ),
        correlation=_unless("correlation", 0),
    )
    submitted = calls.filter(pl.col("stream").is_not_null()).unique("correlation", keep="first")
    submitted = submitted.select("correlation", "source", "destination", "context", "stream")
    ops = ops.join(submitted, "correlation", "left", suffix="_of_call", maintain_order="left")
    placed, whole = pl.col("stream") != NO_STREAM, pl.col("correlation").is_unique()
    ops = ops.with_columns(
        *(pl.when(whole).then(_unless(side, 0)) for side in ("source", "destination")),
        *(pl.when(placed).then(key).otherwise(f"{key}_of_call").fill_null(0) for key in ("context", "stream")),
    )
    return _in_stream_order(ops) if spool.noted("sanitizer") else ops


def _in_stream_order(ops: pl.DataFrame) -> pl.DataFrame:
    """Without CUPTI, work has the time of its call. Only host functions have their own, and nothing may pass them."""
    start_ns = pl.max_horizontal("start_ns", (pl.col("end_ns") + 1).shift().cum_max().over("stream"))
    in_order = ops.sort("correlation", maintain_order=True).with_columns(start_ns=start_ns)
    return in_order.with_columns(end_ns=pl.max_horizontal("start_ns", "end_ns"))


def ranges_table(spool: Spool, end_ns: int) -> pl.DataFrame:
    edges = spool.tables[Record.RANGE]
    ends = edges.filter(pl.col("closes") == 1).unique("id", keep="first").select("id", end_ns="time_ns")
    ranges = edges.filter(pl.col("closes") == 0, pl.col("time_ns") <= end_ns).join(ends, "id", "left")
    ranges = ranges.sort("time_ns", "id")
    return ranges.select(
        "tid",
        start_ns="time_ns",
        end_ns=pl.min_horizontal("end_ns", end_ns),
        name=_text(spool, ranges["name"]).fill_null("unnamed"),
        domain=_text(spool, ranges["domain"]),
        closed=(pl.col("end_ns") <= end_ns).fill_null(False),
    )


def streams_table(spool: Spool, ops: pl.DataFrame) -> pl.DataFrame:
    key = ["context", "stream"]
    streams = spool.tables[Record.STREAM].unique(key).with_columns(kind=_choice("kind", _STREAM_KINDS, pl.String()))
    # No call names the streams on which the driver runs a graph's branches.
    internal = ops.filter(pl.col("kind") != OpKind.MIGRATION).select(key).unique().join(streams, key, "anti")
    return pl.concat([streams, internal.with_columns(kind=pl.lit(StreamKind.NON_BLOCKING.value))], how="diagonal").sort(
        key
    )


def devices_table(spool: Spool) -> pl.DataFrame:
    devices = spool.tables[Record.DEVICE]
    devices = devices.with_columns(
        pl.when(pl.selectors.signed_integer() >= 0).then(pl.selectors.signed_integer()),
        name=_text(spool, devices["name"], dtype=pl.String()),
    )
    mig, mps = pl.col("name").str.contains(r"\bMIG\b"), pl.col("mps") > 0
    return devices.with_columns(sharing=pl.when(mig).then(pl.lit("mig")).when(mps).then(pl.lit("mps")))


def threads_table(spool: Spool) -> pl.DataFrame:
    threads = spool.tables[Record.THREAD].sort(pl.col("pthread") == 0, maintain_order=True)  # a name from NVTX wins
    threads = threads.unique("tid", keep="last", maintain_order=True)
    return threads.select("tid", name=_text(spool, threads["name"], dtype=pl.String()))


def overheads_table(spool: Spool) -> pl.DataFrame:
    """Only what held up a thread of the program."""
    threads = spool.tables[Record.THREAD].filter(pl.col("pthread") != 0).unique("pthread", keep="last")
    overheads = spool.tables[Record.OVERHEAD].filter(pl.col("start_ns") > 0, pl.col("end_ns") >= pl.col("start_ns"))
    overheads = overheads.join(threads.select("pthread", "tid"), "pthread").sort("start_ns")
    return overheads.with_columns(name=_text(spool, overheads["name"]))


def laps_table(spool: Spool) -> pl.DataFrame:
    """The steps from the end of tracing until CUPTI has left are neither traced nor untraced, and are left out."""
    laps = spool.tables[Record.LAP].filter(pl.col("marker") == pl.col("marker").last(), (pl.col("traced") == 0).any())
    laps = laps.select(
        start_ns="time_ns", end_ns=pl.col("time_ns").shift(-1).over("traced"), traced=pl.col("traced") > 0
    )
    return laps.drop_nulls()


def policies_table(spool: Spool) -> pl.DataFrame:
    policies = spool.tables[Record.POLICY].with_columns(
        setting=_choice("setting", _SETTINGS, pl.String()),
        scope=_choice("scope", _SCOPES, pl.String()),
        stream=_unless("stream", NO_STREAM),
        correlation=_unless("correlation", 0),
        hit_ratio=pl.col("hit_ratio").cast(pl.Float64).round(6),
    )
    setting = pl.col("setting")
    return policies.with_columns(
        pl.when(setting == "window").then(pl.col("address", "hit_ratio", "persisting")),
        pl.when(setting.is_in(["window", "set_aside", "allocated"])).then("bytes"),
        pl.when(setting == "sync_domain").then("domain"),
        pl.when(setting == "sync_domain_map").then(pl.col("default_domain", "remote_domain")),
    )


def _text(
    spool: Spool, ids: pl.Series, meaning: Callable[[str], str] = str, dtype: pl.DataType = OPS["name"]
) -> pl.Series:
    """Replaces hashes by their texts, applying `meaning` once to each distinct one."""
    known = pl.Series([key for key in ids.unique() if key in spool.texts], dtype=pl.UInt64)
    values = pl.Series([str(meaning(spool.texts[key])) for key in known], dtype=pl.String).cast(dtype)
    rows = ids.replace_strict(known, pl.int_range(len(known), eager=True), default=None, return_dtype=pl.Int64)
    return values.gather(rows.cast(pl.Int64))


def _choice(column: str, values: Sequence[str | None], dtype: pl.DataType) -> pl.Expr:
    """Reads a C enum."""
    texts = pl.Series([value and str(value) for value in values], dtype=pl.String)
    return pl.lit(texts.cast(dtype)).gather(pl.col(column))


def _unless(column: str, none: int) -> pl.Expr:
    return pl.when(pl.col(column) != none).then(column)
