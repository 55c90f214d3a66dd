"""The persisting access-policy windows that kernels ran under, and the set-aside that each had."""

import polars as pl

from overlapcheck.analyzers.model.policies import in_force, launched_kernels, settings_made
from overlapcheck.trace.kinds import CallKind
from overlapcheck.trace.model import Trace

_PERSISTS = pl.col("persisting") & (pl.col("bytes") > 0) & (pl.col("hit_ratio") > 0)
_WINDOW = ["policy", "address", "bytes", "hit_ratio"]
_MOST_SWEPT = 50_000


def kernels_with_windows(trace: Trace) -> pl.DataFrame:
    """`launched_kernels` with `policy`, `address`, `bytes`, `hit_ratio` and `demand_bytes`, null without a window.

    No record ties a window to a graph's node, so each node appears once for each window that went into a graph.
    """
    kernels = launched_kernels(trace)
    direct = kernels.hstack(in_force(trace, kernels, "window").select(pl.when(_PERSISTS).then(pl.col(_WINDOW))))
    nodes = kernels.filter("in_graph").join(_carried_into_graphs(trace), ["pid", "device"], "left")
    kernels = pl.concat([direct.filter(~pl.col("in_graph")), nodes]).sort("call", maintain_order=True)
    limits = settings_made(trace, "set_aside").select("pid", "device", "call", set_aside_bytes="bytes")
    kernels = kernels.join_asof(limits, on="call", by=["pid", "device"], check_sortedness=False)
    return kernels.with_columns(demand_bytes=pl.col("bytes") * pl.col("hit_ratio"))


def _carried_into_graphs(trace: Trace, most: int = 8) -> pl.DataFrame:
    """Windows set on a node, and those that a stream had while launches were captured."""
    made = settings_made(trace, "window").filter(~pl.col("refused"))
    captured = trace.calls.with_row_index("row").filter(kind=CallKind.CAPTURED).select("pid", "row")
    of_streams = made.filter(scope="stream").with_columns(until=pl.col("call").shift(-1).over("pid", "stream"))
    of_streams = of_streams.with_columns(row=pl.col("call").clip(0).cast(pl.UInt32))
    next_captured = captured.with_columns(captured="row")
    of_streams = of_streams.join_asof(next_captured, on="row", by="pid", strategy="forward", check_sortedness=False)
    inherited = of_streams.filter(pl.col("captured") < pl.col("until").fill_null(len(trace.calls)))
    carried = pl.concat([made.filter(scope="graph_node"), inherited.select(made.columns)]).sort("policy")
    latest = carried.unique(["pid", "address"], keep="last", maintain_order=True)
    return latest.filter(_PERSISTS).tail(most).select("pid", "device", *_WINDOW)


def most_crowded(uses: pl.DataFrame) -> pl.DataFrame:
    """Of one device's kernels with windows, those running together that ask the most of the set-aside.

    Windows that overlap in memory hold the same lines, so only the largest of them counts.
    """
    uses = uses.filter(~pl.col("in_graph")).sort("start_ns").head(_MOST_SWEPT)
    if uses["stream"].n_unique() < 2:
        return uses.clear()
    start, end, address, size, demand, stream = (
        uses[name].to_list() for name in ("start_ns", "end_ns", "address", "bytes", "demand_bytes", "stream")
    )
    latest: dict[int, int] = {}
    worst: list[int] = []
    for use in range(len(uses)):
        latest = {key: other for key, other in latest.items() if end[other] > start[use]} | {stream[use]: use}
        apart: list[int] = []
        for one in sorted(latest.values(), key=lambda one: -demand[one]):
            if all(address[one] >= address[o] + size[o] or address[o] >= address[one] + size[one] for o in apart):
                apart.append(one)
        if len(apart) > 1 and sum(demand[one] for one in apart) > sum(demand[one] for one in worst):
            worst = apart
    return uses[worst].sort("policy") if worst else uses.clear()


def after_last_use(trace: Trace, kernels: pl.DataFrame) -> pl.DataFrame:
    """Of one device's kernels, the unrelated ones that ran while the last window's lines still persisted.

    A kernel that also ran between uses of a window is what the window protects its data from.
    """
    uses = kernels.filter(pl.col("policy").is_not_null())
    first, last = uses.row(0, named=True), uses.row(-1, named=True)
    if not last["set_aside_bytes"]:
        return kernels.clear()
    address, size = pl.col("address"), pl.col("bytes")
    over_it = (size > 0) & (address < last["address"] + last["bytes"]) & (address + size > last["address"])
    releases = pl.concat(
        [
            settings_made(trace, "reset"),
            settings_made(trace, "set_aside").filter(bytes=0),
            settings_made(trace, "window").filter(~pl.col("persisting"), over_it),
        ]
    ).filter(~pl.col("refused"), pl.col("call") > last["call"], pid=last["pid"], device=last["device"])
    related = kernels.filter(pl.col("call").is_between(first["call"], last["call"]))["name"].unique()
    return kernels.filter(
        pl.col("call").is_between(last["call"], min(releases["call"], default=len(trace.calls)), "none"),
        pl.col("start_ns") >= last["end_ns"],
        ~pl.col("name").is_in(related.implode()),
    )
