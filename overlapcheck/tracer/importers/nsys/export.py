"""The tables of an nsys export, whichever container holds them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import polars as pl

Shape = Callable[[pl.DataFrame], pl.DataFrame]


class Export(Protocol):
    """Tables without rows are absent from an export, and columns come and go between versions."""

    def columns(self, table: str) -> set[str]:
        """Empty for an absent table."""

    def read(
        self, table: str, numbers: str, texts: str = "", where: str | None = None, shape: Shape | None = None
    ) -> pl.DataFrame:
        """Reads the space-separated columns, with nulls for those absent.

        A number can be a sum or a product of columns, such as "a*b", which is also its name.
        `where` is an SQL condition. `shape` narrows each piece of a long table before the next is read.
        """


def operands(number: str) -> set[str]:
    return set(re.split(r"[*+]", number))


def as_sql(number: str) -> str:
    return re.sub(r"\w+", r'"\g<0>"', number) + f' AS "{number}"'


def typed(table: pl.DataFrame, numbers: Sequence[str], texts: Sequence[str]) -> pl.DataFrame:
    """Gives `table` exactly these columns. A value of another type becomes null."""
    types = {**dict.fromkeys(numbers, pl.Int64), **dict.fromkeys(texts, pl.String)}
    if table.is_empty():
        return pl.DataFrame(schema=types)
    return table.with_columns(
        (pl.col(name).cast(dtype, strict=False) if name in table.columns else pl.lit(None, dtype)).alias(name)
        for name, dtype in types.items()
    ).select(list(types))


def stored_columns(numbers: str) -> list[str]:
    return sorted({name for number in numbers.split() for name in operands(number)})


def evaluated(rows: pl.DataFrame, numbers: str, texts: str, where: str | None, shape: Shape | None) -> pl.DataFrame:
    """What `Export.read` gives, from the stored columns."""
    rows = typed(rows, stored_columns(numbers), texts.split())
    rows = rows.select(*(pl.sql_expr(as_sql(number)) for number in numbers.split()), *texts.split())
    if where:
        rows = rows.filter(pl.sql_expr(where))
    return shape(rows) if shape else rows


@dataclass(frozen=True)
class FrameExport:
    """An export whose tables Polars can scan."""

    tables: Mapping[str, pl.LazyFrame]

    def columns(self, table: str) -> set[str]:
        return set(self.tables[table].collect_schema()) if table in self.tables else set()

    def read(
        self, table: str, numbers: str, texts: str = "", where: str | None = None, shape: Shape | None = None
    ) -> pl.DataFrame:
        present = sorted(self.columns(table) & {*stored_columns(numbers), *texts.split()})
        rows = self.tables[table].select(present).collect() if present else pl.DataFrame()
        return evaluated(rows, numbers, texts, where, shape)
