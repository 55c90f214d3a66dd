import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from overlapcheck.cli import options
from overlapcheck.errors import OverlapcheckError


def export(
    trace: Annotated[Path, typer.Argument(metavar="TRACE", help="Any trace that analyze reads.")],
    perfetto: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .pftrace file for the Perfetto UI.")
    ] = None,
    parquet: Annotated[Path | None, typer.Option(metavar="DIR", help="Write one Parquet file for each table.")] = None,
    range_name: options.RangeOption = None,
    whole: options.WholeOption = False,
    ignore: options.IgnoreOption = None,
    nsys: options.NsysOption = None,
) -> None:
    """Convert a trace and its diagnosis to Perfetto or Parquet."""
    from overlapcheck.analyzers.diagnose import diagnose
    from overlapcheck.cli.delivery import STANDARD_OUTPUT, check_outputs, show_written, working
    from overlapcheck.config import load_config
    from overlapcheck.reports.exports.parquet import write_parquet
    from overlapcheck.reports.exports.perfetto import write_perfetto
    from overlapcheck.tracer.load import load_trace

    if perfetto is None and parquet is None:
        raise OverlapcheckError("Nothing to export to. Give --perfetto FILE, --parquet DIR or both.")
    if STANDARD_OUTPUT in (perfetto, parquet):
        raise OverlapcheckError("An export is binary and cannot go to standard output. Give a name.")
    if parquet is not None and os.path.realpath(parquet) == os.path.realpath(trace):
        raise OverlapcheckError(f"Cannot write {parquet}: it is also the input. Choose another folder.")
    check_outputs([perfetto] if perfetto else [], [trace])
    settings = load_config().settings(range_name, whole, ignore or ())
    loaded = load_trace(trace, nsys=nsys)
    with working(f"Exporting {trace.name}"):
        diagnosis = diagnose(loaded, replace(settings, all_steps=True))
        if parquet is not None:
            write_parquet(diagnosis, parquet)
        if perfetto is not None:
            write_perfetto(diagnosis, perfetto)
    show_written({"Perfetto": perfetto, "Parquet": parquet})
