"""Chooses a process's steps from the boundaries that were seen in it, and makes them ranges of the trace."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from overlapcheck.trace.kinds import ASKED_STEP_DOMAIN, STEP_DOMAIN
from overlapcheck.tracer.source.frames import shareable_path
from overlapcheck.tracer.steps.injected.choice import ASKED, KINDS, LONGEST_PASS_S, LOOP, OPTIMIZER, TOKEN

Times = NDArray[np.int64]

FEWEST_STEPS = 3
"""Two passes are as often a warm-up and a run as they are a loop."""
LEAST_WORK_SHARE = 0.5
"""A step stands for the program if it submits most of the GPU's work."""
LEAST_OTHER_STEP_SHARE = 0.1
"""An evaluation step has about a third of a training step's operations. A loop over parameters has few a pass."""
MOST_WARM_UP_STEPS = 12
"""PyTorch asks for 3 optimizer steps before a graph is captured, and for 11 under DistributedDataParallel."""


@dataclass(frozen=True, eq=False)
class _Marker:
    """A place that the program passed, with the stretch from each pass to the next."""

    number: int
    kind: str
    name: str
    in_library: bool
    counts_epochs: bool
    inside: Sequence[int]
    """The loops around it."""
    tid: int
    passes_ns: Times
    start_ns: Times
    end_ns: Times

    @property
    def preference(self) -> tuple[int, bool, int, int]:
        """The surest kind, then the user's own code, then the outermost loop, then the rarest optimizer."""
        return KINDS.index(self.kind), self.in_library, len(self.inside), len(self.start_ns)

    def within(self, times_ns: Times) -> Times:
        """How many of these sorted times fall in each step."""
        return np.searchsorted(times_ns, self.end_ns) - np.searchsorted(times_ns, self.start_ns)

    def without(self, other: "_Marker") -> "_Marker":
        """Leaves out the steps that overlap any of the other's."""
        clear = np.searchsorted(other.start_ns, self.end_ns) <= np.searchsorted(other.end_ns, self.start_ns, "right")
        return self.only(clear)

    def only(self, kept: NDArray[np.bool_]) -> "_Marker":
        return replace(self, start_ns=self.start_ns[kept], end_ns=self.end_ns[kept])


def step_ranges(
    boundaries: pl.DataFrame, descriptions: Iterable[tuple[int, str]], submitted_ns: Times, folder: Path
) -> pl.DataFrame | None:
    """`boundaries` has time_ns, marker, tid, stretch and ends_capture. `submitted_ns` has a time for each operation."""
    markers = [
        _marker(number, json.loads(text), passes.sort("time_ns"), folder)
        for number, text in dict(descriptions).items()
        if (passes := boundaries.filter(marker=number)).height > 1
    ]
    markers = sorted((marker for marker in markers if len(marker.start_ns)), key=lambda marker: marker.preference)
    submitted_ns = np.sort(submitted_ns)
    counted = set(boundaries.filter(pl.col("ends_capture") > 0)["marker"])
    fine = [marker for marker in markers if len(marker.start_ns) >= FEWEST_STEPS and not _is_coarse(marker, markers)]
    main = next((m for m in markers if m.kind == ASKED or m.number in counted), None) or _main(fine, submitted_ns)
    if main is None:
        return None
    kinds = _other_kinds(main, fine, submitted_ns)
    for other in kinds:
        main = main.without(other)
    kinds += _with_prefill_apart(main, markers) if main.kind == TOKEN else [main]
    return pl.concat(map(_ranges, kinds)).sort("start_ns")


def _marker(number: int, description: dict[str, object], passes: pl.DataFrame, folder: Path) -> _Marker:
    times_ns, stretch = passes["time_ns"].to_numpy(), passes["stretch"].to_numpy()
    unbroken = stretch[:-1] == stretch[1:]
    inside = description.get("inside")
    return _Marker(
        number,
        str(description["kind"]),
        _name(description, folder),
        bool(description.get("in_library")),
        bool(description.get("counts_epochs")),
        inside if isinstance(inside, list) else [],
        passes["tid"][0],
        times_ns,
        times_ns[:-1][unbroken],
        times_ns[1:][unbroken],
    )


def _name(description: dict[str, object], folder: Path) -> str:
    if description["kind"] == LOOP:
        return f"loop at {shareable_path(str(description['file']), folder)}:{description['line']}"
    if description["kind"] == ASKED:
        file, _, place = str(description["name"]).rpartition(":")
        return f"{shareable_path(file, folder)}:{place}" if file else f"{place}()"
    return "optimizer.step" if description["kind"] == OPTIMIZER else "generated token"


def _is_coarse(marker: _Marker, markers: Sequence[_Marker]) -> bool:
    """An epoch, or a pass of seconds, gives way to a loop that turns many times in it."""
    is_long = np.median(marker.end_ns - marker.start_ns) > LONGEST_PASS_S * 1e9
    inner = [other for other in markers if marker.number in other.inside and len(other.start_ns) >= FEWEST_STEPS]
    return bool(inner) and bool(marker.counts_epochs or is_long)


def _main(markers: Sequence[_Marker], submitted_ns: Times) -> _Marker | None:
    """Work before a loop's first pass is start-up, however much it is. Work after its last counts against it."""
    work = {}
    for marker in markers:
        first, last = np.searchsorted(submitted_ns, marker.passes_ns[[0, -1]])
        if last - first >= LEAST_WORK_SHARE * (len(submitted_ns) - first):
            work[marker] = last - first
    return next((marker for marker in work if work[marker] >= LEAST_WORK_SHARE * max(work.values())), None)


def _other_kinds(main: _Marker, markers: Sequence[_Marker], submitted_ns: Times) -> list[_Marker]:
    """Loops that run between some of the main steps or after them, as evaluation does."""
    kinds: list[_Marker] = []
    step_size = np.median(main.within(submitted_ns))
    for marker in markers:
        trains = marker.kind == OPTIMIZER and len(marker.start_ns) > MOST_WARM_UP_STEPS
        if marker is main or main.number in marker.inside or _is_part_of(main, marker):
            continue
        after_start_up = (marker.start_ns > main.start_ns[0]) | trains
        apart = marker.only(after_start_up & (marker.within(main.passes_ns) == 0))
        for earlier in kinds:
            apart = apart.without(earlier)
        is_a_loop = len(apart.start_ns) >= max(FEWEST_STEPS, len(marker.start_ns) / 2)
        if is_a_loop and np.median(apart.within(submitted_ns)) >= LEAST_OTHER_STEP_SHARE * step_size:
            kinds.append(apart)
    return kinds


def _is_part_of(main: _Marker, marker: _Marker) -> bool:
    """It turns in step after step. The recorder soon stops watching such a loop, so the later steps say nothing."""
    turns = main.within(marker.passes_ns) > 0
    in_a_row = min(FEWEST_STEPS, len(turns))
    return bool(np.convolve(turns, np.ones(in_a_row), "valid").max() == in_a_row)


def _with_prefill_apart(tokens: _Marker, markers: Sequence[_Marker]) -> list[_Marker]:
    """From one request's last token to the next one's first."""
    outer_passes = [marker.passes_ns for marker in markers if marker.number in tokens.inside]
    between = tokens.within(np.sort(np.concatenate([np.empty(0, np.int64), *outer_passes]))) > 0
    return [tokens.only(~between), replace(tokens.only(between), name="prefill")]


def _ranges(marker: _Marker) -> pl.DataFrame:
    return pl.DataFrame({"start_ns": marker.start_ns, "end_ns": marker.end_ns}).with_columns(
        tid=pl.lit(marker.tid, pl.Int64),
        name=pl.lit(marker.name),
        domain=pl.lit(ASKED_STEP_DOMAIN if marker.kind == ASKED else STEP_DOMAIN),
        closed=True,
    )
