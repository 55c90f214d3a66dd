"""A trace: what one run did on the host and the GPU, whatever recorded it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from overlapcheck.trace.kinds import Lack, Library
from overlapcheck.trace.schema import TABLES, Columns

_SORTED_BY = dict.fromkeys(["calls", "ops", "ranges", "samples", "collections"], "start_ns") | {"accesses": "time_ns"}


@dataclass(frozen=True)
class TraceInfo:
    """What is known of a trace as a whole."""

    source: str
    """What made it, for display: "cupti recorder", "nsys 2025.3 SQLite export"."""
    program: str | None = None
    """The recorded program's file name, without folders or arguments."""
    library: Library = Library.CUDA
    lacks: Mapping[Lack, str] = field(default_factory=dict)
    """Each part that was not captured, with the capture option that would add it."""
    incomplete: str | None = None
    """Why the recording stopped early."""
    dropped_records: int = 0
    cuda_environment: Mapping[str, str] = field(default_factory=dict)
    """CUDA_LAUNCH_BLOCKING and CUDA_DEVICE_MAX_CONNECTIONS where set, and nothing else."""
    call_overhead_ns: int = 0
    """Typical time that the profiler added to each submitting call; 0 if unknown."""
    race_pass: bool = False
    """Memory accesses were recorded. The times of such a run are not the program's own."""
    rank: int | None = None
    notices: tuple[str, ...] = ()
    """Sentences that the user should read beside any result."""
    world_size: int | None = None
    """How many ranks its job has."""


@dataclass(frozen=True, eq=False)
class Trace:
    """Polars tables with the columns of `overlapcheck.trace.schema`. Build one with `make_trace`."""

    info: TraceInfo
    calls: pl.DataFrame
    ops: pl.DataFrame
    ranges: pl.DataFrame
    streams: pl.DataFrame
    devices: pl.DataFrame
    sites: pl.DataFrame
    threads: pl.DataFrame
    overheads: pl.DataFrame
    allocations: pl.DataFrame
    accesses: pl.DataFrame
    policies: pl.DataFrame
    counters: pl.DataFrame
    race_trace: "Trace | None" = None
    """A second run of the same program that recorded memory accesses."""
    samples: pl.DataFrame = field(default_factory=lambda: conform(None, TABLES["samples"]))
    frames: pl.DataFrame = field(default_factory=lambda: conform(None, TABLES["frames"]))
    collections: pl.DataFrame = field(default_factory=lambda: conform(None, TABLES["collections"]))
    processes: pl.DataFrame = field(default_factory=lambda: conform(None, TABLES["processes"]))
    laps: pl.DataFrame = field(default_factory=lambda: conform(None, TABLES["laps"]))
    collectives: pl.DataFrame = field(default_factory=lambda: conform(None, TABLES["collectives"]))
    graph_edges: pl.DataFrame = field(default_factory=lambda: conform(None, TABLES["graph_edges"]))

    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: getattr(self, name) for name in TABLES}


def make_trace(info: TraceInfo, **given: pl.DataFrame) -> Trace:
    """Completes partial tables: adds missing columns as nulls, casts, sorts by time, and links rows to calls."""
    unknown = given.keys() - TABLES.keys()
    if unknown:
        raise TypeError(f"not tables of a trace: {sorted(unknown)}")
    tables = {name: conform(given.pop(name, None), columns) for name, columns in TABLES.items()}
    for name, key in _SORTED_BY.items():
        if not tables[name][key].is_sorted():
            tables[name] = tables[name].sort(key, maintain_order=True)
    for name in ("ops", "accesses", "graph_edges", "policies", "collectives"):
        tables[name] = _link(tables[name], tables["calls"])
    tables["ranges"] = tables["ranges"].with_columns(pl.col("closed").fill_null(True))
    return Trace(info, race_trace=None, **tables)


def conform(table: pl.DataFrame | None, columns: Columns) -> pl.DataFrame:
    """Gives `table` exactly these columns."""
    if table is None or table.is_empty():
        return pl.DataFrame(schema=columns)
    return table.with_columns(
        (pl.col(name).cast(dtype) if name in table.columns else pl.lit(None, dtype)).alias(name)
        for name, dtype in columns.items()
    ).select(list(columns))


def _link(table: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    if table.is_empty():
        return table
    key = pl.col("pid").cast(pl.Int64) * (1 << 40) + pl.col("correlation")
    known = (
        calls.select(key=key, call=pl.int_range(pl.len(), dtype=pl.Int32)).drop_nulls().sort("key", maintain_order=True)
    )
    if known.is_empty():
        return table.with_columns(call=pl.lit(None, pl.Int32))
    wanted = table.select(key).to_series()
    nearest = known[known["key"].search_sorted(wanted, "left").clip(upper_bound=known.height - 1)]
    return table.with_columns(call=pl.when(nearest["key"] == wanted).then(nearest["call"]))
