"""Reads the integer columns of a long SQLite table straight from its pages, four times as fast as a query does.

Whatever is unusual raises `Unusual`, and is left to SQLite itself.
"""

import re
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from io import RawIOBase
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from overlapcheck.tracer.importers.nsys import cells

PageNumbers = NDArray[np.int64]

_INTERIOR, _LEAF = 5, 13
_PIECE_BYTES = 4 << 20


class Unusual(Exception):
    pass


@dataclass(frozen=True)
class PagedTable:
    file: Path
    root: int
    page_size: int
    usable: int
    """Of each page. An extension may keep the rest."""
    columns: Sequence[str]

    @staticmethod
    def of(file: Path, database: sqlite3.Connection, table: str) -> "PagedTable":
        described = database.execute("SELECT name, type, pk, hidden FROM pragma_table_xinfo(?)", [table]).fetchall()
        # A key may be stored as the row's id, a generated column not at all, and a whole float as an integer.
        if any(key or hidden or not re.search(r"(?i)int|text", kind) for _, kind, key, hidden in described):
            raise Unusual
        (root,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table]).fetchone()
        (page_size,) = database.execute("PRAGMA page_size").fetchone()
        with file.open("rb") as content:
            reserved = content.read(21)[-1]
        return PagedTable(file, root, page_size, page_size - reserved, [name for name, *_ in described])

    def pieces(self) -> list[PageNumbers]:
        """The leaves, in the order of their rows."""
        unseen = np.ones(self.file.stat().st_size // self.page_size + 1, np.bool_)
        unseen[:2] = False  # pages count from 1, and the first holds the schema

        def claim(numbers: PageNumbers) -> PageNumbers:
            """In a damaged file, a page can be its own descendant."""
            if numbers.max() >= len(unseen) or not unseen[numbers].all() or len(set(numbers.tolist())) < len(numbers):
                raise Unusual
            unseen[numbers] = False
            return numbers

        level = claim(np.array([self.root]))
        with self.file.open("rb", buffering=0) as content:
            while self._read(content, level[:1])[0] != _LEAF:
                level = np.concatenate([claim(self._children(self._read(content, page))) for page in level[:, None]])
        per_piece = _PIECE_BYTES // self.page_size
        return [level[first : first + per_piece] for first in range(0, len(level), per_piece)]

    def read(self, leaves: PageNumbers, wanted: Sequence[str]) -> pl.DataFrame:
        with self.file.open("rb", buffering=0) as content:
            pages = self._read(content, leaves)
        starts = np.arange(len(leaves)) * self.page_size
        rows = int((pages[starts + 3].astype(np.int64) * 256 + pages[starts + 4]).sum())
        if 2 * rows > len(pages):
            raise Unusual
        positions = [self.columns.index(name) for name in wanted]
        slots = np.full(max(positions) + 1, -1, np.int32)
        slots[positions] = np.arange(len(wanted))
        values, present = np.empty((len(wanted), rows), np.int64), np.empty((len(wanted), rows), np.uint8)
        if not cells.decode(
            pages.data, self.page_size, self.usable, slots.data, values.ravel().data, present.ravel().data, rows
        ):
            raise Unusual
        return pl.DataFrame(list(map(_column, wanted, values, present)))

    def _children(self, page: NDArray[np.uint8]) -> PageNumbers:
        """An interior page has a child before each of its keys, and a last one in its header."""
        count = int(page[3]) * 256 + int(page[4])
        if page[0] != _INTERIOR or 12 + 2 * count > self.usable:
            raise Unusual
        places = np.r_[page[12 : 12 + 2 * count].view(">u2"), 8].astype(np.int64)
        if places.max() + 4 > self.usable:
            raise Unusual
        return np.asarray(page[places[:, None] + np.arange(4)].view(">u4")[:, 0], np.int64)

    def _read(self, content: RawIOBase, numbers: PageNumbers) -> NDArray[np.uint8]:
        """Pages that follow each other in the file are read together."""
        pages = np.zeros(len(numbers) * self.page_size + cells.PADDING_BYTES, np.uint8)
        bounds = np.r_[0, np.flatnonzero(np.diff(numbers) != 1) + 1, len(numbers)].tolist()
        for first, after in pairwise(bounds):
            content.seek((int(numbers[first]) - 1) * self.page_size)
            run = pages[first * self.page_size : after * self.page_size]
            if content.readinto(run.data) != len(run):
                raise Unusual
        return pages


def _column(name: str, values: NDArray[np.int64], present: NDArray[np.uint8]) -> pl.Series:
    # A copy, since one column kept from the piece would keep all of the piece in memory.
    column = pl.Series(name, values.copy())
    return column if present.all() else column.set(pl.Series(present == 0), None)
