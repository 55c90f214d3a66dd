"""Where only some steps are disturbed, the others show what the host takes to reach each call."""

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, mask_of, pick, previous_in_group, where
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.model.model import Model


def disturbed_steps(model: Model, calls: CallIds) -> Bools:
    """By instance: one of these calls lies in it, or in the one before."""
    hit = mask_of(model.calls.instance[calls], model.instances)
    return hit | pick(hit, previous_in_group(model.tracks), False)


def undisturbed_gaps_ns(model: Model, disturbed: Bools) -> Floats:
    """By call: the median gap before its counterparts in the other steps, or NaN where there are too few.

    A counterpart is the same kind of call from the same site, after as many of those in its step.
    """
    calls, gaps_ns = model.calls, np.full(len(model.calls), np.nan)
    if not disturbed.any() or np.count_nonzero(~disturbed) < tuning.window.FEWEST_STEPS:
        return gaps_ns
    inside = where(calls.instance >= 0)
    table = pl.DataFrame(
        {name: getattr(calls, name)[inside] for name in ("instance", "thread", "site", "kind", "boundary")}
        | {"gap_ns": model.host.gap_ns[inside], "disturbed": disturbed[calls.instance[inside]]}
    )
    place = "thread", "site", "kind", "boundary"
    table = table.with_columns(turn=pl.int_range(pl.len()).over("instance", *place))
    usual = (
        table.filter(~pl.col("disturbed"))
        .group_by(*place, "turn")
        .agg(usual_ns=pl.col("gap_ns").median(), steps=pl.len())
        .filter(pl.col("steps") >= tuning.window.FEWEST_STEPS)
    )
    gaps_ns[inside] = table.join(usual, [*place, "turn"], "left", maintain_order="left")["usual_ns"].to_numpy()
    return gaps_ns
