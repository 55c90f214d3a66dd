"""How fast pinned copies cross the link between host and GPU: from the trace, a calibration, or an assumption."""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from overlapcheck.analyzers.base.arrays import Floats, Ints
from overlapcheck.analyzers.settings import Calibration
from overlapcheck.analyzers.window.activity import Ops

COPY_LATENCY_NS = 1_500.0
_SAMPLE_BYTES = 1 << 19
"""Smaller copies measure latency, not the link."""
_TYPICAL_GB_S = (
    (r"GH200|GB[23]00", 350.0),  # NVLink-C2C
    (r"[HB][123]00|H20|H800|RTX 50|Blackwell", 53.0),  # PCIe 5, 16 lanes
    (r"RTX 4060|RTX 3050", 12.5),  # PCIe 4, 8 lanes
    (r"A100|A800|A[134]0\b|A10G|L4|RTX [34]0\d0|RTX A|Ada", 24.0),  # PCIe 4
    (r"", 12.0),  # PCIe 3
)


class Outlook(IntEnum):
    """Which end of every assumption a replay takes."""

    BEST = 0
    EXPECTED = 1
    WORST = 2


class Estimate(NamedTuple):
    """A quantity at each `Outlook`."""

    best: float
    expected: float
    worst: float


# As measured on H100 and H200: the other direction slows uploads by a quarter, on some hosts by half.
_ASSUMED_DUPLEX = Estimate(1.0, 0.72, 0.52), Estimate(1.0, 0.92, 0.62)


@dataclass(frozen=True)
class Direction:
    gb_s: Estimate
    duplex_speed: Estimate
    """Relative speed while the other direction runs."""
    assumption: str | None
    """Where the rate came from, if not from this trace."""

    def pinned_ns(self, size: Floats, outlook: Outlook) -> Floats:
        return COPY_LATENCY_NS + size / self.gb_s[outlook]


@dataclass(frozen=True)
class Link:
    upload: Direction
    download: Direction


def measure_link(
    ops: Ops, up: Ints, down: Ints, own_ns: Floats, duplex_ns: Floats, name: str, calibration: Calibration | None
) -> Link:
    """`own_ns` is each copy's time on its engine, and `duplex_ns` the part of it with both directions busy."""
    known = (
        (None, None)
        if calibration is None
        else (
            (calibration.upload_gb_s, calibration.duplex_upload_gb_s / calibration.upload_gb_s),
            (calibration.download_gb_s, calibration.duplex_download_gb_s / calibration.download_gb_s),
        )
    )
    speeds, rates = [], []
    for copies, assumed, measured in zip((up, down), _ASSUMED_DUPLEX, known, strict=True):
        sample = copies[~ops.pageable[copies] & (ops.bytes[copies] >= _SAMPLE_BYTES) & (own_ns[copies] > 0)]
        both, alone = duplex_ns[sample], own_ns[sample] - duplex_ns[sample]
        prior = assumed if measured is None else _around(min(measured[1], 1), 0.05, 0.1, most=1)
        speed = _fit_duplex(ops.bytes[sample], alone, both) or prior
        transfer_ns = np.maximum(alone + both * speed.expected - COPY_LATENCY_NS, 1)
        speeds.append(speed)
        rates.append(_median_by_size(ops.bytes[sample] / transfer_ns, ops.bytes[sample]) if len(sample) else None)

    def direction(copies: Ints, rate: float | None, other: float | None, index: int) -> Direction:
        measured = known[index]
        if rate is not None:
            return Direction(_around(rate, 0.02, 0.03), speeds[index], None)
        if measured is not None:
            rate, spread, origin = measured[0], (0.03, 0.08), "as measured on the machine"
        elif other is not None:
            rate, spread, origin = other, (0.08, 0.12), "as in the other direction"
        else:
            rate = next(typical for pattern, typical in _TYPICAL_GB_S if re.search(pattern, name))
            large = copies[(ops.bytes[copies] >= _SAMPLE_BYTES) & (own_ns[copies] > 0)]
            if len(large):  # a pageable copy crosses the same link, so the link is at least that fast
                rate = max(rate, _median_by_size(ops.bytes[large] / own_ns[large], ops.bytes[large]))
            spread, origin = (0.06, 0.25), f"usual for {name or 'an unknown GPU'}; `doctor --calibrate` measures it"
        return Direction(_around(rate, *spread), speeds[index], f"Pinned copies move {rate:.0f} GB/s, {origin}.")

    return Link(direction(up, rates[0], rates[1], 0), direction(down, rates[1], rates[0], 1))


def _around(value: float, above: float, below: float, most: float = np.inf) -> Estimate:
    return Estimate(min(value * (1 + above), most), value, value * (1 - below))


def _median_by_size(rates: Floats, sizes: Floats) -> float:
    order = np.argsort(rates)
    return float(rates[order][np.searchsorted(np.cumsum(sizes[order]), sizes.sum() / 2)])


def _fit_duplex(size: Floats, alone_ns: Floats, both_ns: Floats) -> Estimate | None:
    """Solves size = rate × (alone + speed × both) by least squares, where the copies differ enough to tell."""
    fraction = both_ns / np.maximum(alone_ns + both_ns, 1)
    if len(size) < 4 or np.ptp(fraction) < 0.4 or fraction.mean() < 0.1:
        return None
    (rate, duplex_rate), *_ = np.linalg.lstsq(np.c_[alone_ns, both_ns] / size[:, None], np.ones(len(size)))
    return _around(float(np.clip(duplex_rate / rate, 0.45, 1)), 0.04, 0.06, most=1) if rate > 0 else None
