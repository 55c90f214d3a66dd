"""What a data loader's worker processes did while the program waited for them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import pick
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.host import signatures
from overlapcheck.analyzers.host.activity import HostActivity
from overlapcheck.analyzers.host.samples import Samples
from overlapcheck.trace.kinds import ProcessRole
from overlapcheck.trace.model import Trace


@dataclass(frozen=True, eq=False)
class Workers:
    count: int
    """How many there were at one time. 0 where they were not sampled."""
    busy_share: float
    """Of their time during the waits, the part spent on batches."""
    fetching: Samples
    """Where they built batches, waited for or not."""


def loader_workers(host: HostActivity, pid: int, waits: Intervals) -> Workers:
    pids = host.activity.trace.processes.filter(role=ProcessRole.LOADER, parent=pid)["pid"].to_numpy()
    samples = host.samples[np.isin(host.samples.pid, pids)]
    fetching = samples[pick(host.stacks.includes(signatures.FETCHES_A_BATCH), samples.frame, False)]
    # Workers can be replaced every epoch, and a loader that is not being read has idle ones.
    alive_ns = sum(samples[samples.pid == worker].time.shared_ns(waits) for worker in np.unique(fetching.pid))
    busy_ns = float(waits.within(fetching.start, fetching.end).sum())
    return Workers(round(alive_ns / max(waits.total_ns, 1)), busy_ns / max(alive_ns, 1), fetching)


def spare_cores(trace: Trace, pid: int) -> int | None:
    """For the workers of one process: its share of the cores, less one for itself. None where unknown."""
    on_gpus = trace.processes.filter(role=ProcessRole.GPU)
    cores = on_gpus.filter(pl.col("cores").is_not_null(), pid=pid)["cores"]
    return max(int(cores[0]) // len(on_gpus) - 1, 0) if len(cores) else None
