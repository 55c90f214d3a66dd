"""Gives the work of a graph's launch the lines that captured it."""

import polars as pl

from overlapcheck.tracer.cupti.spool import Record, Spool
from overlapcheck.tracer.cupti.stacks import Stacks, lend_backward_sites


def with_capture_sites(ops: pl.DataFrame, spool: Spool, stacks: Stacks, process: int) -> pl.DataFrame:
    """`ops` has each operation's `graph_node`, and `process` is the spool's place in `stacks`."""
    nodes = spool.tables[Record.GRAPH_NODE].sort("time_ns", maintain_order=True)
    if nodes.is_empty():
        return ops
    site = pl.col("stack").replace_strict(stacks.site_of_stack[process], default=None, return_dtype=pl.Int32)
    clones = nodes.filter(pl.col("original") != 0)
    # A clone is also reported as created, inside the call that instantiates or copies its graph.
    created = nodes.join(clones, "id", "anti", maintain_order="left").with_columns(site=site)
    created = lend_backward_sites(created, stacks.in_autograd(process))
    site_of_node: dict[int, int | None] = dict(created.select("id", "site").iter_rows())
    for clone, original in clones.select("id", "original").iter_rows():
        site_of_node[clone] = site_of_node.get(original)
    nodes_seen = pl.Series(list(site_of_node), dtype=pl.UInt64)
    sites = pl.Series(list(site_of_node.values()), dtype=pl.Int32)
    return ops.with_columns(capture_site=pl.col("graph_node").replace_strict(nodes_seen, sites, default=None))
