"""Finds the block of memory that an address belonged to at a given time."""

from bisect import bisect_left, bisect_right

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Ints

STREAM_ORDERED = "stream_ordered"
DRIVER_ALLOCATORS = ("cuda", STREAM_ORDERED)
_ADDRESS_BITS = 52


def flat_address(column: str, pids: pl.Series) -> pl.Expr:
    """Gives each of these processes its own part of one address space."""
    process = pl.col("pid").replace_strict(pids, pl.int_range(len(pids), eager=True), default=-1, return_dtype=pl.Int64)
    return process * (1 << _ADDRESS_BITS) + (pl.col(column) % (1 << _ADDRESS_BITS)).cast(pl.Int64)


def number_blocks(allocations: pl.DataFrame, pids: pl.Series) -> pl.DataFrame:
    """The allocations, with their row as `block`, their flat `low` and `high` addresses, and `pooled`."""
    return allocations.with_columns(
        block=pl.int_range(pl.len(), dtype=pl.Int32),
        low=flat_address("address", pids),
        high=flat_address("address", pids) + pl.col("bytes"),
        pooled=~pl.col("allocator").cast(pl.String).fill_null("cuda").is_in(DRIVER_ALLOCATORS),
    )


def place_in_blocks(accesses: pl.DataFrame, blocks: pl.DataFrame) -> pl.DataFrame:
    """Adds `driver_block`, the innermost `block`, and `dangling` where the driver had taken the memory back."""
    driver, pool = (pl.Series(_latest_holder(accesses, blocks.filter(pooled=pooled))) for pooled in (False, True))

    def of(block: pl.Series, column: str) -> pl.Series:
        return blocks[column].gather(block.replace(-1, None))

    def ended(block: pl.Series) -> pl.Series:
        return (of(block, "end_ns") < accesses["time_ns"]).fill_null(False)

    superseded = ended(pool) & (of(driver, "start_ns") > of(pool, "end_ns")).fill_null(False)
    in_use = (pool >= 0) & ~ended(pool)
    return accesses.with_columns(
        driver_block=pl.when(ended(driver) & in_use).then(-1).otherwise(driver),
        block=pl.when((pool >= 0) & ~superseded & (in_use | ~ended(driver))).then(pool).otherwise(driver),
        dangling=ended(driver) & ~in_use,
    )


def _latest_holder(accesses: pl.DataFrame, blocks: pl.DataFrame) -> Ints:
    """The newest of these blocks, live or freed, that holds each access's first byte. They do not nest."""
    blocks = blocks.filter(pl.col("high") > pl.col("low")).sort("start_ns", maintain_order=True)
    holders = np.full(len(accesses), -1, np.int32)
    if blocks.is_empty():
        return holders
    born = np.searchsorted(blocks["start_ns"].fill_null(-1).to_numpy(), accesses["time_ns"].to_numpy(), "right")
    arrivals, arrived = blocks.select("low", "high", "block").iter_rows(), 0
    lows: list[int] = []
    highs: list[int] = []
    rows: list[int] = []
    for index, (address, due) in enumerate(zip(accesses["low"].to_list(), born.tolist(), strict=True)):
        while arrived < due:
            low, high, row = next(arrivals)
            covered = slice(bisect_right(highs, low), bisect_left(lows, high))
            lows[covered], highs[covered], rows[covered] = (low,), (high,), (row,)
            arrived += 1
        at = bisect_right(highs, address)
        if at < len(lows) and lows[at] <= address:
            holders[index] = rows[at]
    return holders
