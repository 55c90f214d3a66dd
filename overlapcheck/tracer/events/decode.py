"""Turns the journals that the events recorder left in a folder into a trace."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from overlapcheck.trace.kinds import CallKind, HostMemory, Lack, Library, OpKind
from overlapcheck.trace.model import Trace, TraceInfo, conform, make_trace
from overlapcheck.trace.names import call_kind
from overlapcheck.trace.schema import DEVICES
from overlapcheck.tracer.events.clock import fit_clock
from overlapcheck.tracer.events.injected.journal import FIELDS, STOPPED_SUFFIX, SUFFIX
from overlapcheck.tracer.events.starts import rebuild_starts
from overlapcheck.tracer.source.sites import python_sites
from overlapcheck.tracer.steps.decode import step_ranges

_TEXT, _ADDRESS = pl.String(), pl.UInt64()
_TYPES = {"name": _TEXT, "kind": _TEXT, "domain": _TEXT, "host_memory": _TEXT, "captured": pl.Boolean()}
_TYPES |= {"source": _ADDRESS, "destination": _ADDRESS}
_BRACKET_BLUR_NS = 20_000


@dataclass(frozen=True)
class _Journal:
    """One process's records, by kind."""

    records: dict[str, list[list[Any]]]
    stopped: bool

    def named(self, kind: str) -> list[dict[str, Any]]:
        return [dict(zip(FIELDS[kind], record, strict=True)) for record in self.records[kind]]

    @property
    def process(self) -> dict[str, Any]:
        return self.named("process")[0]


def decode_events(folder: Path) -> Trace:
    files = sorted(path for path in folder.iterdir() if path.suffix in (SUFFIX, STOPPED_SUFFIX))
    found = [_read_journal(path) for path in files]
    journals = [journal for journal in found if journal.records["process"]]
    if not journals:
        return make_trace(_info(found, pl.DataFrame(), pl.DataFrame()))
    contexts, devices = _devices(journals)
    stacks, sites = _sites(journals)
    calls = _calls(_table(journals, "call"), stacks)
    ops = _ops(_table(journals, "op"), calls, contexts, devices, _launches_block(journals))
    last_ns = pl.concat([calls["end_ns"], ops["end_ns"]]).max()
    ranges = _ranges(_table(journals, "open"), _table(journals, "close"), last_ns)
    ranges = pl.concat([ranges, *_steps(journals, calls, ops)], how="diagonal_relaxed")
    origin_ns = pl.concat([calls["start_ns"], ranges["start_ns"]]).min()
    from_origin = pl.col("start_ns", "end_ns") - pl.lit(origin_ns, pl.Int64)
    return make_trace(
        _info(found, calls, ops),
        calls=calls.with_columns(from_origin),
        ops=ops.with_columns(from_origin),
        ranges=ranges.with_columns(from_origin),
        streams=_table(journals, "stream").with_columns(priority=0),  # PyCUDA cannot set one
        devices=devices,
        sites=sites,
        threads=_table(journals, "thread").unique(["pid", "tid"], maintain_order=True),
    )


def _read_journal(path: Path) -> _Journal:
    records: dict[str, list[list[Any]]] = {kind: [] for kind in FIELDS}
    with path.open("rb") as file:
        for line in file:
            try:
                batch = json.loads(line)
            except ValueError:  # the process died, or the disk filled, inside this line
                break
            for kind, *values in batch:
                records[kind].append(values)
    return _Journal(records, stopped=path.suffix == STOPPED_SUFFIX)


def _table(journals: Sequence[_Journal], kind: str) -> pl.DataFrame:
    """Every process's records of one kind."""
    schema = {name: _TYPES.get(name, pl.Int64()) for name in FIELDS[kind]}
    tables = []
    for journal in journals:
        columns: list[Any] = list(zip(*journal.records[kind], strict=True)) or [()] * len(schema)
        table = pl.DataFrame(
            pl.Series(name, [_encodable(value) for value in column] if dtype == _TEXT else list(column), dtype)
            for (name, dtype), column in zip(schema.items(), columns, strict=True)
        )
        tables.append(table.with_columns(pid=pl.repeat(journal.process["pid"], pl.len(), dtype=pl.Int64)))
    return pl.concat(tables)


def _encodable(text: str | None) -> str | None:
    """A label made from a file name can hold lone surrogates."""
    return text if text is None or text.isascii() else text.encode(errors="replace").decode()


def _devices(journals: Sequence[_Journal]) -> tuple[dict[tuple[int, int], int], pl.DataFrame]:
    """The device of each process's contexts, and the devices table."""
    gpus: dict[int, dict[str, Any]] = {}
    contexts = {}
    for journal in journals:
        for context in journal.named("context"):
            gpu = gpus.setdefault(context["gpu"], {"device": len(gpus), **context["properties"]})
            contexts[journal.process["pid"], context["context"]] = gpu["device"]
    return contexts, conform(pl.DataFrame(list(gpus.values())), DEVICES)


def _sites(journals: Sequence[_Journal]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The site of each process's stacks, and the sites table."""
    keys = [(journal.process["pid"], stack) for journal in journals for stack, _ in journal.records["stack"]]
    stacks = [[tuple(frame) for frame in frames] for journal in journals for _, frames in journal.records["stack"]]
    first = min((journal.process for journal in journals), key=lambda process: process["started_s"])
    sites = python_sites(stacks, Path(first["folder"]), first["started_s"])
    rows = [(*key, row) for key, row in zip(keys, sites.rows, strict=True)]
    return pl.DataFrame(rows, dict.fromkeys(["pid", "stack", "site"], pl.Int64), orient="row"), sites.table


def _calls(calls: pl.DataFrame, stacks: pl.DataFrame) -> pl.DataFrame:
    kinds = {name: call_kind(name).value for name in calls["name"].unique()}
    kind = pl.col("name").replace_strict(kinds, default=None, return_dtype=pl.String)
    # The garbage collector can free a buffer in the middle of another call, but calls on one thread must not nest.
    following_ns = pl.col("start_ns").shift(-1).over("pid", "tid")
    return (
        calls.join(stacks, on=["pid", "stack"], how="left")
        .sort("start_ns", maintain_order=True)
        .with_columns(
            kind=pl.when("captured").then(pl.lit(CallKind.CAPTURED.value)).otherwise(kind),
            end_ns=pl.min_horizontal("end_ns", following_ns),
        )
    )


def _launches_block(journals: Sequence[_Journal]) -> list[int]:
    """The processes that ran with CUDA_LAUNCH_BLOCKING."""
    processes = (journal.process for journal in journals)
    return [p["pid"] for p in processes if p["cuda_environment"].get("CUDA_LAUNCH_BLOCKING", "0") not in ("", "0")]


def _ops(
    brackets: pl.DataFrame,
    calls: pl.DataFrame,
    contexts: dict[tuple[int, int], int],
    devices: pl.DataFrame,
    launches_block: list[int],
) -> pl.DataFrame:
    if brackets.is_empty():
        return brackets.with_columns(start_ns=pl.col("marked_ns"), end_ns=pl.col("marked_ns"))
    parts = [
        _on_host_clock(part).with_columns(device=pl.lit(contexts[pid, context], pl.Int32))
        for (pid, context), part in brackets.partition_by("pid", "context", as_dict=True).items()
    ]
    submissions = calls.select("pid", "correlation", call_kind="kind", call_ns=pl.col("end_ns") - pl.col("start_ns"))
    ops = pl.concat(parts).join(submissions, on=["pid", "correlation"], how="left", maintain_order="left")

    kind, pageable = pl.col("kind"), pl.col("host_memory").eq_missing(HostMemory.PAGEABLE)
    synchronous = pl.col("call_kind").eq_missing(CallKind.COPY_SYNC)
    blocking_launch = (kind == OpKind.KERNEL) & pl.col("pid").is_in(launches_block)
    # These calls return once their work is done, so the closing event is recorded late.
    done_on_return = (
        blocking_launch
        | ((kind == OpKind.DOWNLOAD) & (synchronous | pageable))
        | ((kind == OpKind.UPLOAD) & synchronous & ~pageable)
    )
    # A kernel starts no earlier than its launch returns, which takes milliseconds when its code is loaded lazily.
    submitted_ns = pl.when((kind == OpKind.KERNEL) & ~blocking_launch).then("returned_ns").otherwise("called_ns")
    ops = ops.with_columns(
        ready_ns=pl.max_horizontal("ready_ns", submitted_ns),
        end_ns=pl.when(done_on_return).then(pl.min_horizontal("end_ns", "returned_ns")).otherwise("end_ns"),
    )
    return rebuild_starts(ops, devices)


def _on_host_clock(brackets: pl.DataFrame) -> pl.DataFrame:
    clock = fit_clock(
        [*brackets["marked_ns"], *brackets["returned_ns"]], [*brackets["ready_gpu_ns"], *brackets["end_gpu_ns"]]
    )

    def on_host(column: str) -> pl.Expr:
        return pl.col(column) + clock.offset_ns + (pl.col(column) * clock.drift).round().cast(pl.Int64)

    return brackets.with_columns(ready_ns=on_host("ready_gpu_ns"), end_ns=on_host("end_gpu_ns"))


def _ranges(opened: pl.DataFrame, closed: pl.DataFrame, last_ns: Any) -> pl.DataFrame:
    ranges = opened.join(closed, on=["pid", "range"], how="left", maintain_order="left")
    trace_end_ns = pl.max_horizontal(pl.col("start_ns").max(), pl.col("end_ns").max(), pl.lit(last_ns, pl.Int64))
    return ranges.with_columns(closed=pl.col("end_ns").is_not_null(), end_ns=pl.col("end_ns").fill_null(trace_end_ns))


def _steps(journals: Sequence[_Journal], calls: pl.DataFrame, ops: pl.DataFrame) -> Iterator[pl.DataFrame]:
    submitting = calls.join(ops, ["pid", "correlation"], "semi")
    for journal in journals:
        pid, folder = journal.process["pid"], Path(journal.process["folder"])
        markers = [(marker, description) for marker, description in journal.records["marker"]]
        submitted_ns = submitting.filter(pid=pid)["start_ns"].to_numpy()
        if (steps := step_ranges(_table([journal], "boundary"), markers, submitted_ns, folder)) is not None:
            yield steps.with_columns(pid=pid)


def _info(journals: Sequence[_Journal], calls: pl.DataFrame, ops: pl.DataFrame) -> TraceInfo:
    lacks = {Lack.HARDWARE_QUEUES: "The events recorder cannot see hardware queues. --recorder cupti records them."}
    if ops.is_empty():
        lacks[Lack.GPU_ACTIVITY] = (
            "The events recorder sees only PyCUDA, in Python 3.10 or later started without -E, -I or -S. "
            "Check that the capture covers GPU work, or record with --recorder cupti."
        )
    incomplete = None
    if any(journal.stopped for journal in journals):
        incomplete = "the recording could not be written further: the disk is probably full"
    elif not all(journal.records["end"] for journal in journals):
        incomplete = "a process ended before it had written its last records"
    processes = [process for journal in journals for process in journal.named("process")]
    overhead_ns = 0
    if not ops.is_empty():
        overhead_ns = ops.select((pl.col("call_ns") - pl.col("returned_ns") + pl.col("called_ns")).median()).item() or 0
    return TraceInfo(
        source="events recorder",
        library=Library.PYCUDA,
        lacks=lacks,
        incomplete=incomplete,
        dropped_records=sum(count for journal in journals for (count,) in journal.records["dropped"]),
        cuda_environment={name: value for process in processes for name, value in process["cuda_environment"].items()},
        call_overhead_ns=round(overhead_ns),
        notices=tuple(_notices(journals, calls, ops)),
    )


def _notices(journals: Sequence[_Journal], calls: pl.DataFrame, ops: pl.DataFrame) -> list[str]:
    notices = []
    if unseen := sorted({name for journal in journals for (names,) in journal.records["end"] for name in names}):
        notices.append(
            f"The program also imports {' and '.join(unseen)}, whose GPU work the events recorder does not see. "
            "--recorder cupti records it."
        )
    if not calls.is_empty() and calls["captured"].any():
        notices.append("The events recorder does not see launches of CUDA graphs. --recorder cupti records them.")
    if not ops.is_empty() and ops.select((pl.col("end_ns") - pl.col("start_ns")).mean()).item() < _BRACKET_BLUR_NS:
        notices.append(
            "Operations this short read too long when timed with CUDA events. --recorder cupti times them exactly."
        )
    return notices
