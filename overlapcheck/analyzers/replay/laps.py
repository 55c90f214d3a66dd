"""Compares the steps that were traced with those that the recorder timed after CUPTI had left."""

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Floats, median_or


def slowed_share(laps: pl.DataFrame, elapsed_ns: Floats, with_slow_steps: bool) -> float | None:
    """The share of a traced step that the untraced ones did without. None unless that is clear.

    `elapsed_ns` are the window's steps. Laps of another length are another loop's, or a host's that ran ahead.
    """
    if laps["pid"].n_unique() != 1:
        return None
    traced, untraced = (_lengths_ns(laps.filter(traced=state)) for state in (True, False))
    if not with_slow_steps:
        traced, untraced = _usual_ns(traced), _usual_ns(untraced)
    if min(len(traced), len(untraced)) < tuning.recorder.FEWEST_LAPS:
        return None
    typical = np.mean if with_slow_steps else np.median
    if abs(typical(traced) - typical(elapsed_ns)) > tuning.recorder.LAP_MISMATCH_SHARE * typical(elapsed_ns):
        return None
    # Only the untraced steps' scatter is a doubt. Whatever slowed the traced ones is to come out in any case.
    error_ns = max(untraced.std() / np.sqrt(len(untraced)), tuning.recorder.DRIFT_SHARE * traced.mean())
    added_ns = traced.mean() - untraced.mean()
    return float(added_ns / traced.mean()) if added_ns > tuning.recorder.CLEAR_DIFFERENCE_ERRORS * error_ns else None


def _lengths_ns(laps: pl.DataFrame) -> Floats:
    return (laps["end_ns"] - laps["start_ns"]).cast(pl.Float64).to_numpy()


def _usual_ns(lengths_ns: Floats) -> Floats:
    """How many checkpoints fall on each side is luck."""
    return lengths_ns[lengths_ns <= tuning.window.SLOW_STEP_RATIO * median_or(lengths_ns, 0)]
