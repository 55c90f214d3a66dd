"""The reader of SQLite's pages gives what SQLite gives, or declines."""

import random
import sqlite3
from contextlib import closing, suppress

import polars as pl
import pytest

from overlapcheck.tracer.importers.nsys import pages
from overlapcheck.tracer.importers.nsys.pages import PagedTable, Unusual

COLUMNS = "a INTEGER, label TEXT, b INTEGER, c INTEGER"


def random_rows(count):
    chance = random.Random(count)

    def number():
        bits = chance.choice([0, 7, 15, 23, 31, 47, 63])
        return chance.choice([None, 0, 1, -(1 << bits), (1 << bits) - 1, chance.randrange(-(1 << bits), 1 << bits)])

    return [(number(), chance.choice([None, "é" * chance.randrange(28)]), number(), number()) for _ in range(count)]


def database_of(folder, rows, columns=COLUMNS, page_size=512, then=""):
    file = folder / "table.sqlite"
    with closing(sqlite3.connect(file)) as database:
        database.executescript(f"PRAGMA page_size = {page_size}; CREATE TABLE t ({columns});")
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows)
        database.executescript(then)
    return file


def opened(file):
    with closing(sqlite3.connect(file)) as database:
        return PagedTable.of(file, database, "t")


def rows_of(table, wanted=("c", "a", "b")):
    return pl.concat(table.read(leaves, wanted) for leaves in table.pieces()).rows()


@pytest.mark.parametrize(("count", "page_size"), [(0, 512), (3, 512), (6000, 512), (3000, 4096), (6000, 65536)])
@pytest.mark.parametrize(
    "then",
    ["", "DELETE FROM t WHERE rowid % 3", "UPDATE t SET rowid = -rowid * 1234567890123 WHERE rowid % 2"],
    ids=["appended", "thinned", "reordered"],
)
def test_integers_and_nulls_come_out_as_sqlite_gives_them(tmp_path, monkeypatch, count, page_size, then):
    monkeypatch.setattr(pages, "_PIECE_BYTES", 1 << 16)
    file = database_of(tmp_path, random_rows(count), page_size=page_size, then=then)
    with closing(sqlite3.connect(file)) as database:
        assert rows_of(opened(file)) == database.execute("SELECT c, a, b FROM t ORDER BY rowid").fetchall()


@pytest.mark.parametrize(
    ("row", "columns", "then"),
    [
        ((1.5, "", 2, 3), COLUMNS, ""),
        (("one", "", 2, 3), COLUMNS, ""),
        ((1, "long" * 20, 2, 3), COLUMNS, ""),
        ((1, "overflows" * 200, 2, 3), COLUMNS, ""),
        ((1, "", 2, 3), "a INTEGER PRIMARY KEY, label TEXT, b INTEGER, c INTEGER", ""),
        ((1, "", 2, 3), "a REAL, label TEXT, b INTEGER, c INTEGER", ""),
        ((1, "", 2, 3), "a INTEGER, label TEXT, b INTEGER, d INTEGER", "ALTER TABLE t ADD c INTEGER DEFAULT 7"),
    ],
)
def test_anything_else_is_left_to_sqlite(tmp_path, row, columns, then):
    with pytest.raises(Unusual):
        rows_of(opened(database_of(tmp_path, [row], columns, then=then)))


def test_damaged_pages_are_read_or_declined(tmp_path):
    file = database_of(tmp_path, random_rows(300))
    table, sound, chance, read = opened(file), file.read_bytes(), random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(sound)
        page = chance.randrange(1, len(sound) // 512)
        for _ in range(3):
            damaged[page * 512 + chance.randrange(chance.choice([16, 512]))] = chance.choice([0, 2, 5, 127, 128, 255])
        file.write_bytes(damaged)
        with suppress(Unusual):
            read += all(len(row) == 3 for row in rows_of(table))
    assert 0 < read < 400
