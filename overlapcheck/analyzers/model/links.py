"""How fast pinned copies cross the link between host and GPU: from the trace, a calibration, or an assumption."""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats
from overlapcheck.trace.calibration import Calibration

AMPERE, HOPPER = 8, 9
"""Major compute capabilities."""
_PCIE_3_GB_S, _PCIE_4_GB_S, _PCIE_5_GB_S = 12.0, 24.0, 53.0
"""What pinned copies reach over 16 lanes."""
_OTHER_LINKS_GB_S = (
    (r"\b(GH200|GB[23]00)\b", 350.0),  # NVLink-C2C
    (r"\bRTX (4060|3050|A1000|A400|2000 Ada)\b", 12.5),  # PCIe 4, 8 lanes
    (r"\bRTX 50[56]0\b", _PCIE_5_GB_S / 2),  # 8 lanes
)
_BY_MODEL_GB_S = (
    (r"\bQuadro\b", _PCIE_3_GB_S),
    (r"\b([HB][123]00|H20|H800|RTX 50[7-9]0|Blackwell)\b", _PCIE_5_GB_S),
    (r"\b(A100|A800|A[134]0|A10G|L4|L40S?|RTX [34]0[5-9]0|RTX A\d+|Ada)\b", _PCIE_4_GB_S),
)
"""For a trace that gives no compute capability. The first match counts."""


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
        return tuning.model.COPY_LATENCY_NS + size / self.gb_s[outlook]


@dataclass(frozen=True)
class Link:
    upload: Direction
    download: Direction


@dataclass(frozen=True, eq=False)
class Copies:
    """The copies of one direction on one device."""

    bytes: Floats
    pageable: Bools
    own_ns: Floats
    """Each one's time on its engine."""
    duplex_ns: Floats
    """The part of that time in which the other direction ran too."""

    @property
    def large(self) -> Bools:
        return (self.bytes >= tuning.model.LINK_SAMPLE_BYTES) & (self.own_ns > 0)


def typical_gb_s(name: str, compute_major: int | None) -> float:
    """The usual rate of pinned copies for a GPU. Ampere brought PCIe 4, and Hopper PCIe 5."""
    for pattern, rate in _OTHER_LINKS_GB_S if compute_major else (*_OTHER_LINKS_GB_S, *_BY_MODEL_GB_S):
        if re.search(pattern, name):
            return rate
    major = compute_major or 0
    return _PCIE_5_GB_S if major >= HOPPER else _PCIE_4_GB_S if major >= AMPERE else _PCIE_3_GB_S


def measure_link(up: Copies, down: Copies, name: str, compute_major: int | None, machine: Calibration | None) -> Link:
    """Each direction's rate comes from its own pinned copies, or else from the best source that there is."""
    calibrated = (machine.upload_gb_s, machine.download_gb_s) if machine else (None, None)
    fitted = _fit_duplex(up), _fit_duplex(down)
    speeds = [fit or otherwise for fit, otherwise in zip(fitted, _duplex_priors(machine), strict=True)]
    rates = [_pinned_gb_s(copies, speed) for copies, speed in zip((up, down), speeds, strict=True)]
    usual = typical_gb_s(name, compute_major)

    def direction(copies: Copies, this: int, other: int) -> Direction:
        if (rate := rates[this]) is not None:
            speed, measured_rate = speeds[this], calibrated[this]
            if measured_rate and measured_rate < rate and not fitted[this]:
                # The calibration's copies were held back by something else, which can hide what they do to each other.
                speed = speed._replace(worst=speed.worst * measured_rate / rate)
            return Direction(_around(rate, *tuning.model.OWN_RATE_DOUBT_SHARE), speed, None)
        if (rate := calibrated[this]) is not None:
            spread, origin = tuning.model.CALIBRATED_RATE_DOUBT_SHARE, "as measured on the machine"
        elif (rate := rates[other]) is not None:
            spread, origin = tuning.model.REVERSE_RATE_DOUBT_SHARE, "as in the other direction"
        else:
            size, own_ns = copies.bytes[copies.large], copies.own_ns[copies.large]
            # A pageable copy crosses the same link, so the link is at least that fast.
            rate = max(usual, _median_by_size(size / own_ns, size)) if len(size) else usual
            spread = tuning.model.USUAL_RATE_DOUBT_SHARE
            origin = f"usual for {name or 'an unknown GPU'}; `doctor --calibrate` measures it"
        return Direction(_around(rate, *spread), speeds[this], f"Pinned copies move {rate:.0f} GB/s, {origin}.")

    return Link(direction(up, 0, 1), direction(down, 1, 0))


def _duplex_priors(machine: Calibration | None) -> tuple[Estimate, ...]:
    """The relative speeds of uploads and downloads, for a trace whose own copies do not show them."""
    if machine is None:
        return _ASSUMED_DUPLEX
    speeds = machine.duplex_upload_gb_s / machine.upload_gb_s, machine.duplex_download_gb_s / machine.download_gb_s
    return tuple(_around(min(speed, 1), *tuning.model.CALIBRATED_DUPLEX_DOUBT_SHARE, most=1) for speed in speeds)


def _pinned_gb_s(copies: Copies, duplex_speed: Estimate) -> float | None:
    sample = copies.large & ~copies.pageable
    if not sample.any():
        return None
    size, both_ns = copies.bytes[sample], copies.duplex_ns[sample]
    as_if_alone_ns = copies.own_ns[sample] - both_ns + both_ns * duplex_speed.expected
    return _median_by_size(size / np.maximum(as_if_alone_ns - tuning.model.COPY_LATENCY_NS, 1), size)


def _around(value: float, above: float, below: float, most: float = np.inf) -> Estimate:
    return Estimate(min(value * (1 + above), most), value, value * (1 - below))


def _median_by_size(rates: Floats, sizes: Floats) -> float:
    order = np.argsort(rates)
    return float(rates[order][np.searchsorted(np.cumsum(sizes[order]), sizes.sum() / 2)])


def _fit_duplex(copies: Copies) -> Estimate | None:
    """Solves size = rate × (alone + speed × both) by least squares, where the copies differ enough to tell."""
    sample = copies.large & ~copies.pageable
    size, both_ns = copies.bytes[sample], copies.duplex_ns[sample]
    alone_ns = copies.own_ns[sample] - both_ns
    fraction = both_ns / np.maximum(alone_ns + both_ns, 1)
    if len(size) < tuning.model.DUPLEX_FIT_COPIES:
        return None
    if (
        np.ptp(fraction) < tuning.model.DUPLEX_FIT_SPREAD_SHARE
        or fraction.mean() < tuning.model.DUPLEX_FIT_OVERLAP_SHARE
    ):
        return None
    (rate, duplex_rate), *_ = np.linalg.lstsq(np.c_[alone_ns, both_ns] / size[:, None], np.ones(len(size)), rcond=None)
    if rate <= 0:
        return None
    speed = float(np.clip(duplex_rate / rate, tuning.model.SLOWEST_DUPLEX_SHARE, 1))
    return _around(speed, *tuning.model.FITTED_DUPLEX_DOUBT_SHARE, most=1)
