"""What each communication kernel did: as recorded, or else as far as its name tells."""

import numpy as np
import polars as pl

from overlapcheck.analyzers.window.activity import Activity
from overlapcheck.trace.kinds import Collective, OpKind
from overlapcheck.trace.names import collective_kind

POINT_TO_POINT = (Collective.SEND, Collective.RECV, Collective.SEND_RECV)


def collective_calls(activity: Activity) -> pl.DataFrame:
    """The rows of `trace.collectives` with the `op` that ran each. A kernel with no row gets one from its name.

    In order of submission. `ordinal` counts the trace's communication kernels, those before the window too.
    """
    trace, ops = activity.trace, activity.ops
    communicating = np.flatnonzero(activity.ops_of(OpKind.COMMUNICATION))
    rows = ops.row[communicating]
    earlier = (trace.ops["kind"] == OpKind.COMMUNICATION).cum_sum().gather(rows).cast(pl.Int64) - 1
    kernels = trace.ops.select("call", pl.col("name").cast(pl.String))[rows]
    kernels = kernels.with_columns(op=pl.Series(communicating, dtype=pl.Int32), ordinal=earlier)
    by_name = {name: kind.value for name in kernels["name"].drop_nulls().unique() if (kind := collective_kind(name))}
    named = pl.col("name").replace_strict(by_name, default=None, return_dtype=pl.String)
    # One launch with several kernels is a graph, or a group of several communicators: which did what is unknown.
    alone = kernels.with_columns(pl.when(pl.col("call").is_unique()).then("call"), submitted="call")
    return (
        alone.join(trace.collectives.drop("pid", "correlation"), "call", "left", maintain_order="left_right")
        .with_columns(pl.col("communicator").cast(pl.String), kind=pl.coalesce(pl.col("kind").cast(pl.String), named))
        .sort(pl.col("submitted").fill_null(strategy="forward"), "op", maintain_order=True)
        .drop("call", "submitted")
    )


def one_row_each(calls: pl.DataFrame) -> pl.DataFrame:
    """`collective_calls` by kernel. Sends to and receives from all other ranks at once are an all-to-all."""
    kind = pl.col("kind")
    sends, receives = (kind == Collective.SEND).sum(), (kind == Collective.RECV).sum()
    with_everyone = pl.min_horizontal(sends, receives) >= pl.max_horizontal(pl.col("group_size").first() - 1, 2)
    return calls.group_by("op", maintain_order=True).agg(
        pl.col("ordinal", "group_size", "group_rank", "name").first(),
        communicator=pl.when(pl.col("communicator").n_unique() == 1).then(pl.col("communicator").first()),
        sequence=pl.when(sends + receives == 0).then(pl.col("sequence").first()),
        bytes=pl.when(sends > 0)
        .then(pl.col("bytes").filter(kind == Collective.SEND).sum())
        .otherwise(pl.col("bytes").sum()),
        kind=pl.when(with_everyone & pl.col("group_size").first().is_not_null())
        .then(pl.lit(Collective.ALL_TO_ALL.value))
        .when((sends > 0) & (receives > 0))
        .then(pl.lit(Collective.SEND_RECV.value))
        .otherwise(kind.first()),
    )
