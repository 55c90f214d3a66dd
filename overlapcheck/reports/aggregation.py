"""Keeps a long trace's timeline small: chooses where to keep every row, and sums the rest into bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

Span = tuple[int, int]
_MOST_INTERLEAVED = 16
"""Processes or threads whose instances can alternate."""
_ROUNDING_NS = 10


@dataclass(frozen=True)
class Bins:
    """Equal slices of a stretch of time."""

    start_ns: int
    width_ns: int
    count: int

    @classmethod
    def over(cls, span: Span, count: int) -> "Bins":
        return cls(span[0], (span[1] - span[0]) // count + 1, count)


def step_spans(spans_ns: Sequence[Span], times_ms: Sequence[float]) -> list[Span]:
    """The stretch that each instance's time measures.

    That is from its own start or, where the host runs ahead, from the completion of an earlier instance.
    """
    steps = []
    for index, ((start, end), time_ms) in enumerate(zip(spans_ns, times_ms, strict=True)):
        completions = (done for _, done in spans_ns[max(0, index - _MOST_INTERLEAVED) : index] if start < done < end)
        _, begin = min((abs(end - begin - time_ms * 1e6), begin) for begin in (start, *completions))
        steps.append((begin, end))
    return steps


def steps_before(spans_ns: Sequence[Span], elapsed_ms: Sequence[float]) -> list[int | None]:
    """For each instance, the one from whose completion its elapsed time runs. None for the first of a thread."""
    found: list[int | None] = []
    for index, ((_, end), time_ms) in enumerate(zip(spans_ns, elapsed_ms, strict=True)):
        earlier = range(index - 1, max(index - _MOST_INTERLEAVED, 0) - 1, -1)
        found.append(
            next((other for other in earlier if abs(end - spans_ns[other][1] - time_ms * 1e6) < _ROUNDING_NS), None)
        )
    return found


def elapsed_spans(spans_ns: Sequence[Span], before: Sequence[int | None]) -> list[Span]:
    """Each instance together with the time between it and the one before. It holds for a replay's spans too."""
    return [
        (start if other is None or spans_ns[other][1] >= end else spans_ns[other][1], end)
        for (start, end), other in zip(spans_ns, before, strict=True)
    ]


def detail_spans(starts_ns: np.ndarray, first: Span, others: Sequence[Span], budget: int) -> list[Span]:
    """Spans that hold about `budget` of the sorted `starts_ns`: most around `first`, the rest around `others`."""
    around_first = _holding(starts_ns, first, budget * 2 // 3 if others else budget)
    outside = [span for span in others if not around_first[0] <= span[0] <= span[1] <= around_first[1]]
    spans = sorted([around_first, *(_holding(starts_ns, span, budget // 3 // len(outside)) for span in outside)])
    merged = spans[:1]
    for start, end in spans[1:]:
        if start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _holding(starts_ns: np.ndarray, span: Span, rows: int) -> Span:
    """Grows `span` on both sides until it holds `rows`, or cuts its end off."""
    low, high = np.searchsorted(starts_ns, span)
    low = max(0, low - max(0, rows - (high - low)) // 2)
    high = min(len(starts_ns), low + max(rows, 1))
    return min(span[0], int(starts_ns[min(low, len(starts_ns) - 1)])), int(starts_ns[high - 1]) + 1


def touches(spans: Sequence[Span]) -> pl.Expr:
    return pl.any_horizontal((pl.col("end_ns") >= start) & (pl.col("start_ns") <= end) for start, end in spans)


def busy_shares(rows: pl.DataFrame, key: str, bins: Bins, origin_ns: int) -> dict[str, Any]:
    """For each value of `key`, the percentage of each bin that its rows cover. Any cover at all is at least 1."""
    shares = {}
    for (value,), group in rows.select(key, "start_ns", "end_ns").partition_by(key, as_dict=True).items():
        cover = _cover_from(group["start_ns"], bins) - _cover_from(group["end_ns"], bins)
        shares[str(value)] = np.ceil(np.clip(cover, 0, 1) * 100 - 1e-6).astype(int).tolist()
    return {"start": bins.start_ns - origin_ns, "width": bins.width_ns, "shares": shares}


def _cover_from(times_ns: pl.Series, bins: Bins) -> np.ndarray:
    """How much of each bin is covered by rays that begin at these times and never end."""
    position = np.clip((times_ns.to_numpy() - bins.start_ns) / bins.width_ns, 0, bins.count)
    index = position.astype(np.int64)
    whole = np.cumsum(np.bincount(index, minlength=bins.count + 1))
    cover: np.ndarray = whole - np.bincount(index, position - index, minlength=bins.count + 1)
    return cover[: bins.count]
