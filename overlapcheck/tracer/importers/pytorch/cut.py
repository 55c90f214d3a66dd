"""Finds how far a trace that was cut short can be believed.

The profiler does not write in the order of time. All operators come first, and then CUPTI's buffers, each of them from
one thread. So the part that survives can hold every step's annotation, the main thread's launches for half of the
steps, and none of the backward pass. Taken as it is, that would read as a GPU that waits for the host.
"""

import polars as pl

from overlapcheck.trace.kinds import CallKind

_THREAD = ["pid", "tid"]
_BACKWARD = "autograd::engine::"


def whole_until_ns(
    calls: pl.DataFrame, ops: pl.DataFrame, annotations: pl.DataFrame, operators: pl.DataFrame
) -> int | None:
    """The first time at which something is evidently missing, or None."""
    launches = calls.filter(pl.col("kind") == CallKind.LAUNCH)
    has_kernel = pl.col("correlation").is_in(ops["correlation"].implode())
    last_with_kernel = pl.col("start_ns").filter(has_kernel).max().over(_THREAD)
    kernel_lost = launches.filter((pl.col("start_ns") > last_with_kernel).fill_null(True))

    backward = operators.filter(pl.col("name").cast(pl.String).str.starts_with(_BACKWARD))
    submitting = pl.concat([table.select(_THREAD) for table in (launches, annotations, backward)]).unique()
    last_calls = calls.group_by(_THREAD).agg(last_call_ns=pl.col("end_ns").max())
    calls_lost = (
        pl.concat([table.select(*_THREAD, "start_ns") for table in (annotations, operators)])
        .join(submitting.join(last_calls, _THREAD, "left"), _THREAD)
        .filter((pl.col("start_ns") > pl.col("last_call_ns")).fill_null(True))
    )
    earliest: int | None = pl.concat([each.select("start_ns") for each in (kernel_lost, calls_lost)]).min().item()
    return earliest


def keep_whole_part(
    calls: pl.DataFrame, ops: pl.DataFrame, tables: dict[str, pl.DataFrame]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the calls and their work up to that time, and removes from `tables` the annotations that pass it."""
    until_ns = whole_until_ns(calls, ops, tables["annotations"], tables["operators"]) if calls.height else 0
    if until_ns is None:
        return calls, ops
    kept = calls.filter(pl.col("start_ns") < until_ns)
    was_submitted = pl.col("correlation").is_in(kept["correlation"].implode())
    # Until 2022, annotations were filed among the operators.
    ranges = "operators" if tables["annotations"].is_empty() else "annotations"
    tables[ranges] = tables[ranges].filter(pl.col("end_ns") <= until_ns)
    return kept, ops.filter(was_submitted | (pl.col("end_ns") < until_ns))
