"""A diagnosis as Polars tables, for the Python API and the Parquet export."""

from dataclasses import astuple, dataclass, field

import polars as pl

from overlapcheck.analyzers.breakdown import break_down
from overlapcheck.analyzers.diagnosis import Diagnosis

_TEXT, _LONG = pl.String(), pl.Int64()
_REASONS: dict[str, pl.DataType] = {
    "op": _LONG,
    "lane": _TEXT,
    "instance": _LONG,
    "cause": _TEXT,
    "waited_for": _LONG,
    "waited_ns": _LONG,
    "critical": pl.Boolean(),
}
_IDLE = {"device": _LONG, "lane": _TEXT, "start_ns": _LONG, "end_ns": _LONG, "cause": _TEXT}
_KERNELS: dict[str, pl.DataType] = {
    "name": _TEXT,
    "operator": _TEXT,
    "count": _LONG,
    "time_ms": pl.Float64(),
    "share": pl.Float64(),
    "work": _TEXT,
    "full_name": _TEXT,
}
_PATH = {"start_ns": _LONG, "end_ns": _LONG, "resource": _TEXT, "op": _LONG}


@dataclass(frozen=True, eq=False)
class Tables:
    """Each table has the same columns for every trace. Those with times are empty where nothing was timed."""

    findings: pl.DataFrame
    """One row a finding: rule, group, severity, confidence, saving_ms, count, file, line, place, message, fix."""
    steps: pl.DataFrame
    """One row an instance of the window: instance, start_ns, end_ns, time_ms."""
    operations: pl.DataFrame
    """The window's kernels and copies: the trace's columns, the engine, the instance, and why each waited."""
    idle: pl.DataFrame
    """Each idle stretch of an engine: device, lane, start_ns, end_ns, cause."""
    critical_path: pl.DataFrame
    """start_ns, end_ns, resource, op (null on the host)."""
    top_kernels: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_KERNELS))
    """Every kernel by GPU time in the window: name, operator, count, time_ms, share, work, full_name."""


def diagnosis_tables(diagnosis: Diagnosis) -> Tables:
    timeline = None if diagnosis.trace.info.race_pass else diagnosis.timeline
    return Tables(
        _findings(diagnosis),
        _steps(diagnosis),
        ops_table(diagnosis),
        _typed(timeline.idle if timeline else None, _IDLE),
        _typed(timeline.critical_path if timeline else None, _PATH),
        pl.DataFrame(map(astuple, break_down(diagnosis).top_kernels()), _KERNELS, orient="row"),
    )


def ops_table(diagnosis: Diagnosis) -> pl.DataFrame:
    """The rows of `Timeline.ops`, in their order, beside the trace's own columns."""
    timeline = None if diagnosis.trace.info.race_pass else diagnosis.timeline
    reasons = _typed(timeline.ops if timeline else None, _REASONS)
    return reasons.hstack(diagnosis.trace.ops[reasons["op"]])


def _typed(table: pl.DataFrame | None, columns: dict[str, pl.DataType]) -> pl.DataFrame:
    if table is None:
        return pl.DataFrame(schema=columns)
    return table.select(pl.col(name).cast(dtype) for name, dtype in columns.items())


def _findings(diagnosis: Diagnosis) -> pl.DataFrame:
    findings = diagnosis.findings
    return pl.DataFrame(
        [
            pl.Series("rule", [found.rule for found in findings], _TEXT),
            pl.Series("group", [found.group for found in findings], _TEXT),
            pl.Series("severity", [str(found.severity) for found in findings], _TEXT),
            pl.Series("confidence", [str(found.confidence) for found in findings], _TEXT),
            pl.Series("saving_ms", [found.saving_ms for found in findings], pl.Float64),
            pl.Series("count", [found.count for found in findings], _LONG),
            pl.Series("file", [found.location.file for found in findings], _TEXT),
            pl.Series("line", [found.location.line for found in findings], _LONG),
            pl.Series("place", [str(found.location) for found in findings], _TEXT),
            pl.Series("message", [found.message for found in findings], _TEXT),
            pl.Series("fix", [found.fix for found in findings], _TEXT),
        ]
    )


def _steps(diagnosis: Diagnosis) -> pl.DataFrame:
    window = diagnosis.window
    timed = (
        ()
        if diagnosis.trace.info.race_pass
        else zip(window.spans_ns, window.instance_ms, window.elapsed_ms, strict=False)
    )
    rows = [(index, *span, *times_ms) for index, (span, *times_ms) in enumerate(timed)]
    schema = {
        "instance": _LONG,
        "start_ns": _LONG,
        "end_ns": _LONG,
        "time_ms": pl.Float64(),
        "elapsed_ms": pl.Float64(),
    }
    return pl.DataFrame(rows, schema, orient="row")
