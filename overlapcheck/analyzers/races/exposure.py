"""Asks whether work that was not fully seen runs beside anything that it could conflict with."""

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Ints, mask_of, pick, where
from overlapcheck.analyzers.races.memory import Memory


def exposed_uses(memory: Memory, vague: Ints, narrow: Bools) -> Ints:
    """Those of the `vague` uses that may meet an unordered use on another stream.

    A vague use may touch any byte of its block, or of its own range where it is `narrow`.
    """
    if not len(vague):
        return vague
    uses = memory.uses
    low, high = uses.low.copy(), uses.high.copy()
    wide = vague[~narrow[vague] & (uses.block[vague] >= 0)]
    low[wide], high[wide] = (memory.blocks[side].to_numpy()[uses.block[wide]] for side in ("low", "high"))
    # Where nothing is known about any pointer of a launch, its writes were not looked for.
    blind = ~uses.observed & ~mask_of(uses.node[~uses.unsure], len(memory.order.nodes))[uses.node]
    columns = {"node": uses.node, "chain": memory.chain, "block": uses.block, "low": low, "high": high}
    table = pl.DataFrame(columns | {"writes": uses.writes | blind, "atomic": uses.atomic}).with_row_index("use")
    table = table.filter(~uses.by_host & ~uses.pageable).filter(pl.col("chain").n_unique().over("block") > 1)
    asking = table.filter(pl.col("use").is_in(pl.Series(vague).cast(pl.UInt32).implode()))
    if asking.is_empty():
        return vague[:0]
    region = ["block", "low", "high", "writes", "atomic"]
    regions = asking.select(region).unique().with_row_index("region")
    rivals = regions.join(table, "block", suffix="_rival").filter(
        pl.col("low") < pl.col("high_rival"),
        pl.col("low_rival") < pl.col("high"),
        pl.col("writes") | pl.col("writes_rival"),
        ~(pl.col("atomic") & pl.col("atomic_rival")),
    )
    asking = asking.join(regions, region).select("region", "node", "chain", key="use")
    return _unordered_keys(memory, asking, rivals.select("region", "node", "chain"))


def concurrent_calls(memory: Memory, calls: Ints) -> Ints:
    """Those of these calls whose work is unordered with some work on another stream."""
    if not len(calls):
        return calls
    order = memory.order
    node, work = order.in_stream[calls], np.unique(pick(order.in_stream, order.activity.ops.call))
    work = work[work >= 0]

    def table(nodes: Ints) -> pl.DataFrame:
        process = order.activity.calls.process[order.nodes.call[nodes]]
        return pl.DataFrame({"region": process, "node": nodes.astype(np.int32), "chain": order.chain[nodes]})

    placed = where(node >= 0)
    concurrent = _unordered_keys(memory, table(node[placed]).with_columns(key=calls[placed]), table(work))
    # A call whose stream is unknown could run beside anything.
    return np.union1d(concurrent, calls[node < 0] if len(work) else concurrent)


def _unordered_keys(memory: Memory, asking: pl.DataFrame, rivals: pl.DataFrame) -> Ints:
    """Both have region, node and chain. On each other chain, the nearest rivals before and after decide."""
    rivals = rivals.select("region", rival_chain="chain", rival="node").unique().sort("rival")
    questions = asking.join(rivals.select("region", "rival_chain").unique(), "region")
    questions = questions.filter(pl.col("chain") != pl.col("rival_chain")).sort("node")
    found = []
    for strategy in ("backward", "forward"):
        nearest = questions.join_asof(
            rivals,
            left_on="node",
            right_on="rival",
            by=["region", "rival_chain"],
            strategy=strategy,
            check_sortedness=False,
        ).drop_nulls("rival")
        node, rival = nearest["node"].to_numpy(), nearest["rival"].to_numpy()
        ordered = memory.observed.precedes(np.minimum(node, rival), np.maximum(node, rival))
        found.append(nearest["key"].to_numpy()[~ordered])
    return np.unique(np.concatenate(found)).astype(np.int32)
