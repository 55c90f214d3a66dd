"""Decides how far a kernel's pointer is taken to reach.

A pointer's upper bound is the end of its block, which may hold many slices or a library's whole heap. So a pointer
stands for its first byte, and reaches further only on evidence.
"""

import polars as pl

from overlapcheck.analyzers import tuning


def judge_extents(uses: pl.DataFrame) -> pl.DataFrame:
    """Adds four columns.

    - `reach`: the end of the range that is compared with others.
    - `extent`: the end of the data that the pointer plausibly means.
    - `needs`: the share of that data which another access must cover for the two to surely meet.
    - `indexed`: the kernel takes a base pointer and picks its slice by an offset that the trace does not show.
    """
    low, high, guess = pl.col("low"), pl.col("high"), ~pl.col("exact")
    uses = uses.with_columns(pointer=pl.when("by_kernel").then(pl.coalesce("pointer", "low")))
    vouched = uses.filter(~pl.col("unsure"), ~pl.col("by_host"))
    footprints = _footprints(vouched)
    for part, keys in (
        (_next_pointers(vouched), ["block", "pointer"]),
        (_written_from(footprints), ["block", "pointer"]),
        (_slices(vouched, footprints), ["block"]),
        (_pointer_habits(vouched), ["block", "routine"]),
        (_moving_writers(footprints), ["routine"]),
        (_known_ends(uses, footprints), ["block", "low"]),
    ):
        uses = uses.join(part, keys, "left", maintain_order="left")
    one_pointer = (pl.col("pointers") == 1) & (pl.col("slices") > 1)
    launches_if_indexed = pl.max_horizontal(2, tuning.races.LAUNCHES_PER_SLICE_RATIO * pl.col("slices"))
    per_slice = pl.col("launches") / pl.col("rounds") >= launches_if_indexed
    indexed = (guess & (low == pl.col("pointer")) & ((one_pointer & per_slice) | pl.col("moves"))).fill_null(False)
    whole = (guess & one_pointer & pl.col("tiled") & ~pl.col("writes") & ~pl.col("routine_writes")).fill_null(False)
    bound = pl.min_horizontal(high, pl.when(pl.col("next_pointer") > low).then("next_pointer"))
    # A read that was moved to its kernel's slice says nothing of the slices after it.
    first_written = pl.when(~pl.col("writes") & (low == pl.col("pointer"))).then(pl.col("written_from") + 1)
    return uses.with_columns(
        indexed=indexed,
        reach=pl.when(~guess | (whole & ~indexed))
        .then(high)
        .otherwise(pl.max_horizontal(low + 1, pl.when(first_written <= bound).then(first_written))),
        extent=pl.when(~guess)
        .then(high)
        .when(indexed)
        .then(bound)
        .otherwise(pl.min_horizontal(bound, pl.when(pl.col("known_end") > low).then("known_end"))),
        needs=pl.when(indexed)
        .then(tuning.races.WHOLE_SHARE)
        .when(guess & ~whole)
        .then(tuning.races.FAIR_PART_SHARE)
        .otherwise(0.0),
    )


def _next_pointers(uses: pl.DataFrame) -> pl.DataFrame:
    pointers = uses.select("block", "pointer").drop_nulls().unique().sort("block", "pointer")
    same_block = pl.col("block").shift(-1) == pl.col("block")
    return pointers.with_columns(next_pointer=pl.when(same_block).then(pl.col("pointer").shift(-1)))


def _footprints(uses: pl.DataFrame) -> pl.DataFrame:
    """What each operation was seen to do through each pointer, as one range from its first byte to its last."""
    return (
        uses.group_by("node", "block", "pointer", "writes")
        .agg(pl.min("low"), pl.max("high"), pl.any("exact"), pl.first("place", "routine", "block_bytes"))
        .filter(pl.col("exact") | (pl.col("writes") & (pl.col("low") > pl.col("pointer"))))
    )


def _written_from(footprints: pl.DataFrame) -> pl.DataFrame:
    """A change can begin after its pointer, where the first values stay as they were."""
    gap = pl.col("low") - pl.col("pointer")
    longest_head = pl.max_horizontal(tuning.races.UNCHANGED_HEAD_RATIO * _size(), tuning.races.UNCHANGED_HEAD_BYTES)
    late = footprints.filter("writes", gap > 0, gap <= longest_head)
    return late.group_by("block", "pointer").agg(written_from=pl.col("low").max())


def _size() -> pl.Expr:
    return pl.col("high") - pl.col("low")


def _slices(uses: pl.DataFrame, footprints: pl.DataFrame) -> pl.DataFrame:
    """For blocks that are copied or written in parts: how many there are, and whether equal ones fill the block."""
    parts = (
        footprints.filter("exact", _size() < tuning.races.WHOLE_SHARE * pl.col("block_bytes"))
        .group_by("block", "place", "writes", "low")
        .agg(pl.max("high", "block_bytes"), rounds=pl.len())
    )
    span = pl.col("high").max() - pl.col("low").min()
    sliced = (
        parts.group_by("block")
        .agg(
            pl.max("rounds"),
            apart=pl.col("low").max() >= pl.col("high").min(),
            slices=span / _size().median(),
            tiled=(span >= tuning.races.WHOLE_SHARE * pl.col("block_bytes").max())
            & (_size().max() <= tuning.races.EQUAL_SLICES_RATIO * _size().min()),
        )
        .filter("apart")
    )
    readers = uses.filter(~pl.col("exact"), ~pl.col("writes")).group_by("block").agg(read_at=pl.n_unique("low"))
    return sliced.join(readers, "block", "left").select(
        "block", "rounds", "slices", tiled=pl.col("tiled") & (pl.col("read_at") == 1)
    )


def _pointer_habits(uses: pl.DataFrame) -> pl.DataFrame:
    return (
        uses.filter("by_kernel")
        .group_by("block", "routine")
        .agg(pointers=pl.n_unique("pointer"), launches=pl.n_unique("node"), routine_writes=pl.any("writes"))
    )


def _moving_writers(footprints: pl.DataFrame) -> pl.DataFrame:
    """Kernels that wrote separate ranges through one and the same pointer."""
    return (
        footprints.filter("writes", "exact", pl.col("pointer").is_not_null())
        .group_by("routine", "block", "pointer")
        .agg(moves=pl.col("low").max() >= pl.col("high").min())
        .group_by("routine")
        .agg(pl.any("moves"))
    )


def _known_ends(uses: pl.DataFrame, footprints: pl.DataFrame) -> pl.DataFrame:
    """For each first byte of a use: how far the footprints that begin at or before it go, within its block."""
    begins = footprints.select("block", low=pl.coalesce("pointer", "low"), known_end="high")
    return (
        pl.concat([begins, uses.select("block", "low", known_end=pl.lit(0, pl.Int64))])
        .group_by("block", "low")
        .agg(pl.max("known_end"))
        .sort("block", "low")
        .with_columns(pl.col("known_end").cum_max().over("block"))
    )
