"""The data behind a page's flame graph of the time in which the GPU waited. `assets/flame.js` draws it."""

from typing import Any

import polars as pl

from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.reports.timeline.columns import columns
from overlapcheck.reports.timeline.samples import FUNCTION_NAME, STATE_WORDS

_MOST_STACKS = 2000


def flame_data(diagnosis: Diagnosis) -> dict[str, Any] | None:
    """The heaviest stacks with their frames, or None where no sample fell in a wait."""
    if diagnosis.host_samples is None:
        return None
    waiting = diagnosis.host_samples.filter(pl.col("waited_ns") > 0).drop_nulls("frame")
    if waiting.is_empty():
        return None
    stacks = waiting.group_by("frame", state=STATE_WORDS).agg(pl.sum("waited_ns"))
    stacks = stacks.sort("waited_ns", "frame", "state", descending=True).head(_MOST_STACKS)
    frames, parents = diagnosis.trace.frames, diagnosis.trace.frames["parent"].to_list()
    used: set[int] = set()
    for frame in stacks["frame"]:
        while frame is not None and frame not in used:
            used.add(frame)
            frame = parents[frame]
    return {
        "frames": columns(frames.with_row_index("id")[sorted(used)].with_columns(FUNCTION_NAME), "id", *frames.columns),
        "stacks": columns(stacks, *stacks.columns),
        "total_ns": float(waiting["waited_ns"].sum()),
        "steps": diagnosis.window.instances,
    }
