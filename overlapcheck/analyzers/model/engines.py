"""Which engine each operation needs, how much of it, and how long it would take with the engine to itself."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Floats, Ints, is_any, where
from overlapcheck.analyzers.base.ids import OpIds
from overlapcheck.analyzers.base.intervals import Intervals, Level
from overlapcheck.analyzers.diagnosis import Lane
from overlapcheck.analyzers.model.links import Copies, Link, measure_link
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.activity import Activity
from overlapcheck.trace.calibration import Calibration
from overlapcheck.trace.kinds import OpKind

LANES = {
    OpKind.KERNEL: Lane.COMPUTE,
    OpKind.COMMUNICATION: Lane.COMMUNICATION,
    OpKind.GRAPH: Lane.COMPUTE,
    OpKind.UPLOAD: Lane.UPLOAD,
    OpKind.DOWNLOAD: Lane.DOWNLOAD,
    OpKind.DEVICE_COPY: Lane.DEVICE_COPY,
    OpKind.PEER_COPY: Lane.DEVICE_COPY,
    OpKind.HOST_COPY: Lane.HOST,
    OpKind.MEMSET: Lane.DEVICE_COPY,
    OpKind.MIGRATION: Lane.MIGRATION,
    OpKind.HOST_FUNCTION: Lane.HOST,
    OpKind.UNKNOWN_COPY: Lane.DEVICE_COPY,  # the lane of every copy that is no known upload or download
}

_CONTENDED = (
    (OpKind.KERNEL, OpKind.GRAPH),
    (OpKind.UPLOAD,),
    (OpKind.DOWNLOAD,),
    (OpKind.DEVICE_COPY,),
    (OpKind.PEER_COPY,),
)
"""What competes for each of a device's engines. A communication kernel mostly waits for other ranks, so not that."""
_COMPUTE, _UPLOAD, _DOWNLOAD = range(3)
FULL_ENGINE = 1.0001
"""The slots that fit on an engine: one, and room for rounding."""


@dataclass(frozen=True, eq=False)
class Engines:
    """`engine` to `work` are by operation, `opposite` and `duplex_speed` by engine."""

    engine: Ints
    """-1 where nothing competes."""
    slots: Floats
    """The part of the engine's room that it takes. An operation waits until it fits."""
    share: Floats
    """The part of the engine's throughput that it wants. Past a total of 1, all slow down."""
    work: Floats
    opposite: Ints
    duplex_speed: Floats
    links: dict[int, Link]
    """By device."""

    def duplex_speeds(self, outlook: int) -> Floats:
        """`duplex_speed` with every link at one end of its range."""
        speeds = self.duplex_speed.copy()
        for number, link in enumerate(self.links.values()):
            first = number * len(_CONTENDED)
            speeds[first + _UPLOAD] = link.upload.duplex_speed[outlook]
            speeds[first + _DOWNLOAD] = link.download.duplex_speed[outlook]
        return speeds


def device_property(activity: Activity, name: str, default: float = np.nan) -> Floats:
    """A column of `trace.devices` for each operation."""
    values = np.full(len(activity.ops), default, np.float64)
    for device, value in activity.trace.devices.select("device", name).drop_nulls().iter_rows():
        if value > 0:
            values[activity.ops.device == device] = value
    return values


def assign_engines(activity: Activity, settings: Settings) -> Engines:
    ops = activity.ops
    devices = np.unique(ops.device).tolist()
    engine = np.full(len(ops), -1, np.int32)
    opposite = np.full(len(devices) * len(_CONTENDED), -1, np.int32)
    duplex_speed = np.ones(len(opposite))
    slots, share = _occupancy(activity)
    work = ops.end - ops.start
    links = {}
    for number, device in enumerate(devices):
        first, here = number * len(_CONTENDED), ops.device == device
        facts = _facts(activity, device)
        for offset, kinds in enumerate(_CONTENDED):
            engine[here & activity.ops_of(*kinds)] = first + offset
        kernels, up, down = (where(engine == first + offset) for offset in (_COMPUTE, _UPLOAD, _DOWNLOAD))
        if facts.get("sharing") != "mps" and _time_sliced(activity, kernels):
            slots[kernels] = share[kernels] = 1
        if facts.get("copy_engines") == 1:
            engine[down] = first + _UPLOAD
        else:
            opposite[first + _UPLOAD], opposite[first + _DOWNLOAD] = first + _DOWNLOAD, first + _UPLOAD
        for offset in range(len(_CONTENDED)):
            mine = where(engine == first + offset)
            work[mine] = _own_time(ops.start[mine], ops.end[mine], share[mine])
        both = _duplex_time(activity, up, down, work) if opposite[first + _UPLOAD] >= 0 else np.zeros(len(ops))
        uploads, downloads = (Copies(ops.bytes[its], ops.pageable[its], work[its], both[its]) for its in (up, down))
        gpu = facts.get("name") or "", facts.get("compute_major")
        link = links[device] = measure_link(uploads, downloads, *gpu, _calibration(facts, settings))
        for copies, offset, direction in ((up, _UPLOAD, link.upload), (down, _DOWNLOAD, link.download)):
            duplex_speed[first + offset] = direction.duplex_speed.expected
            work[copies] -= both[copies] * (1 - direction.duplex_speed.expected)
    return Engines(engine, slots, share, work, opposite, duplex_speed, links)


def _facts(activity: Activity, device: int) -> dict[str, Any]:
    rows = activity.trace.devices.filter(pl.col("device") == device)
    return rows.row(0, named=True) if len(rows) else {}


def _calibration(facts: dict[str, Any], settings: Settings) -> Calibration | None:
    """The rates of the machine that made the trace, else those stored here for a GPU of the same name."""
    rates = [facts.get(rate.name) or 0 for rate in fields(Calibration)]
    return Calibration(*rates) if all(rate > 0 for rate in rates) else settings.calibrations.get(facts.get("name", ""))


def waves(activity: Activity) -> Floats:
    """By operation: how many times over a kernel's blocks would fill the GPU. 1 where that is unknown."""
    return _demand(activity)[0]


def _occupancy(activity: Activity) -> tuple[Floats, Floats]:
    slots, share = _demand(activity)
    return np.minimum(slots, 1), np.minimum(share, 1)


def _demand(activity: Activity) -> tuple[Floats, Floats]:
    """A kernel's slots and share, from its grid and its blocks' needs. Anything unknown takes a whole engine."""

    def positive(column: str) -> NDArray[np.float32]:
        values = activity.op_column(column).astype(np.float32)
        values[values <= 0] = np.nan
        return values

    blocks, warps = positive("blocks"), np.ceil(positive("block_threads") / 32)
    resident = device_property(activity, "blocks_per_sm", 32)
    for room, default, need in (
        ("threads_per_sm", 2048, warps * 32),
        ("registers_per_sm", 65536, warps * 32 * positive("registers")),
        ("shared_bytes_per_sm", 100 * 1024, positive("shared_bytes")),
    ):
        np.fmin(resident, np.floor(device_property(activity, room, default) / need), out=resident)
    blocks_per_sm = blocks / device_property(activity, "sm_count")
    slots = blocks_per_sm / np.maximum(resident, 1)
    share = np.maximum(slots, blocks_per_sm * np.minimum(warps / tuning.model.SATURATING_WARPS, 1))
    whole = ~is_any(activity.ops.kind, OpKind.KERNEL) | np.isnan(share)
    slots[whole] = share[whole] = 1
    return slots, share


def _time_sliced(activity: Activity, kernels: OpIds) -> bool:
    """Contexts take turns on a GPU, so where their kernels interleave none runs beside another."""
    context = activity.streams.context[activity.ops.stream[kernels]]
    return int(np.count_nonzero(np.diff(context))) >= max(2, len(np.unique(activity.streams.context)))


def _own_time(start: Floats, end: Floats, share: Floats) -> Floats:
    """Takes out of each duration what sharing the engine added."""
    own = end - start
    if len(start) < 2:
        return own
    late = start[1:] < np.maximum.accumulate(end)[:-1]
    shared = where(np.r_[False, late] | np.r_[late, False])
    if len(shared):
        load = Level.of(start[shared], end[shared], share[shared])
        own[shared] = load.integrate(1 / np.maximum(load.value, 1), start[shared], end[shared])
    return own


def _duplex_time(activity: Activity, up: OpIds, down: OpIds, work: Floats) -> Floats:
    """The part of each copy's own time during which the other direction ran too."""
    ops, both = activity.ops, np.zeros(len(work))
    for mine, other in ((up, down), (down, up)):
        beside = Intervals.union(ops.start[other], ops.end[other]).within(ops.start[mine], ops.end[mine])
        both[mine] = work[mine] * beside / np.maximum(ops.end[mine] - ops.start[mine], 1)
    return both
