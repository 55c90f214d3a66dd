"""Compares the steps that were traced with those that the recorder timed after CUPTI had left."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats


@dataclass(frozen=True)
class Slowdown:
    share: float
    """Of a traced step: what the untraced ones did without."""
    with_slow_steps: bool
    """They count where both sides have many. How few checkpoints fall on each side is luck."""


def slowdown(laps: pl.DataFrame, elapsed_ns: Floats) -> Slowdown | None:
    """None unless the traced steps were clearly slower.

    `elapsed_ns` are the window's steps. Laps of another length are another loop's, or a host's that ran ahead.
    """
    if laps["pid"].n_unique() != 1:
        return None
    traced, untraced = (_lengths_ns(laps.filter(traced=state)) for state in (True, False))
    if min(len(traced), len(untraced)) < tuning.recorder.FEWEST_LAPS:
        return None
    with_slow_steps = _is_slow(untraced).mean() >= tuning.recorder.FREQUENT_SLOW_SHARE
    typical = np.mean if with_slow_steps else np.median
    if abs(typical(traced) - typical(elapsed_ns)) > tuning.recorder.LAP_MISMATCH_SHARE * typical(elapsed_ns):
        return None
    if not with_slow_steps:
        traced, untraced = traced[~_is_slow(traced)], untraced[~_is_slow(untraced)]
    # Only the untraced steps' scatter is a doubt. Whatever slowed the traced ones is to come out in any case.
    error_ns = max(untraced.std() / np.sqrt(len(untraced)), tuning.recorder.DRIFT_SHARE * traced.mean())
    added_ns = traced.mean() - untraced.mean()
    if added_ns <= tuning.recorder.CLEAR_DIFFERENCE_ERRORS * error_ns:
        return None
    return Slowdown(float(added_ns / traced.mean()), bool(with_slow_steps))


def _lengths_ns(laps: pl.DataFrame) -> Floats:
    return (laps["end_ns"] - laps["start_ns"]).cast(pl.Float64).to_numpy()


def _is_slow(lengths_ns: Floats) -> Bools:
    return np.asarray(lengths_ns > tuning.window.SLOW_STEP_RATIO * np.median(lengths_ns))
