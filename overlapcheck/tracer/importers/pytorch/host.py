"""Samples what the host ran, from a PyTorch trace's Python events, operators and annotations.

A trace can hold millions of them. Looking only at those around some thousands of moments gives the same shares of time.
"""

import re
from functools import partial

import numpy as np
import polars as pl

from overlapcheck.tracer.importers.pytorch.places import FRAME, fold_spans
from overlapcheck.tracer.source.frame_tree import FrameTree
from overlapcheck.tracer.source.samples import MOST_IMPORTED_SAMPLES, explaining_waits_of_each, merged

_FINEST_GRAIN_NS = 20_000  # about one operator's dispatch
_GOLDEN_RATIO = 0.6180339887
_COLLECTION = "Python GC"
_BUILT_IN = re.compile(r"<built-in (?:method|function) (\w+)")
_TORCHS_OWN = re.compile(
    r"\w+::|nn\.Module: |enumerate\(DataLoader\)#|Optimizer\.|ProfilerStep|Torch|nccl:|gloo:|.*Backward"
)


def host_tables(
    calls: pl.DataFrame, ops: pl.DataFrame, frames: pl.DataFrame, operators: pl.DataFrame, annotations: pl.DataFrame
) -> dict[str, pl.DataFrame]:
    # An annotation opens in one Python frame and closes in another, so the two do not nest.
    outer = annotations if frames.is_empty() else frames
    spans = pl.concat(part.select("pid", "tid", "start_ns", "end_ns", "name") for part in (outer, operators))
    slots = _slots(spans, calls)
    if slots.is_empty():
        return {}
    slots, tree = explaining_waits_of_each(slots, calls, ops), FrameTree()
    moments = slots.select("pid", "tid", start_ns="moment_ns", end_ns="moment_ns")
    rows = fold_spans(moments, spans.with_columns(stack=None), None, partial(_enter, tree))
    samples = slots.with_columns(frame=pl.Series(rows, dtype=pl.Int32), state=None, holds_gil=None).drop_nulls("frame")
    return {"samples": merged(samples), "frames": tree.table(), "collections": frames.filter(name=_COLLECTION)}


def _slots(spans: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Equal slots for each thread, with a moment in each that no regular loop can keep step with."""
    threads = spans.select("pid", "tid").unique().join(calls, "pid", "semi").sort("pid", "tid")
    first_ns, last_ns = calls.select(pl.col("start_ns").min(), pl.col("end_ns").max()).row(0)
    if threads.is_empty() or first_ns is None or last_ns is None:
        return pl.DataFrame()
    grain_ns = max(_FINEST_GRAIN_NS, (last_ns - first_ns) // max(1, MOST_IMPORTED_SAMPLES // threads.height))
    start_ns = np.arange(first_ns, last_ns, grain_ns, dtype=np.int64)
    offset_ns = (np.arange(len(start_ns)) * _GOLDEN_RATIO % 1 * grain_ns).astype(np.int64)
    slots = pl.DataFrame({"start_ns": start_ns, "end_ns": start_ns + grain_ns, "moment_ns": start_ns + offset_ns})
    return threads.join(slots, how="cross")


def _enter(tree: FrameTree, parent: int | None, name: str, _stack: str | None) -> int | None:
    if parts := FRAME.fullmatch(name):
        return tree.python(parent, parts[1], None if parts[3] == "<module>" else int(parts[2]), parts[3])
    if built_in := _BUILT_IN.match(name):
        return tree.named(parent, built_in[1], "<built-in>")
    # A step's or a layer's number would give each a tree of its own.
    plain = re.sub(r"#\d+$|(?<=^nn\.Module: )(\w+?)_\d+$", lambda found: found[1] or "", name)
    return tree.named(parent, plain, "torch" if _TORCHS_OWN.match(name) else "<annotation>")
