"""Writes a trace and its diagnosis as a folder of Parquet files, one for each table."""

import io
import os
from dataclasses import fields
from pathlib import Path

import polars as pl

from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.atomic import atomic_write, cannot_write
from overlapcheck.errors import OverlapcheckError
from overlapcheck.exhaustion import lacks_disk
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
        if lacks_disk(problem):
            raise cannot_write(folder, problem) from problem
        if os.path.islink(folder):
            raise OverlapcheckError(
                f"Cannot write {folder}: it is a symbolic link that leads to no folder, or into a loop. Choose another."
            ) from problem
        raise OverlapcheckError(f"Cannot create the folder {folder}: {problem.strerror}. Choose another.") from problem
    for name, table in tables.items():
        content = io.BytesIO()  # Polars would report a full disk as a fault in the data
        table.cast({pl.selectors.enum() | pl.selectors.categorical(): pl.String}).write_parquet(content)
        with atomic_write(folder / f"{name}.parquet") as file:
            file.write(content.getbuffer())
