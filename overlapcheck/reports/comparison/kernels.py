"""Which kernels and source lines take more or less GPU time, for the unit of work that a comparison is about."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

import polars as pl

from overlapcheck.analyzers.breakdown import break_down
from overlapcheck.analyzers.comparison import Comparison
from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.reports.diagnosis.kernels import runs
from overlapcheck.reports.text import duration_ms, shortened

# Clocks and caches move a kernel's time by a few percent between runs, and a smaller share of the whole is no news.
_LEAST_OWN_SHARE, _LEAST_TOTAL_SHARE = 0.05, 0.01
_LONGEST_NAME = 72
HEADINGS = ("Change", "Before", "After", "Runs")


class Load(NamedTuple):
    time_ms: float = 0.0
    runs: float = 0.0


@dataclass(frozen=True)
class Change:
    """One kernel, kind of copy or source line. On a side where it does not occur, its figures are 0."""

    name: str
    before_ms: float
    after_ms: float
    before_count: float
    after_count: float

    @property
    def growth_ms(self) -> float:
        return self.after_ms - self.before_ms

    def cells(self) -> tuple[str, ...]:
        """The name, then one cell for each of `HEADINGS`."""
        growth = f"{'+' if self.growth_ms > 0 else '−'}{duration_ms(abs(self.growth_ms))}"
        before = duration_ms(self.before_ms) if self.before_count else "new"
        after = duration_ms(self.after_ms) if self.after_count else "gone"
        counts = " → ".join(dict.fromkeys([runs(self.before_count), runs(self.after_count)]))
        return shortened(self.name, _LONGEST_NAME), growth, before, after, counts


@dataclass(frozen=True)
class GpuChanges:
    """The largest change first."""

    kernels: tuple[Change, ...] = ()
    lines: tuple[Change, ...] = ()

    def tables(self, most: int) -> list[tuple[str, list[tuple[str, ...]]]]:
        """The first column's heading and the rows, for each that has any."""
        both = (("Kernel", self.kernels), ("Source line", self.lines))
        return [(heading, [change.cells() for change in found[:most]]) for heading, found in both if found]


def gpu_changes(comparison: Comparison) -> GpuChanges:
    basis = comparison.basis
    if basis is None or basis.doubt:
        return GpuChanges()
    before, after = (
        _entries(comparison.before, basis.before_instances),
        _entries(comparison.after, basis.after_instances),
    )
    least_ms = _LEAST_TOTAL_SHARE * max(float(side["time_ms"].sum()) for side in (before, after))
    kernels = _changes(before, after, "name", least_ms)
    before, after = (side.drop_nulls("file") for side in (before, after))
    if before.is_empty() or after.is_empty():
        return GpuChanges(kernels)
    return GpuChanges(kernels, _changes(_renumbered(before, after), after, "place", least_ms))


def _entries(diagnosis: Diagnosis, instances: float) -> pl.DataFrame:
    breakdown = break_down(diagnosis)
    scale = instances / breakdown.steps
    place = pl.concat_str("file", "line", separator=":", ignore_nulls=True)
    return breakdown.entries.with_columns(
        pl.col("code").str.strip_chars(),
        count=pl.col("count") * scale,
        time_ms=pl.col("time_ns") * scale / 1e6,
        place=place,
    )


def _renumbered(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    """An edit moves the lines under it, so a line takes the place of the one with its text in the second run."""
    old, new = (side.select("file", "line", "code", "place").unique().sort("place").rows() for side in (before, after))

    def twin(file: str, line: int | None, code: str | None) -> str | None:
        name = PurePosixPath(file).name
        # With no text to go by, the number counts. The file may lie in another checkout, or be a copy by another name.
        alike = [
            other
            for other in new
            if (other[2] == code if code else other[1] == line and PurePosixPath(other[0]).name == name)
        ]
        alike.sort(key=lambda other: (PurePosixPath(other[0]).name != name, abs((other[1] or 0) - (line or 0))))
        return alike[0][3] if alike else None

    places = {place: twin(file, line, code) for file, line, code, place in old}
    taken = set(places.values())
    # A line that was rewritten where it stands keeps its place, unless another has moved there.
    places = {place: moved or (f"{place} (before)" if place in taken else place) for place, moved in places.items()}
    return before.with_columns(pl.col("place").replace(places))


def _changes(before: pl.DataFrame, after: pl.DataFrame, key: str, least_ms: float) -> tuple[Change, ...]:
    was, now = (
        {name: Load(*load) for name, *load in side.group_by(key).agg(pl.sum("time_ms", "count")).rows()}
        for side in (before, after)
    )
    changes = []
    for name in sorted(was.keys() | now.keys()):
        old, new = was.get(name, Load()), now.get(name, Load())
        if abs(new.time_ms - old.time_ms) > max(least_ms, _LEAST_OWN_SHARE * old.time_ms):
            changes.append(Change(name, old.time_ms, new.time_ms, old.runs, new.runs))
    return tuple(sorted(changes, key=lambda change: -abs(change.growth_ms)))
