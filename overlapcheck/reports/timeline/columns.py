"""Packs tables as columns that compress well. `unpackRows` and `unpackTable` in the page undo it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from overlapcheck.reports.aggregation import Span
from overlapcheck.reports.text import printable, shortened

_LONGEST_TEXT = 1000


def columns(rows: pl.DataFrame, *names: str) -> dict[str, Any]:
    """Numbers as they are, and strings as a dictionary."""
    packed: dict[str, Any] = {}
    for name in names:
        if rows[name].dtype.is_numeric() or rows[name].dtype == pl.Boolean:
            packed[name] = rows[name].cast(pl.Int64).to_list()
        else:
            text = rows[name].cast(pl.String).fill_null("")
            words = [page_text(word) for word in text.unique().sort()]
            packed[name] = {"words": words, "codes": (text.rank("dense") - 1).to_list()}
    return packed


def timed_columns(rows: pl.DataFrame, origin_ns: int, *names: str) -> dict[str, Any]:
    """With each start as its distance from the one before."""
    return {
        "start": np.diff(rows["start_ns"].to_numpy(), prepend=origin_ns).tolist(),
        "length": (rows["end_ns"] - rows["start_ns"]).to_list(),
        **columns(rows, *names),
    }


def page_text(text: str) -> str:
    return printable(shortened(text, _LONGEST_TEXT))


def shifted(spans: Sequence[Span], origin_ns: int) -> list[Span]:
    """Times since the epoch do not fit a JavaScript number."""
    return [(int(start - origin_ns), int(end - origin_ns)) for start, end in spans]


def among(column: str, values: Sequence[int]) -> pl.Expr:
    return pl.col(column).cast(pl.Int64).is_in(pl.Series(values, dtype=pl.Int64).implode())
