"""The samples that reports draw: what the threads that feed the GPU ran, and how much of it the GPU waited for."""

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import pick
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.host.activity import Feeder, HostActivity, HostCause
from overlapcheck.analyzers.host.lines import shown_frames
from overlapcheck.analyzers.host.stacks import FrameIds
from overlapcheck.trace.kinds import ThreadState


def sample_table(host: HostActivity, window: Intervals) -> pl.DataFrame | None:
    """The table of `Diagnosis.host_samples`."""
    if not len(host.samples):
        return None
    ops, shown = host.activity.ops, shown_frames(host)
    idle = window.without(Intervals.union(ops.start, ops.end))
    threads = {(feeder.pid, feeder.tid): feeder for feeder in host.feeders}
    table = pl.concat([_rows(host, feeder, window, idle, shown) for feeder in threads.values()] or [pl.DataFrame()])
    return table if len(table) else None


def _rows(host: HostActivity, feeder: Feeder, window: Intervals, idle: Intervals, shown: FrameIds) -> pl.DataFrame:
    samples = feeder.samples[window.within(feeder.samples.start, feeder.samples.end) > 0]
    cause = np.full(len(samples), -1)
    for number, each in enumerate(HostCause):
        cause[2 * host.time_of(each)[feeder].within(samples.start, samples.end) > samples.end - samples.start] = number

    def optional(codes: FrameIds) -> pl.Series:
        return pl.Series(codes, dtype=pl.Int32).replace(-1, None)

    return pl.DataFrame(
        {
            "pid": samples.pid,
            "tid": samples.tid,
            "start_ns": samples.start.astype(np.int64) + host.activity.origin_ns,
            "end_ns": samples.end.astype(np.int64) + host.activity.origin_ns,
            "state": pl.Series(list(ThreadState), dtype=pl.Enum(ThreadState)).gather(optional(samples.state)),
            "frame": optional(samples.frame),
            "shown": optional(pick(shown, samples.frame)),
            "cause": pl.Series([each.value for each in HostCause]).gather(optional(cause)),
            "waited_ns": idle.within(samples.start, samples.end).round().astype(np.int64),
        }
    )
