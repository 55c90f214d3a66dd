"""Draws one step of several ranks on one axis, with each collective linked across them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.analyzers.jobs.job import Job
from overlapcheck.analyzers.jobs.wording import labels
from overlapcheck.reports.text import duration_ms
from overlapcheck.trace.kinds import OpKind

WIDTH, ROW_HEIGHT, LANE_HEIGHT = 1000, 40, 14
_COMPUTE = [OpKind.KERNEL, OpKind.GRAPH]
_TICKS, _MOST_COLLECTIVES = 4, 400


@dataclass(frozen=True)
class Bar:
    tone: str
    x: float
    y: float
    width: float
    title: str = ""


@dataclass(frozen=True)
class Link:
    """The moment at which a collective's last rank arrived, from the first of its rows to the last."""

    x: float
    top: float
    bottom: float


@dataclass(frozen=True)
class Timelines:
    rows: tuple[tuple[str, bool], ...]
    """Each one's label, and whether it is a straggler's."""
    bars: tuple[Bar, ...]
    links: tuple[Link, ...]
    ticks: tuple[str, ...]
    one_clock: bool

    @property
    def height(self) -> int:
        return ROW_HEIGHT * len(self.rows)


def draw_timelines(job: Job, diagnoses: Mapping[int, Diagnosis]) -> Timelines | None:
    """`diagnoses` is by position in `job.ranks`. Without a common clock, each rank's typical step starts at zero."""
    spans = dict(_spans(job, diagnoses))
    if not spans:
        return None
    length_ns = max(max(end - start for start, end in spans.values()), 1)
    rows = {position: row * ROW_HEIGHT for row, position in enumerate(spans)}
    bars = [
        bar
        for position, (start_ns, end_ns) in spans.items()
        for bar in _work(diagnoses[position], start_ns, end_ns, WIDTH / length_ns, rows[position])
    ]
    waits, links = _collectives(job, rows, WIDTH / length_ns)
    late = {found.rank.identity for found in job.stragglers}
    ranks = [job.ranks[position] for position in spans]
    return Timelines(
        rows=tuple((label, rank.identity in late) for label, rank in zip(labels(job, ranks), ranks, strict=True)),
        bars=(*bars, *waits),
        links=tuple(links),
        ticks=tuple(duration_ms(tick * length_ns / _TICKS / 1e6) if tick else "0" for tick in range(_TICKS + 1)),
        one_clock=job.shown_step is not None,
    )


def _spans(job: Job, diagnoses: Mapping[int, Diagnosis]) -> Iterator[tuple[int, tuple[float, float]]]:
    """The step on each rank's own clock."""
    step = job.shown_step
    for position, diagnosis in diagnoses.items():
        if step and (offset_ns := step.offset_ns[position]) is not None:
            yield position, (step.start_ns - offset_ns, step.end_ns - offset_ns)
        elif not step and diagnosis.window.typical is not None:
            yield position, diagnosis.window.spans_ns[diagnosis.window.typical]


def _work(diagnosis: Diagnosis, start_ns: float, end_ns: float, scale: float, top: float) -> Iterator[Bar]:
    """Operations less than a pixel apart are one bar."""
    ops = diagnosis.trace.ops.filter(pl.col("end_ns") > start_ns, pl.col("start_ns") < end_ns)
    computes, communicates = pl.col("kind").is_in(_COMPUTE), pl.col("kind") == OpKind.COMMUNICATION
    for tone, chosen, lane in (
        ("copies", ~computes & ~communicates, 0),
        ("compute", computes, 0),
        ("communication", communicates, 1),
    ):
        left, right = (
            ((ops.filter(chosen)[column].to_numpy() - start_ns).clip(0, end_ns - start_ns)) * scale
            for column in ("start_ns", "end_ns")
        )
        merged = Intervals.union(left, right, 1)
        for x, width in zip(merged.start, np.maximum(merged.end - merged.start, 0.5), strict=True):
            yield Bar(tone, round(x, 1), top + _lane_top(lane), round(width, 1))


def _lane_top(lane: int) -> int:
    return 4 + lane * (LANE_HEIGHT + 2)


def _collectives(job: Job, rows: Mapping[int, float], scale: float) -> tuple[list[Bar], list[Link]]:
    """The waits, drawn over the communication kernels."""
    step = job.shown_step
    if step is None:
        return [], []
    shown = step.collectives.filter(pl.col("rank").is_in(list(rows)), pl.col("meeting") >= 0)
    shown = shown.filter(pl.col("meeting").rank("dense") <= _MOST_COLLECTIVES).with_columns(
        ((pl.col("start_ns", "transfer_ns") - step.start_ns) * scale).clip(0, WIDTH).round(1).name.suffix("_x"),
        y=pl.col("rank").replace_strict(dict(rows), return_dtype=pl.Float64) + _lane_top(1),
    )
    waits = [
        Bar(
            "wait",
            row["start_ns_x"],
            row["y"],
            round(width, 1),
            _title(row["kind"], row["start_ns"], row["transfer_ns"], row["end_ns"]),
        )
        for row in shown.to_dicts()
        if (width := row["transfer_ns_x"] - row["start_ns_x"]) > 0.5
    ]
    meetings = shown.group_by("meeting", maintain_order=True).agg(
        pl.col("transfer_ns_x").max(), top=pl.col("y").min(), bottom=pl.col("y").max()
    )
    return waits, [Link(x, top, bottom + LANE_HEIGHT) for _, x, top, bottom in meetings.rows() if bottom > top]


def _title(kind: str, start_ns: float, transfer_ns: float, end_ns: float) -> str:
    waited, took = duration_ms((transfer_ns - start_ns) / 1e6), duration_ms((end_ns - transfer_ns) / 1e6)
    return f"{kind}: waits {waited} for the last rank, then transfers for {took}"
