"""Where only some steps pause, the others show what the host takes to dispatch each call."""

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, mask_of, pick, previous_in_group, where
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.model.model import Model


def disturbed_steps(model: Model, resumed: CallIds) -> Bools:
    """By instance: one of these calls lies in it, or in the one before."""
    paused = mask_of(model.calls.instance[resumed], model.instances)
    return paused | pick(paused, previous_in_group(model.tracks), False)


def undisturbed_dispatch_ns(model: Model, disturbed: Bools) -> Floats:
    """By call: the mean dispatch before its counterparts in the other steps, or NaN where there are too few.

    A counterpart is the same kind of call from the same site, after as many of those in its step.
    """
    calls, found_ns = model.calls, np.full(len(model.calls), np.nan)
    if not disturbed.any() or np.count_nonzero(~disturbed) < tuning.window.FEWEST_STEPS:
        return found_ns
    inside, place = where(calls.instance >= 0), ("thread", "site", "kind", "boundary")
    table = pl.DataFrame({name: getattr(calls, name)[inside] for name in ("instance", *place)}).with_columns(
        turn=pl.int_range(pl.len()).over("instance", *place), gap_ns=model.host.other_ns[inside]
    )
    usual = (
        table.filter(~disturbed[calls.instance[inside]], pl.col("gap_ns") < tuning.host.SLOWEST_DISPATCH_NS)
        .group_by(*place, "turn")
        .agg(usual_ns=pl.col("gap_ns").mean(), steps=pl.len())
        .filter(pl.col("steps") >= tuning.window.FEWEST_STEPS)
    )
    found_ns[inside] = table.join(usual, [*place, "turn"], "left", maintain_order="left")["usual_ns"].to_numpy()
    return found_ns
