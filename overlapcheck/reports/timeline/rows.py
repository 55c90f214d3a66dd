"""Gives each stream and host thread its row of the timeline, however many there are."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import polars as pl

from overlapcheck.reports.aggregation import Span
from overlapcheck.reports.text import printable

_MOST_THREAD_ROWS, _MOST_STREAMS = 8, 48
_TRACK, _THREAD = ["device", "lane", "pid", "stream"], ["pid", "tid"]
_BUSY = (pl.col("end_ns") - pl.col("start_ns")).sum()


def tracked(ops: pl.DataFrame) -> tuple[pl.DataFrame, list[dict[str, Any]]]:
    """A track is one stream's work on one engine. The page groups tracks by either."""
    streams = ops.group_by("device", "pid", "stream").agg(busy=_BUSY)
    own_row = pl.int_range(pl.len()) < _MOST_STREAMS
    label = pl.format("stream {}", "stream").fill_null("no stream")
    streams = streams.sort("busy", "device", "pid", "stream", descending=True).with_columns(
        label=pl.when(own_row).then(label).otherwise(pl.lit("other streams")),
        process=pl.when(own_row & (pl.col("pid").n_unique() > 1)).then("pid"),
    )
    members = ops.select(_TRACK).unique().join(streams, ["device", "pid", "stream"], nulls_equal=True)
    members = members.sort("device", pl.col("label") == "other streams", "pid", "stream", "lane")
    key = ["device", "lane", "label", "process"]
    tracks = members.select(key).unique(maintain_order=True).with_row_index("track")
    members = members.join(tracks, key, nulls_equal=True).select(*_TRACK, "track")
    with_tracks = ops.join(members, _TRACK, "left", nulls_equal=True, maintain_order="left")
    # An engine with next to no work is idle by nature, so the page plays its idle time down.
    engines = ops.group_by("device", "lane").agg(busy=_BUSY)
    minor = engines.select("device", "lane", minor=pl.col("busy") < 0.05 * pl.col("busy").max().over("device"))
    tracks = tracks.join(minor, ["device", "lane"], "left", nulls_equal=True, maintain_order="left")
    return with_tracks, tracks.drop("track").to_dicts()


@dataclass(frozen=True, eq=False)
class Threads:
    """Every host thread that has calls or ranges, and the rows that they are drawn in."""

    numbers: pl.DataFrame
    """pid, tid, thread (an index of `names`) and row (an index of `rows`)."""
    names: list[str]
    rows: list[str]

    def of(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.join(self.numbers, _THREAD, nulls_equal=True, maintain_order="left")


def host_threads(calls: pl.DataFrame, ranges: pl.DataFrame, names: pl.DataFrame, extent: Span) -> Threads:
    lives = pl.concat(
        table.group_by(_THREAD).agg(pl.len(), pl.min("start_ns"), pl.max("end_ns"), has_ranges=pl.lit(table is ranges))
        for table in (calls, ranges)
    )
    threads = lives.group_by(_THREAD).agg(pl.sum("len"), pl.min("start_ns"), pl.max("end_ns", "has_ranges"))
    threads = threads.sort(_THREAD).join(names.unique(_THREAD), _THREAD, "left", maintain_order="left")
    threads = threads.with_row_index("thread")
    several_processes = threads["pid"].n_unique() > 1
    labels = [
        printable(" · ".join(filter(None, [name, f"pid {pid}" if several_processes else "", f"thread {tid}"])))
        for pid, tid, name in threads.select(*_THREAD, "name").rows()
    ]
    row_of = _rows(threads, extent) if threads.height > _MOST_THREAD_ROWS else list(range(threads.height))
    headings = [
        labels[row_of.index(row)] if count == 1 else f"{count:,} threads share this row"
        for row, count in sorted(Counter(row_of).items())
    ]
    return Threads(threads.select(*_THREAD, "thread", row=pl.Series(row_of, dtype=pl.Int32)), labels, headings)


def _rows(threads: pl.DataFrame, extent: Span) -> list[int]:
    """Threads that last get a row each, those with ranges first. The others, such as one for each task, take turns."""
    lasting = threads.filter(2 * (pl.col("end_ns") - pl.col("start_ns")) >= extent[1] - extent[0])
    own = lasting.sort("has_ranges", "len", descending=True, maintain_order=True).head(_MOST_THREAD_ROWS - 1)
    row_of = {thread: row for row, thread in enumerate(own["thread"].sort())}
    free_from_ns: list[int] = []
    for thread, start_ns, end_ns in threads.sort("start_ns").select("thread", "start_ns", "end_ns").rows():
        if thread in row_of:
            continue
        if all(time_ns > start_ns for time_ns in free_from_ns) and own.height + len(free_from_ns) < _MOST_THREAD_ROWS:
            free_from_ns.append(start_ns)
        shared = free_from_ns.index(min(free_from_ns))
        free_from_ns[shared] = max(free_from_ns[shared], end_ns)
        row_of[thread] = own.height + shared
    return [row_of[thread] for thread in range(threads.height)]
