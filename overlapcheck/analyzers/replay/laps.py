"""Compares the steps that were traced with those that the recorder timed after CUPTI had left."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Floats, Ints


@dataclass(frozen=True)
class Slowdown:
    share: float
    """Of a traced step: what the untraced ones did without."""
    of_usual_steps: bool
    """Slow steps, such as a checkpoint's, fell mostly on one side, and were left out of both."""


def slowdown_of(laps: pl.DataFrame) -> Slowdown | None:
    """None unless the traced steps were clearly slower."""
    traced, untraced = (
        laps.filter(traced=state).select(pl.col("end_ns") - pl.col("start_ns")).to_series().drop_nulls().to_numpy()
        for state in (True, False)
    )
    if min(len(traced), len(untraced)) < tuning.recorder.FEWEST_LAPS:
        return None
    rarer, commoner = sorted(len(_slow(side)) / len(side) for side in (traced, untraced))
    of_usual_steps = commoner > tuning.recorder.LIKE_SLOW_STEPS_RATIO * rarer
    if of_usual_steps:
        traced, untraced = (np.delete(side, _slow(side)) for side in (traced, untraced))
    # Only the untraced steps' scatter is a doubt. Whatever slowed the traced ones is to come out in any case.
    usual = np.delete(untraced, _slow(untraced))
    error_ns = max(usual.std() / np.sqrt(len(usual)), tuning.recorder.DRIFT_SHARE * traced.mean())
    added_ns = traced.mean() - untraced.mean()
    if added_ns <= tuning.recorder.CLEAR_DIFFERENCE_ERRORS * error_ns:
        return None
    return Slowdown(float(added_ns / traced.mean()), bool(of_usual_steps))


def _slow(laps_ns: Floats) -> Ints:
    return np.flatnonzero(laps_ns > tuning.window.SLOW_STEP_RATIO * np.median(laps_ns))
