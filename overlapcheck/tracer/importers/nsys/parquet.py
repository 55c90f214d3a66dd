"""Reads an nsys Parquet export: a folder with one file for each table."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from overlapcheck.errors import BadTraceError
from overlapcheck.trace.model import Trace
from overlapcheck.tracer.importers.nsys.export import FrameExport, Shape
from overlapcheck.tracer.importers.nsys.tables import read_export
from overlapcheck.tracer.importers.source import expansion_limit, open_source, too_many_rows

_TABLE_FILE = re.compile(r"(\w{1,100})\.parquet(\.(gz|xz|zst|bz2))?")
_BYTES_PER_VALUE = 8


def read_parquet_folder(folder: Path) -> Trace:
    with ExitStack() as stack:
        files = {
            name[1]: stack.enter_context(stack.enter_context(open_source(file)).plain_file())
            for file in folder.iterdir()
            if (name := _TABLE_FILE.fullmatch(file.name)) and file.is_file()
        }
        if "StringIds" not in files:
            raise BadTraceError(
                f"{folder} has no StringIds.parquet, so it is not a whole nsys export. "
                "Make one with `nsys export --type parquetdir REPORT.nsys-rep`."
            )
        # Polars takes no path that is not UTF-8, but it takes any open file.
        tables = {table: pl.scan_parquet(stack.enter_context(file.open("rb"))) for table, file in files.items()}
        return read_export(_ParquetExport(tables, files, folder), "Parquet export")


@dataclass(frozen=True)
class _ParquetExport(FrameExport):
    """Checks a table's size, which its file's footer gives, before any of it is decoded."""

    files: Mapping[str, Path]
    folder: Path

    def read(
        self, table: str, numbers: str, texts: str = "", where: str | None = None, shape: Shape | None = None
    ) -> pl.DataFrame:
        if table in self.tables:
            rows = self.tables[table].select(pl.len()).collect().item()
            limit = expansion_limit(self.files[table])
            if rows * len(f"{numbers} {texts}".split()) * _BYTES_PER_VALUE > limit:
                raise too_many_rows(self.folder / f"{table}.parquet", rows, limit)
        return super().read(table, numbers, texts, where, shape)
