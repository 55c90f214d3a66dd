"""How an nsys export packs its ids and its strings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

NONE = 0xFFFFFFFF
_FIELD = 1 << 24
_MOST_DENSE_IDS = 1 << 18


def pid_of(column: str) -> pl.Expr:
    """A global id packs hardware:8, VM:8, process:24 and thread:24."""
    return (pl.col(column) // _FIELD % _FIELD).cast(pl.Int32).alias("pid")


def tid_of(column: str) -> pl.Expr:
    return (pl.col(column) % _FIELD).alias("tid")


def optional(column: str) -> pl.Expr:
    """Null where the export writes its "none"."""
    return pl.when(pl.col(column) != NONE).then(column)


def small(value: str | pl.Expr) -> pl.Expr:
    return (pl.col(value) if isinstance(value, str) else value).cast(pl.Int32, strict=False)


@dataclass(frozen=True)
class Strings:
    """The `StringIds` table. It also holds the environment and the program's output, so look up only what is used."""

    by_id: Mapping[int, str]

    def decode(self, ids: pl.Series, dtype: pl.DataType, meaning: Callable[[str], str] = str) -> pl.Series:
        """Gives each id the meaning of its string, working once for each distinct id."""
        keys = ids.fill_null(-1).to_numpy()
        if not len(keys) or keys.min() < -1 or keys.max() > _MOST_DENSE_IDS:
            distinct, position = np.unique(keys, return_inverse=True)
        else:  # nsys counts its strings from 0, so a table does what sorting would, several times faster
            is_used = np.bincount(keys + 1) > 0
            distinct, position = np.flatnonzero(is_used) - 1, (np.cumsum(is_used, dtype=np.uint32) - 1)[keys + 1]
        texts = (self.by_id.get(key) for key in distinct.tolist())
        values = pl.Series(ids.name, [None if text is None else str(meaning(text)) for text in texts], dtype)
        return values.gather(position)
