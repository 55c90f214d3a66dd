"""What a program asks of CUDA in its window, apart from when. It tells an edit from the noise of another run."""

from collections import Counter
from functools import cached_property

import polars as pl

from overlapcheck.analyzers.diagnosis import Diagnosis, Location
from overlapcheck.trace.kinds import CallKind

_WAITS = [CallKind.STREAM_SYNC, CallKind.EVENT_SYNC, CallKind.DEVICE_SYNC, CallKind.COPY_SYNC]
_BY_TIMING = [CallKind.STREAM_QUERY, CallKind.EVENT_QUERY, CallKind.OTHER]
"""A poll is made as often as the timing lets it."""


class Calls:
    def __init__(self, diagnosis: Diagnosis) -> None:
        self._trace, spans_ns = diagnosis.trace, diagnosis.window.spans_ns
        self._instances = max(len(spans_ns), 1)
        self._span_ns = (spans_ns[0][0], max(end for _, end in spans_ns)) if spans_ns else (0, 0)
        if diagnosis.window.other_kinds and (margins := diagnosis.window.margins) and len(self._trace.calls):
            # The findings of every kind of step are compared, so the calls of every kind count.
            begin_ns = self._trace.calls["start_ns"].to_numpy().min() + round(margins.startup_ms * 1e6)
            self._span_ns = (begin_ns, begin_ns + round(margins.working_ms * 1e6))

    @cached_property
    def _in_window(self) -> pl.DataFrame:
        calls = self._trace.calls.filter(pl.col("start_ns").is_between(*self._span_ns))
        code = self._trace.sites["code"].gather(calls["site"])
        return calls.with_columns(code=code).filter(~pl.col("kind").is_in(_BY_TIMING))

    @cached_property
    def _lines(self) -> set[str]:
        return set(self._trace.sites["code"].gather(self._trace.calls["site"].drop_nulls().unique()).drop_nulls())

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(dict(self._in_window["name"].value_counts().rows()))

    @cached_property
    def shape(self) -> tuple[object, ...]:
        """Equal where two runs make the same calls in the same order, on the same streams and kinds of memory."""
        call = pl.col("name", "code", "stream")
        pairs = self._in_window.select(call, call.shift().over("pid", "tid").name.suffix("_before"))
        pairs = pairs.drop_nulls("name_before")
        # What happens once lies at the window's edge, or is an allocator that happened to run out.
        pairs = (pairs.filter(pairs.is_duplicated()) if self._instances > 1 else pairs).unique()
        ops = self._trace.ops.filter(pl.col("start_ns").is_between(*self._span_ns))
        placed = ops.select("kind", "host_memory", "stream").unique()
        return set(pairs.rows()), set(placed.rows()), dict(self._trace.info.cuda_environment)

    @cached_property
    def host_share(self) -> float:
        """The share of the window in which the thread that waits most is not waiting for the GPU."""
        waits = self._in_window.filter(pl.col("kind").is_in(_WAITS))
        waited = waits.group_by("pid", "tid").agg(ns=(pl.col("end_ns") - pl.col("start_ns")).sum())["ns"]
        return max(1 - max(waited, default=0) / max(self._span_ns[1] - self._span_ns[0], 1), 0.0)

    def come_from(self, place: Location) -> bool:
        return place.code is not None and place.code.strip() in self._lines

    def per_instance(self, name: str | None) -> float:
        return self._counts[name or ""] / self._instances
