"""Reads Polars tables of millions of rows without copying them."""

from collections.abc import Sequence

import polars as pl

from overlapcheck.analyzers.base.arrays import Ints


def codes(column: pl.Series) -> Ints:
    """An integer for each integer, enum member or category, and -1 for null."""
    physical = column.to_physical()
    return (physical if physical.dtype.is_signed_integer() else physical.cast(pl.Int32)).fill_null(-1).to_numpy()


def partition(table: pl.DataFrame, keys: Sequence[str]) -> dict[tuple[object, ...], pl.DataFrame]:
    if len(table) and all(table[key].min() == table[key].max() and not table[key].has_nulls() for key in keys):
        return {tuple(table[key][0] for key in keys): table}
    return table.partition_by(list(keys), as_dict=True) if keys else {}
