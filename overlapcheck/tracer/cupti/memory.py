"""Shapes one process's race pass into the `allocations` and `accesses` tables."""

from collections.abc import Mapping, Sequence

import polars as pl

from overlapcheck.trace.kinds import AccessMode
from overlapcheck.trace.model import conform
from overlapcheck.trace.schema import ACCESSES
from overlapcheck.trace.unseen import UnseenReason
from overlapcheck.tracer.cupti.spool import NO_STREAM, Record, Spool

PROBE_KERNEL = "overlapcheck_probe"

_MEMORY = ["device", "device", "device", "managed", "pinned", "pinned"]  # in the order of the collector's BlockKind
_POOLS = ["cuda", "pytorch", "cupy"]
_STREAM_ORDERED = 1
_POINTER_BYTES, _SMALL_STRUCT_BYTES = 8, 64
# Just before their pointers, these kernels' structs have an array of strides whose unused end is never initialised.
_AT_NATIVE = r"(\bat::|2at6)native"  # plain or mangled
_PYTORCH_REDUCTION, _PYTORCH_ELEMENTWISE = _AT_NATIVE + ".{0,2}reduce_kernel", _AT_NATIVE + ".*elementwise_kernel"
_NOTICES = {
    "no_probe": "The GPU had no room for the 32 MiB that show what kernels write, or could not load the kernel for it.",
    "no_pool": "This build of PyTorch does not report its blocks, so a tensor dropped too early is not found.",
    "no_pinned_pool": "This build of PyTorch does not report its pinned blocks, so they are judged by address.",
}

Sites = Mapping[int, int | None]


def race_notices(spools: Sequence[Spool]) -> list[str]:
    return [notice for key, notice in _NOTICES.items() if any(spool.noted(key) for spool in spools)]


def allocations_table(spool: Spool, site_of_stack: Sites) -> pl.DataFrame:
    edges = spool.tables[Record.BLOCK].with_columns(
        site=_site(site_of_stack), stream=pl.when(pl.col("stream") != NO_STREAM).then("stream")
    )
    ends = edges.filter(pl.col("ends") == 1).select(
        "id", end_ns="time_ns", free_tid="tid", free_stream="stream", free_site="site"
    )
    ordered = (pl.col("pool") == 0) & (pl.col("kind") == _STREAM_ORDERED)
    lives = edges.filter(pl.col("ends") == 0).join(ends, "id", "left").sort("time_ns", "id")
    return lives.with_columns(
        start_ns="time_ns",
        memory=pl.lit(pl.Series(_MEMORY)).gather("kind"),
        allocator=pl.when(ordered).then(pl.lit("stream_ordered")).otherwise(pl.lit(pl.Series(_POOLS)).gather("pool")),
    )


def accesses_table(spool: Spool, calls: pl.DataFrame, ops: pl.DataFrame, site_of_stack: Sites) -> pl.DataFrame:
    records = spool.tables[Record.ACCESS]
    watches = records.filter(watched=1).select("correlation", "address", watched=True).unique()
    ranges = records.filter(watched=0).drop("watched").join(watches, ["correlation", "address"], "left")
    ranges = ranges.with_columns(
        pl.when(pl.col("rows") > 1).then(pl.col("rows", "pitch")),
        correlation=pl.when(pl.col("correlation") != 0).then("correlation"),
        site=_site(site_of_stack),
        address=pl.when(pl.col("bytes") > 0).then("address"),
        mode=pl.when(pl.col("bytes") > 0).then(_mode(pl.col("written") == 1)),
        exact=~pl.col("bound"),
        graph_node=pl.when(pl.col("graph_node") > 0).then("graph_node"),
        unseen=pl.lit(pl.Series([None, *map(str, list(UnseenReason)[1:])])).gather("unseen"),
    )
    launches = calls.unique("correlation", keep="last").select("correlation", "tid", time_ns="start_ns")
    arguments = _with_kernel_names(spool.tables[Record.ARGUMENT], ops)
    by_kernels = _kernel_accesses(arguments, ranges["address"].drop_nulls()).join(launches, "correlation")
    kept = ranges.filter(pl.col("correlation").is_null() | pl.col("correlation").is_in(calls["correlation"].implode()))
    unfollowed = calls.select(time_ns="start_ns", unseen=pl.lit(UnseenReason.POOL.value))
    unfollowed = unfollowed.head(bool(spool.noted("no_pool") or spool.noted("no_pinned_pool")))
    parts = (kept, by_kernels.with_columns(observed=False), unfollowed)
    return pl.concat(conform(part, ACCESSES) for part in parts).sort("time_ns", "address", "bytes")


def graph_edges_table(spool: Spool) -> pl.DataFrame:
    return spool.tables[Record.GRAPH_EDGE].with_columns(source=pl.when(pl.col("source") > 0).then("source"))


def _with_kernel_names(arguments: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """A graph's kernels share one correlation, so each is known by a launch of its own, if it had one."""
    launched = ops.select("correlation", "name").join(arguments, "correlation", "semi")
    alone = launched.filter(pl.col("correlation").is_unique())
    named = arguments.select("correlation", "kernel").join(alone, "correlation").unique("kernel")
    names = named.select("kernel", pl.col("name").cast(pl.String))
    return arguments.join(names, "kernel", "left", maintain_order="left")


def _kernel_accesses(arguments: pl.DataFrame, copied: pl.Series) -> pl.DataFrame:
    arguments = _with_trust(arguments.with_columns(changed=pl.col("hull_to") > 0), copied)
    changed, trusted = pl.col("changed"), pl.col("trusted")
    written = arguments.filter(changed, trusted | pl.col("fresh"))
    sure = pl.col("sure_to") > pl.col("sure_from")
    rest = _unchanged(arguments.filter(~changed | ~(trusted | pl.col("fresh"))), written)
    parts = [
        _rows(written.filter(sure), "sure_from", "sure_to", exact=True),
        _rows(written.filter(~sure | (pl.col("scattered") == 1)), "hull_from", "hull_to", exact=False),
        _rows(rest, "skipped", "extent", exact=False, mode=pl.col("mode")),
    ]
    return pl.concat(parts).unique()


def _with_trust(arguments: pl.DataFrame, copied: pl.Series) -> pl.DataFrame:
    """Tells pointers from leftovers. A struct's padding and unused array entries hold whatever the host's stack held:
    old pointers, or half of one beside a number, which points anywhere.
    """
    size, changed, pointer = pl.col("parameter_bytes"), pl.col("changed"), pl.col("pointer")
    only_pointers = pl.len().over("correlation", "kernel", "parameter") * _POINTER_BYTES == size
    plain = (size == _POINTER_BYTES) | only_pointers
    steady = ~(pl.col("held_other").any().over("kernel", "position") | pl.col("freed"))
    known_starts = pl.concat([copied, arguments.filter(plain | changed)["pointer"]]).unique()
    starts_something = (pl.col("offset") == 0) | pointer.is_in(known_starts.implode())
    writes = changed.any().over("kernel", "position")
    arguments = arguments.with_columns(plain=plain, steady=steady, starts=starts_something, writes=writes & steady)
    # Pointers are declared together, or first in their struct.
    position = pl.col("position").cast(pl.Int32)
    output = position.filter(pl.col("writes")).min().over("correlation", "kernel", "parameter", "run")
    beside_output = (
        pl.when(pl.col("name").str.contains(_PYTORCH_REDUCTION))
        .then(pl.col("writes") | (position == output - _POINTER_BYTES))
        .when(pl.col("name").str.contains(_PYTORCH_ELEMENTWISE))
        .then(position >= output)
        .otherwise(output.is_not_null())
    )
    placed = beside_output.fill_null(False) | (position == pl.col("parameter")) | (size <= _SMALL_STRUCT_BYTES)
    trusted = pl.col("plain") | (pl.col("steady") & pl.col("starts") & placed)
    return arguments.with_columns(trusted=trusted).filter(pl.col("trusted") | pl.col("steady") | changed)


def _unchanged(arguments: pl.DataFrame, written: pl.DataFrame) -> pl.DataFrame:
    """An argument that was seen to write anywhere in the run is taken to write here too, with the same values."""
    # With two arguments in one block, as in an in-place addition, a change does not say which of them wrote.
    far = 2 * pl.col("hull_from").cast(pl.Int64) >= pl.col("hull_to") - pl.col("hull_from")
    writers = written.filter("alone", "fresh", "trusted").group_by("kernel", "position").agg(moves=far.any())
    # kernel(in, out, offset) reads the part of `in` that matches the part of `out` it wrote.
    middle = (pl.col("hull_from").cast(pl.Int64) + pl.col("hull_to")) / 2 / pl.col("extent")
    chunked = written.filter(far, "trusted", pl.col("offset") == 0, pl.col("sure_to") > pl.col("sure_from"))
    shares = chunked.group_by("correlation", "kernel").agg(share=middle.first())
    arguments = arguments.join(writers, ["kernel", "position"], "left").join(shares, ["correlation", "kernel"], "left")
    rewrites = pl.col("moves").is_not_null()
    # Where a kernel that writes by offsets changed nothing, there is no telling which chunk it was given.
    lost = (pl.col("moves").any() & pl.col("share").is_null().all()).over("correlation", "kernel")
    known = pl.col("trusted") & pl.col("compared") & ~lost
    skipped = pl.when(~rewrites & (pl.col("offset") == 0)).then(pl.col("share") * pl.col("extent"))
    return arguments.with_columns(
        mode=pl.when(known).then(_mode(rewrites)).otherwise(pl.lit(AccessMode.UNKNOWN.value)),
        skipped=skipped.fill_null(0).cast(pl.Int64),
    )


def _rows(arguments: pl.DataFrame, start: str, end: str, exact: bool, mode: pl.Expr | None = None) -> pl.DataFrame:
    return arguments.with_columns(
        address=pl.col("pointer") + pl.col(start).cast(pl.UInt64),
        bytes=pl.col(end).cast(pl.Int64) - pl.col(start),
        mode=pl.lit(AccessMode.WRITE.value) if mode is None else mode,
        exact=exact,
    ).select("correlation", "pointer", "address", "bytes", "mode", "exact")


def _mode(written: pl.Expr) -> pl.Expr:
    return pl.when(written).then(pl.lit(AccessMode.WRITE.value)).otherwise(pl.lit(AccessMode.READ.value))


def _site(site_of_stack: Sites) -> pl.Expr:
    return pl.col("stack").replace_strict(site_of_stack, default=None, return_dtype=pl.Int32)
