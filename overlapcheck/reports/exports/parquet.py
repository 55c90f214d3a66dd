"""Writes a trace and its diagnosis as a folder of Parquet files, one for each table."""

from dataclasses import fields
from pathlib import Path

import polars as pl

from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.atomic import atomic_write
from overlapcheck.errors import OverlapcheckError
from overlapcheck.reports.tables import diagnosis_tables


def write_parquet(diagnosis: Diagnosis, folder: Path) -> None:
    """Empty tables are written too, so that a query never misses a file and none is left from an earlier export."""
    derived = diagnosis_tables(diagnosis)
    tables = diagnosis.trace.tables() | {field.name: getattr(derived, field.name) for field in fields(derived)}
    referred_to_by_row = {"calls": "call", "ops": "op", "sites": "site", "frames": "frame"}
    for name, row in referred_to_by_row.items():
        tables[name] = tables[name].with_row_index(row)
    try:
        folder.mkdir(exist_ok=True)
    except OSError as problem:
        raise OverlapcheckError(f"Cannot create the folder {folder}: {problem.strerror}. Choose another.") from problem
    for name, table in tables.items():
        with atomic_write(folder / f"{name}.parquet") as file:
            table.cast({pl.selectors.enum() | pl.selectors.categorical(): pl.String}).write_parquet(file)
