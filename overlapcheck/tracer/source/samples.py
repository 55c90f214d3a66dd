"""Keeps the host samples that can explain a wait of the GPU, so that a trace stays small."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

Times = NDArray[np.int64]

LOADERS_WORKER = "torch/utils/data/_utils/worker.py"
MOST_IMPORTED_SAMPLES = 40_000
"""Reading this many stacks takes under a second, however long the trace, and gives shares to within 1%."""

# Back-to-back kernels are a few microseconds apart, and the host has no part in that.
_SHORTEST_WAIT_NS = 10_000
# Start-up and compilation run thousands of distinct deep stacks. This many samples still give shares to about 2%.
_MOST_SAMPLES_IN_A_GAP = 500
_FINEST_GRAIN_NS = 1_000_000
_SAME = ("pid", "tid", "frame", "state", "holds_gil")


def explaining_waits(samples: pl.DataFrame, submissions: Times, ops: pl.DataFrame) -> pl.DataFrame:
    """Keeps the whole of each gap between two submissions in which a GPU of the process waited at some time.

    `submissions` are the sorted times of the calls that made `ops`. Host work that is partly hidden counts in full.
    """
    edges = np.concatenate([[np.iinfo(np.int64).min], submissions, [np.iinfo(np.int64).max]])
    gap_start = edges[np.searchsorted(edges, samples["start_ns"].to_numpy(), "right") - 1]
    gap_end = edges[np.searchsorted(edges, samples["end_ns"].to_numpy(), "left")]
    waited = np.zeros(samples.height, bool)
    for on_device in ops.select("device", "start_ns", "end_ns").partition_by("device"):
        busy_start, busy_end = _busy_stretches(on_device)
        stretch = np.searchsorted(busy_start, gap_start, "right") - 1
        waited |= (stretch < 0) | (busy_end[stretch] < gap_end)
    return samples.filter(waited)


def explaining_waits_of_each(samples: pl.DataFrame, calls: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """The same for several processes. Those with no GPU work keep nothing."""
    kept = [samples.clear()]
    for (pid,), own in samples.partition_by("pid", as_dict=True).items():
        own_ops = ops.select("pid", "device", "start_ns", "end_ns", "correlation").filter(pl.col("pid") == pid)
        own_calls = calls.select("pid", "start_ns", "correlation").filter(pl.col("pid") == pid)
        own_ops = own_ops.drop_nulls(["start_ns", "end_ns"])
        kept.append(explaining_waits(own, submission_times(own_calls, own_ops), own_ops))
    return pl.concat(kept)


def submission_times(calls: pl.DataFrame, ops: pl.DataFrame) -> Times:
    """For one process."""
    return (
        calls["start_ns"]
        .filter(calls["correlation"].is_in(ops["correlation"].implode()))
        .drop_nulls()
        .sort()
        .to_numpy()
    )


def thinned(samples: pl.DataFrame, submissions: Times) -> pl.DataFrame:
    """Within a long gap, rounds times to a coarser grid: short samples vanish, and the others take their time."""
    if len(submissions) < 2:
        return samples

    def on_grid(times: Times) -> Times:
        gap = np.searchsorted(submissions, times, "right").clip(1, len(submissions) - 1)
        start, end = submissions[gap - 1], submissions[gap]
        grain = (end - start) // _MOST_SAMPLES_IN_A_GAP
        rounded = start + (times - start + grain // 2) // grain.clip(1) * grain
        return np.where((grain > _FINEST_GRAIN_NS) & (times >= start) & (times < end), rounded, times)

    rounded = samples.with_columns(
        pl.Series(name, on_grid(samples[name].to_numpy())) for name in ("start_ns", "end_ns")
    )
    return rounded.filter(pl.col("end_ns") > pl.col("start_ns"))


def merged(samples: pl.DataFrame) -> pl.DataFrame:
    """Joins a thread's equal samples that touch."""
    samples = samples.sort("pid", "tid", "start_ns")
    differs = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in _SAME)
    begins = (differs | (pl.col("start_ns") != pl.col("end_ns").shift())).fill_null(True)
    ends = samples.filter(begins.shift(-1, fill_value=True))["end_ns"]
    return samples.filter(begins).with_columns(ends)


def _busy_stretches(ops: pl.DataFrame) -> tuple[Times, Times]:
    ops = ops.sort("start_ns")
    start, reached = ops["start_ns"].to_numpy(), np.maximum.accumulate(ops["end_ns"].to_numpy())
    after_wait = np.flatnonzero(start[1:] - reached[:-1] >= _SHORTEST_WAIT_NS) + 1
    return start[np.append(0, after_wait)], reached[np.append(after_wait, len(start)) - 1]
