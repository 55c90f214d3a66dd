"""Reads Polars tables of millions of rows without copying them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray


def numbers(column: pl.Series, missing: float = -1) -> NDArray[Any]:
    """Enum members and categories come as their codes."""
    if column.dtype == pl.Enum:
        column = column.to_physical().cast(pl.Int8)
    elif column.dtype == pl.Categorical:
        column = column.to_physical().cast(pl.Int32)
    if column.null_count() == len(column) > 0:  # most traces lack several columns, which then take no memory
        return np.broadcast_to(column[:1].fill_null(missing).to_numpy(), len(column))
    return column.fill_null(missing).to_numpy()


def partition(table: pl.DataFrame, keys: Sequence[str]) -> dict[tuple[object, ...], pl.DataFrame]:
    if len(table) and all(table[key].min() == table[key].max() and not table[key].has_nulls() for key in keys):
        return {tuple(table[key][0] for key in keys): table}
    return table.partition_by(list(keys), as_dict=True) if keys else {}
