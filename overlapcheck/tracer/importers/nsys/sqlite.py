"""Reads an nsys SQLite export, long tables in parallel pieces: from their pages if they are plain, else by ADBC."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import adbc_driver_manager
import adbc_driver_sqlite
import polars as pl

from overlapcheck.errors import BadTraceError
from overlapcheck.exhaustion import lacks_memory
from overlapcheck.trace.model import Trace
from overlapcheck.tracer.importers.formats import INSTEAD, ROCPROF
from overlapcheck.tracer.importers.nsys import cells
from overlapcheck.tracer.importers.nsys.export import Shape, as_sql, evaluated, operands, stored_columns, typed
from overlapcheck.tracer.importers.nsys.pages import PagedTable, PageNumbers, Unusual
from overlapcheck.tracer.importers.nsys.tables import read_export
from overlapcheck.tracer.importers.source import Source, copy_within, no_room, scratch_folder

_Piece = TypeVar("_Piece")

_PIECE_ROWS = 1 << 16
_MAX_PIECES = 1 << 12
_MAX_THREADS = 8


def read_sqlite(source: Source) -> Trace:
    with source.plain_file() as file, _with_its_log(file, source.path) as settled:
        return read_sqlite_file(settled, source.path, "SQLite export")


def holds_other_tables(file: Path) -> bool:
    """True for a sound database of another program. A damaged one may be an export."""
    try:
        tables = _SqliteExport(file).tables()
    except (sqlite3.Error, UnicodeDecodeError):
        return False
    return bool(tables) and "StringIds" not in tables and not _logs(file)


def _logs(file: Path) -> dict[str, Path]:
    """By suffix. A write-ahead log holds rows that were committed, and a journal undoes some that were not."""
    beside = {suffix: Path(os.path.realpath(file) + suffix) for suffix in ("-wal", "-journal")}
    return {suffix: log for suffix, log in beside.items() if os.path.isfile(log) and os.path.getsize(log)}


@contextmanager
def _with_its_log(file: Path, shown: Path) -> Iterator[Path]:
    """SQLite must write to apply a log, so it does that to a copy."""
    if not (logs := _logs(file)):
        yield file
        return
    with scratch_folder(shown) as folder:
        for suffix, part in {"": file, **logs}.items():
            with part.open("rb") as content:
                copy_within(content, folder / f"export{suffix}", shown)
        try:
            with closing(sqlite3.connect(folder / "export")) as database:
                database.execute("PRAGMA journal_mode = DELETE")
        except (sqlite3.Error, UnicodeDecodeError) as problem:
            is_full = getattr(problem, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            raise (no_room(shown) if is_full else _damaged(shown)) from problem
        yield folder / "export"


def _damaged(shown: Path) -> BadTraceError:
    return BadTraceError(
        f"{shown} is an SQLite database that is damaged or cut short. Copy it again, or export it again."
    )


def read_sqlite_file(file: Path, shown: Path, form: str) -> Trace:
    try:
        export = _SqliteExport(file)
        if export.columns("StringTable") and not export.columns("StringIds"):
            raise BadTraceError(
                f"{shown} was written by nvprof, whose traces overlapcheck does not read. "
                "Record with `nsys profile` or `overlapcheck run`."
            )
        if any(table.startswith("rocpd_") for table in export.tables()):
            raise BadTraceError(f"{shown} {INSTEAD[ROCPROF]}")
        if not export.columns("StringIds"):
            raise BadTraceError(
                f"{shown} is an SQLite database but not an nsys export. "
                "Make one with `nsys export --type sqlite REPORT.nsys-rep`."
            )
        return read_export(export, form)
    except (sqlite3.Error, adbc_driver_manager.Error, UnicodeDecodeError) as problem:  # SQLite quotes a damaged schema
        if lacks_memory(problem):
            raise MemoryError from problem
        raise _damaged(shown) from problem


def _side_by_side(read: Callable[[_Piece], pl.DataFrame], pieces: Sequence[_Piece]) -> pl.DataFrame:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        return pl.concat(pool.map(read, pieces))


class _SqliteExport:
    def __init__(self, file: Path) -> None:
        self._file = file
        # An immutable database takes no lock and makes no journal, so nothing is written beside it.
        self._uri = f"{file.resolve().as_uri()}?mode=ro&immutable=1"
        # Views and virtual tables have no root page. They are left out because they could compute for ever.
        stored = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        with closing(self._connect()) as database:
            names = [name for (name,) in database.execute(stored)]
            self._columns = {
                name: {column for (column,) in database.execute("SELECT name FROM pragma_table_info(?)", [name])}
                for name in names
            }

    def tables(self) -> list[str]:
        return list(self._columns)

    def columns(self, table: str) -> set[str]:
        return self._columns.get(table, set())

    def read(
        self, table: str, numbers: str, texts: str = "", where: str | None = None, shape: Shape | None = None
    ) -> pl.DataFrame:
        def finish(rows: pl.DataFrame) -> pl.DataFrame:
            rows = typed(rows, numbers.split(), texts.split())
            return shape(rows) if shape else rows

        def read_piece(rowids: str) -> pl.DataFrame:
            picks = ", ".join(map(as_sql, number_columns + text_columns))
            query = f"SELECT {picks} FROM {table} WHERE {rowids} AND ({where or 1})"
            rows = None if text_columns else self._fast(query)
            return finish(self._plain(query, number_columns, text_columns) if rows is None else rows)

        number_columns = [number for number in numbers.split() if operands(number) <= self.columns(table)]
        text_columns = [name for name in texts.split() if name in self.columns(table)]
        pieces = self._pieces(table) if number_columns or text_columns else []
        if len(pieces) < 2:
            return read_piece(pieces[0]) if pieces else finish(pl.DataFrame())
        if cells.IS_COMPILED and not text_columns:
            with suppress(Unusual):
                return self._from_pages(table, numbers, texts, where, shape)
        return _side_by_side(read_piece, pieces)

    def _from_pages(self, table: str, numbers: str, texts: str, where: str | None, shape: Shape | None) -> pl.DataFrame:
        with closing(self._connect()) as database:
            paged = PagedTable.of(self._file, database, table)
        stored = [name for name in stored_columns(numbers) if name in paged.columns]

        def read_leaves(leaves: PageNumbers) -> pl.DataFrame:
            return evaluated(paged.read(leaves, stored), numbers, texts, where, shape)

        return _side_by_side(read_leaves, paged.pieces())

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._uri, uri=True)
        database.text_factory = lambda raw: raw.decode(errors="replace")
        return database

    def _pieces(self, table: str) -> list[str]:
        with closing(self._connect()) as database:
            ends = f"SELECT (SELECT min(_rowid_) FROM {table}), (SELECT max(_rowid_) FROM {table})"
            first, last = database.execute(ends).fetchone()
        if first is None:
            return []
        step = max(_PIECE_ROWS, (last - first) // _MAX_PIECES)
        return [f"_rowid_ BETWEEN {low} AND {min(low + step - 1, last)}" for low in range(first, last + 1, step)]

    def _fast(self, query: str) -> pl.DataFrame | None:
        """None unless every value is an integer or null."""
        with (
            adbc_driver_sqlite.connect(self._uri) as database,
            adbc_driver_manager.AdbcConnection(database) as connection,
            adbc_driver_manager.AdbcStatement(connection) as statement,
        ):
            # The first batch is read with the GIL released and its faults are raised, so a piece is one batch.
            statement.set_options(**{"adbc.sqlite.query.batch_rows": str(_PIECE_ROWS + 1)})
            statement.set_sql_query(query)
            try:
                rows = pl.DataFrame(statement.execute_query()[0])
            except (adbc_driver_manager.Error, pl.exceptions.ComputeError):
                return None
            # A copy, since one column kept from the batch would keep all of the batch in memory.
            return rows.select(pl.all() | 0) if set(rows.dtypes) == {pl.Int64} else None

    def _plain(self, query: str, numbers: list[str], texts: list[str]) -> pl.DataFrame:
        """ADBC passes on text that is not UTF-8, which Polars must never be given."""
        picks = [f"""CASE WHEN typeof("{name}") = 'integer' THEN "{name}" END""" for name in numbers]
        picks += [f'CAST("{name}" AS TEXT)' for name in texts]
        schema = {name: pl.Int64 if name in numbers else pl.String for name in numbers + texts}
        with closing(self._connect()) as database:
            rows = database.execute(f"SELECT {', '.join(picks)} FROM ({query})").fetchall()
        return pl.DataFrame(rows, schema, orient="row")
