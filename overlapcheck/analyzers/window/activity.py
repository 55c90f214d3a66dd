"""The calls and operations of a window as flat arrays, with dense ids. Times are nanoseconds from `origin_ns`."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import (
    Bools,
    Floats,
    Ints,
    changes,
    inverse,
    is_any,
    largest_by,
    pick,
    previous_in_group,
    run_ids,
    where,
)
from overlapcheck.analyzers.base.ids import CallIds, OpIds
from overlapcheck.analyzers.base.tables import numbers
from overlapcheck.analyzers.window.windows import Selection
from overlapcheck.trace.kinds import NOT_READY, CallKind, HostMemory, OpKind
from overlapcheck.trace.model import Trace

WAITS = (CallKind.STREAM_SYNC, CallKind.EVENT_SYNC, CallKind.DEVICE_SYNC)
QUERIES = (CallKind.STREAM_QUERY, CallKind.EVENT_QUERY)
MEMORY_CALLS = (CallKind.ALLOC, CallKind.FREE, CallKind.HOST_ALLOC, CallKind.HOST_FREE, CallKind.MODULE_LOAD)
TRANSFERS = (OpKind.UPLOAD, OpKind.DOWNLOAD)
KERNELS = (OpKind.KERNEL, OpKind.COMMUNICATION, OpKind.GRAPH)

_LOOKS_BACK = 8
"""Bounds the search for work from before the window, which a loop with no waits would carry back to its start."""


class Boundary(IntEnum):
    """An instance's ends are listed among the calls of its thread, so that the replay moves them."""

    NONE = 0
    BEGIN = 1
    END = 2


@dataclass(frozen=True, eq=False)
class Calls:
    """In order of their start."""

    row: Ints
    process: Ints
    thread: Ints
    start: Floats
    end: Floats
    kind: Ints
    stream: Ints
    event: Ints
    context: Ints
    site: Ints
    instance: Ints
    between: Bools
    """It was made between two instances, and belongs to one of them."""
    boundary: Ints
    previous: CallIds
    """The call before it on its thread."""
    op: OpIds
    """The first operation it submitted."""

    def __len__(self) -> int:
        return len(self.row)

    def real_before(self, calls: CallIds) -> CallIds:
        """The CUDA call before each of these on its thread, or -1. The ends of instances are no calls."""
        before = self.previous[calls]
        while (at_boundary := pick(self.boundary, before, 0) != 0).any():
            before = np.where(at_boundary, self.previous[before], before)
        return before

    def last_to_return(self, candidates: CallIds, waiters: CallIds, by_ns: Floats) -> CallIds:
        """By waiter: the last candidate to return by its time; -1 unless another thread of its process made it."""
        by_end = candidates[np.argsort(self.end[candidates], kind="stable")]
        last = pick(by_end, np.searchsorted(self.end[by_end], by_ns, "right") - 1)
        same_process = pick(self.process, last) == self.process[waiters]
        last[~same_process | (pick(self.thread, last) == self.thread[waiters])] = -1
        return last


@dataclass(frozen=True, eq=False)
class Ops:
    """In order of their start. Page migrations that no call asked for are on no stream, and are left out."""

    row: Ints
    call: CallIds
    process: Ints
    device: Ints
    stream: Ints
    start: Floats
    end: Floats
    kind: Ints
    bytes: Floats
    pageable: Bools
    instance: Ints
    between: Bools

    def __len__(self) -> int:
        return len(self.row)


@dataclass(frozen=True, eq=False)
class Streams:
    id: Ints
    process: Ints
    context: Ints
    kind: Ints
    priority: Ints


@dataclass(frozen=True, eq=False)
class Activity:
    trace: Trace
    selection: Selection
    origin_ns: int
    calls: Calls
    ops: Ops
    streams: Streams

    def op_column(self, column: str, missing: float = -1) -> NDArray[Any]:
        """A column of `trace.ops` for these operations. Names come as their category codes."""
        return numbers(self.trace.ops[column].gather(self.ops.row), missing)

    def ops_of(self, *kinds: OpKind) -> Bools:
        return is_any(self.ops.kind, *kinds)

    def calls_of(self, *kinds: CallKind) -> Bools:
        return is_any(self.calls.kind, *kinds)


def gather_activity(trace: Trace, selection: Selection) -> Activity:
    """Takes the window, and whatever ran before or between its instances that can hold them up."""
    first_ns, last_ns = _reach(trace, selection)
    calls = _with_boundaries(_effective_calls(trace, first_ns, last_ns), selection)
    position = inverse(numbers(calls["row"]), len(trace.calls))
    call_of_op = pick(position, numbers(trace.ops["call"]))
    orphan = pl.col("call").is_null() & (pl.col("end_ns") >= first_ns) & (pl.col("start_ns") <= last_ns)
    ops = (
        trace.ops.select("pid", "device", "context", "stream", "start_ns", "end_ns", "kind", "bytes", "host_memory")
        .with_columns(row=pl.int_range(pl.len(), dtype=pl.Int32), call=pl.Series(call_of_op))
        .filter(
            trace.ops.select(pl.Series(call_of_op >= 0) | (orphan & (pl.col("kind") != OpKind.MIGRATION))).to_series()
        )
        .with_columns(pl.col("stream").fill_null(-1), pl.col("device").fill_null(0))
    )
    ops = _on_launch_streams(ops, calls)
    streams = _streams(trace, calls, ops)
    contexts = streams.select("pid", "context").unique(maintain_order=True)
    processes = pl.concat([_distinct(table.select("pid"), "pid") for table in (calls, ops)]).unique().sort("pid")
    origin_ns = min(first_ns, int(calls["start_ns"][0]))

    def times(table: pl.DataFrame, column: str) -> Floats:
        return (table[column] - origin_ns).cast(pl.Float64).to_numpy()

    thread = _ids(calls, _distinct(calls.select("pid", "tid"), "pid", "tid"))
    previous = previous_in_group(thread)
    start, op_call = times(calls, "start_ns"), numbers(ops["call"])
    instance = np.where(calls["marks"].is_null(), selection.instance_of(calls), numbers(calls["marks"]))
    first_op = inverse(op_call, len(calls))
    between = _between(selection, instance, calls) & calls["marks"].is_null().to_numpy()
    _return_to_previous(selection, instance, between, numbers(calls["kind"]), pick(numbers(ops["kind"]), first_op))
    call_arrays = Calls(
        row=numbers(calls["row"]),
        process=_ids(calls, processes),
        thread=thread,
        start=start,
        end=np.clip(times(calls, "end_ns"), start, pick(start, inverse(previous, len(calls)), np.inf)),
        kind=numbers(calls["kind"]),
        stream=_ids(calls, streams.select("pid", "stream")),
        event=_ids(calls, _distinct(calls.select("pid", "event").drop_nulls(), "pid", "event")),
        context=_ids(calls, contexts),
        site=numbers(calls["site"]),
        instance=instance,
        between=between,
        boundary=numbers(calls["boundary"]),
        previous=previous,
        op=first_op,
    )
    op_instance = pick(instance, op_call)
    op_instance[op_call < 0] = selection.instance_of(ops.filter(op_call < 0).with_columns(tid=pl.lit(None, pl.Int64)))
    op_arrays = Ops(
        row=numbers(ops["row"]),
        call=op_call,
        process=_ids(ops, processes),
        device=numbers(ops["device"]),
        stream=_ids(ops, streams.select("pid", "stream")),
        start=times(ops, "start_ns"),
        end=np.maximum(times(ops, "end_ns"), times(ops, "start_ns")),
        kind=numbers(ops["kind"]),
        bytes=ops["bytes"].fill_null(0).cast(pl.Float64).to_numpy(),
        pageable=is_any(numbers(ops["host_memory"]), HostMemory.PAGEABLE) & is_any(numbers(ops["kind"]), *TRANSFERS),
        instance=op_instance,
        between=np.where(op_call < 0, _between(selection, op_instance, ops), pick(between, op_call, False)),
    )
    stream_arrays = Streams(
        id=numbers(streams["stream"]),
        process=_ids(streams, processes),
        context=_ids(streams, contexts),
        kind=numbers(streams["kind"]),
        priority=numbers(streams["priority"], 0),
    )
    return Activity(trace, selection, origin_ns, call_arrays, op_arrays, stream_arrays)


def _between(selection: Selection, instance: Ints, rows: pl.DataFrame) -> Bools:
    return (instance >= 0) & (rows["start_ns"].to_numpy() < pick(selection.start_ns, instance))


def _return_to_previous(selection: Selection, instance: Ints, between: Bools, kind: Ints, op_kind: Ints) -> None:
    """Waits and downloads straight after an instance collect its results. Only what comes later prepares the next."""
    calls = where(between)
    prepares = calls[(op_kind[calls] >= 0) & ~is_any(op_kind[calls], OpKind.DOWNLOAD)]
    first_preparing = np.full(len(selection), len(instance))
    np.minimum.at(first_preparing, instance[prepares], prepares)
    calls = calls[calls < first_preparing[instance[calls]]]
    collects = calls[is_any(kind[calls], *WAITS) | (op_kind[calls] >= 0)]
    last_collecting = largest_by(instance[collects], collects.astype(np.float64), len(selection))
    calls = calls[calls <= last_collecting[instance[calls]]]
    instance[calls] = previous_in_group(selection.tracks)[instance[calls]]


def _ids(table: pl.DataFrame, distinct: pl.DataFrame) -> Ints:
    """The row of `distinct` that each row of `table` matches."""
    numbered = distinct.with_columns(id=pl.int_range(pl.len(), dtype=pl.Int32))
    keys = table.select(distinct.columns)
    # Neighbouring rows mostly agree, so only the first of each run is looked up.
    begins = changes(*(numbers(column) for column in keys))
    found = keys.filter(begins).join(numbered, distinct.columns, "left", maintain_order="left")
    ids = numbers(found["id"])
    return np.broadcast_to(ids[:1], len(keys)) if len(ids) and ids.min() == ids.max() else ids[run_ids(begins)]


def _distinct(table: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """The first row for each combination of these columns."""
    begins = changes(*(numbers(table[column]) for column in columns))
    return table.filter(begins).unique(columns, keep="first", maintain_order=True)


def _reach(trace: Trace, selection: Selection) -> tuple[int, int]:
    """From the submission of the oldest work that is unfinished when the window opens, to the window's end."""
    first_ns, last_ns = selection.instances.select(pl.col("start_ns").min(), pl.col("end_ns").max()).row(0)
    for _ in range(_LOOKS_BACK):  # that work may itself have waited for older work
        oldest = trace.ops.select(pl.col("call").filter(pl.col("end_ns") > first_ns).min()).item()
        if oldest is None or trace.calls["start_ns"][oldest] >= first_ns:
            break
        first_ns = trace.calls["start_ns"][oldest]
    return first_ns, last_ns


def _effective_calls(trace: Trace, first_ns: int, last_ns: int) -> pl.DataFrame:
    """Calls by what they did: a failed one did nothing, and a loop that polls until success is a wait."""
    starts = trace.calls["start_ns"]
    first, last = int(starts.search_sorted(first_ns, "left")), int(starts.search_sorted(last_ns, "right"))
    kind, result = pl.col("kind"), pl.col("result").fill_null(0)
    calls = trace.calls.drop("name", "correlation")[first:last].with_columns(
        pl.col("tid").fill_null(0), row=pl.int_range(first, last, dtype=pl.Int32)
    )
    if (trace.ops["kind"] == OpKind.COMMUNICATION).any():
        calls = calls.filter(~_of_watchdog())
    unready = kind.is_in(QUERIES) & (result == NOT_READY)
    if calls.select(unready.any()).item():
        calls = _polls_as_waits(calls, unready)
    inert = (result != 0) | kind.is_null() | (kind == CallKind.CAPTURED)
    submitted = np.zeros(len(trace.calls) + 1, np.bool_)
    submitted[numbers(trace.ops["call"])] = True
    calls = calls.with_columns(
        kind=pl.when(inert).then(pl.lit(CallKind.OTHER.value, calls["kind"].dtype)).otherwise(kind),
        submitted=pl.Series(submitted[calls["row"].to_numpy()]),
    )
    long = pl.col("end_ns") - pl.col("start_ns") > tuning.model.NEGLIGIBLE_CALL_NS
    return calls.filter((kind != CallKind.OTHER) | long | pl.col("submitted")).drop("result", "submitted")


def _of_watchdog() -> pl.Expr:
    """The calls of a thread that only polls, as PyTorch's does for NCCL's timeouts. No other thread waits for it."""
    kind = pl.col("kind").fill_null(CallKind.OTHER)
    return (kind.is_in([*QUERIES, CallKind.OTHER]).all() & kind.is_in(QUERIES).any()).over("pid", "tid")


def _polls_as_waits(calls: pl.DataFrame, unready: pl.Expr) -> pl.DataFrame:
    thread, kind = ["pid", "tid"], pl.col("kind")
    same_query = kind.is_in(QUERIES) & pl.all_horizontal(
        pl.col(name).eq_missing(pl.col(name).shift()) for name in ("kind", "event", "stream")
    )
    continues = (same_query & unready.shift()).fill_null(False).over(thread)
    calls = calls.with_columns(continues=continues).with_columns(poll=(~pl.col("continues")).cum_sum().over(thread))
    poll = [*thread, "poll"]
    calls = calls.with_columns(succeeds=(~unready).last().over(poll), began_ns=pl.col("start_ns").first().over(poll))
    waited = pl.col("continues") & ~unready
    as_wait = kind.replace({CallKind.STREAM_QUERY: CallKind.STREAM_SYNC, CallKind.EVENT_QUERY: CallKind.EVENT_SYNC})
    return (
        calls.filter(~(unready & pl.col("succeeds")))
        .with_columns(
            kind=pl.when(waited).then(as_wait).otherwise(kind),
            start_ns=pl.when(waited).then("began_ns").otherwise("start_ns"),
        )
        .drop("continues", "poll", "succeeds", "began_ns")
        .sort("start_ns", maintain_order=True)
    )


def _with_boundaries(calls: pl.DataFrame, selection: Selection) -> pl.DataFrame:
    instances = selection.instances.with_columns(marks=pl.int_range(pl.len(), dtype=pl.Int32))
    if not selection.owners:  # the stretch's end is that of its work, not a point on a thread
        last = calls.select(pl.col("end_ns").max()).item()
        instances = instances.with_columns(end_ns=pl.lit(last, pl.Int64).fill_null(pl.col("start_ns")))
    other = pl.lit(CallKind.OTHER.value, calls["kind"].dtype)
    begins = instances.with_columns(end_ns="start_ns", kind=other, boundary=pl.lit(Boundary.BEGIN.value, pl.Int8))
    ends = instances.with_columns(start_ns="end_ns", kind=other, boundary=pl.lit(Boundary.END.value, pl.Int8))
    marks = pl.concat([begins, ends]).sort("start_ns", "marks", "boundary")
    place = np.searchsorted(calls["start_ns"].to_numpy(), marks["start_ns"].to_numpy(), "left")
    order = np.insert(np.arange(len(calls), dtype=np.uint32), place, np.arange(len(calls), len(calls) + len(marks)))
    return pl.concat([calls, marks], how="diagonal")[order].with_columns(pl.col("boundary").fill_null(0))


def _on_launch_streams(ops: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """The nodes of a graph run on streams of the driver's own, but take their place in the launch's stream."""
    call = ops["call"].to_numpy()
    in_graph = pick(is_any(numbers(calls["kind"]), CallKind.GRAPH_LAUNCH), call, False)
    if not in_graph.any():
        return ops
    stream = ops["stream"].to_numpy().copy()
    launched_on = numbers(calls["stream"])[call[in_graph]]
    stream[in_graph] = np.where(launched_on >= 0, launched_on, stream[inverse(call, len(calls))[call[in_graph]]])
    return ops.with_columns(stream=stream)


def _streams(trace: Trace, calls: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    keys = ["pid", "stream"]
    by_device = pl.col("context").fill_null(-1 - pl.col("device"))
    seen = [ops.select(*keys, by_device), calls.select(*keys, "context").drop_nulls("stream")]
    declared = trace.streams.unique(keys, keep="last").rename({"context": "declared"})
    context = pl.coalesce("context", "declared")
    return (
        pl.concat([_distinct(table, *keys) for table in seen])
        .unique(keys, keep="first", maintain_order=True)
        .join(declared, keys, "left", maintain_order="left")
        .with_columns(context=context.fill_null(context.first().over("pid")).fill_null(0))
    )
