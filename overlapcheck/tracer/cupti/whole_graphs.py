"""Fills in the nodes of the graph launches that were timed whole. collector/record/graph_twins.c says which those are.

Such a launch has its own start and end. Between them, its nodes keep the proportions of a typical launch of the same
graph that was timed node by node.
"""

import polars as pl

from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace
from overlapcheck.tracer.cupti.spool import Record, Spool

_IS_WHOLE = pl.col("kind") == OpKind.GRAPH


def with_placed_nodes(ops: pl.DataFrame, spool: Spool, calls: pl.DataFrame) -> pl.DataFrame:
    """A launch stays one operation if no other of its graph has its nodes' records."""
    launches = spool.tables[Record.GRAPH_LAUNCH].join(calls.select("correlation", on_stream="stream"), "correlation")
    of_graphs = ops.join(launches, "correlation", maintain_order="left")
    whole = of_graphs.filter(_IS_WHOLE).select(
        "graph", "correlation", launch_stream="stream", launch_start_ns="start_ns", launch_end_ns="end_ns"
    )
    if whole.is_empty():
        return ops
    nodes = whole.join(_typical_launches(of_graphs.filter(~_IS_WHOLE)), "graph", maintain_order="left_right")
    length_ns = pl.col("launch_end_ns") - pl.col("launch_start_ns")
    nodes = nodes.with_columns(
        start_ns=pl.col("launch_start_ns") + (pl.col("start_share") * length_ns).round().cast(pl.Int64),
        end_ns=pl.col("launch_start_ns") + (pl.col("end_share") * length_ns).round().cast(pl.Int64),
        # The driver runs further branches on streams of its own.
        stream=pl.when(pl.col("stream") == pl.col("on_stream")).then("launch_stream").otherwise("stream"),
        placed=True,
    )
    observed = ops.filter(~pl.col("correlation").is_in(nodes["correlation"].unique().implode()).fill_null(False))
    return pl.concat([observed, nodes.select(*ops.columns, "placed")], how="diagonal")


def _typical_launches(nodes: pl.DataFrame) -> pl.DataFrame:
    """For each graph, the nodes of its launch of median length, with their starts and ends as shares of that."""
    first_ns, last_ns = pl.col("start_ns").min(), pl.col("end_ns").max()
    launches = nodes.group_by("graph", "correlation").agg(count=pl.len(), length_ns=last_ns - first_ns)
    complete = launches.filter(pl.col("count") == pl.col("count").max().over("graph"))  # records can be dropped
    medians = complete.group_by("graph").agg(
        pl.col("correlation").sort_by("length_ns", "correlation").get(pl.len() // 2)
    )
    typical = nodes.join(medians, ["graph", "correlation"], "semi", maintain_order="left")
    length_ns = (last_ns - first_ns).clip(1)
    return typical.with_columns(
        start_share=((pl.col("start_ns") - first_ns) / length_ns).over("graph"),
        end_share=((pl.col("end_ns") - first_ns) / length_ns).over("graph"),
    ).drop("correlation")


def placement_notices(trace: Trace) -> list[str]:
    launches = trace.ops.filter("placed").select("pid", "correlation").n_unique()
    if not launches:
        return []
    return [
        f"{launches:,} of the graph launches were timed whole, which costs less. Their kernels share that time as in "
        "the first launches. `run --graph-nodes` times every kernel."
    ]
