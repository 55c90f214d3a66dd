"""Compares the steps that were traced with those that the recorder timed after CUPTI had left."""

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Floats


def slowed_share(laps: pl.DataFrame, step_ns: float) -> float | None:
    """The share of a usual traced step that the untraced ones did without. None unless that is clear.

    `step_ns` is the window's median step. Laps of another length are another loop's, or a host's that ran ahead.
    """
    if laps["pid"].n_unique() != 1:
        return None
    traced, untraced = (_usual_ns(laps.filter(traced=state)) for state in (True, False))
    if min(len(traced), len(untraced)) < tuning.recorder.FEWEST_LAPS:
        return None
    if abs(np.median(traced) - step_ns) > tuning.recorder.LAP_MISMATCH_SHARE * step_ns:
        return None
    # Only the untraced steps' scatter is a doubt. Whatever slowed the traced ones is to come out in any case.
    error_ns = max(untraced.std() / np.sqrt(len(untraced)), tuning.recorder.DRIFT_SHARE * traced.mean())
    added_ns = traced.mean() - untraced.mean()
    return float(added_ns / traced.mean()) if added_ns > tuning.recorder.CLEAR_DIFFERENCE_ERRORS * error_ns else None


def _usual_ns(laps: pl.DataFrame) -> Floats:
    """How many checkpoints fall on each side is luck."""
    lengths_ns = laps.select(ns=pl.col("end_ns") - pl.col("start_ns"))
    is_usual = pl.col("ns") <= tuning.window.SLOW_STEP_RATIO * pl.col("ns").median()
    return lengths_ns.filter(is_usual)["ns"].cast(pl.Float64).to_numpy()
