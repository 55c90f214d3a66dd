"""Keeps the GPU's timestamps on the host's clock.

CUPTI converts them by a straight line, from which a virtual machine's clock can stray by 5 µs in each second. A wait
then seems to return before its work has ended, and is taken for the host's own time. Cause and effect bound the error:
no operation starts before its call, or ends after a wait for it. The times move only as far as those bounds demand.
"""

import numpy as np
import polars as pl

from overlapcheck.trace.kinds import CallKind, OpKind

_PERIOD_NS = 100_000_000
"""The error changes by under a microsecond in this time."""
_LATENCY_NS = 4000
"""About the least time from a call to its operation's start, and from an operation's end to its wait's return."""
_LARGEST_JUMP_NS = 1_000_000
"""A bound that asks for more at once is no drift, but a wait that was matched with the wrong work."""
_ON_THE_GPUS_CLOCK = ~pl.col("kind").is_in([OpKind.HOST_FUNCTION, OpKind.MIGRATION])


def on_the_hosts_clock(ops: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """For one process, whose operations still have their device's `ordinal`."""
    calls = calls.filter(pl.col("result") == 0)
    submissions = calls.select("correlation", called_ns="start_ns", returned_ns="end_ns", by="kind")
    submitted = ops.filter(_ON_THE_GPUS_CLOCK).join(submissions.unique("correlation", keep="first"), "correlation")
    for (ordinal,), own in submitted.partition_by("ordinal", as_dict=True).items():
        times_ns, ahead_ns = _errors(_bounds(own, calls))
        if not ahead_ns.any():
            continue
        moves = (pl.col("ordinal") == ordinal) & _ON_THE_GPUS_CLOCK
        for name in ("start_ns", "end_ns"):
            error_ns = pl.Series(np.interp(ops[name].to_numpy(), times_ns, ahead_ns).round().astype(np.int64))
            ops = ops.with_columns(pl.when(moves).then(pl.col(name) - error_ns).otherwise(name).alias(name))
    return ops


def _bounds(ops: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """For each period with work: at least and at most how far the GPU's clock was ahead."""
    downloads = ops.filter(pl.col("by") == CallKind.COPY_SYNC, pl.col("kind") == OpKind.DOWNLOAD)
    evidence = [
        ops.select(time_ns="start_ns", most_ns=pl.col("start_ns") - pl.col("called_ns")),
        downloads.select(time_ns="end_ns", least_ns=pl.col("end_ns") - pl.col("returned_ns")),
        _after_waits(ops, calls.filter(kind=CallKind.DEVICE_SYNC), ["context"]),
        _after_waits(ops, calls.filter(kind=CallKind.STREAM_SYNC), ["context", "stream"]),
    ]
    periods = pl.concat(evidence, how="diagonal").group_by(period=pl.col("time_ns") // _PERIOD_NS)
    return periods.agg(pl.col("least_ns").max(), pl.col("most_ns").min()).sort("period")


def _after_waits(ops: pl.DataFrame, waits: pl.DataFrame, scope: list[str]) -> pl.DataFrame:
    """How long after each wait's return the work that it covered seems to end."""
    covered = ops.sort("returned_ns").select(*scope, "returned_ns", time_ns=pl.col("end_ns").cum_max().over(scope))
    matched = waits.sort("start_ns").join_asof(
        covered, left_on="start_ns", right_on="returned_ns", by=scope, check_sortedness=False
    )
    return matched.select("time_ns", least_ns=pl.col("time_ns") - pl.col("end_ns")).drop_nulls()


def _errors(bounds: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The middle of each period, and how far the GPU's clock was ahead there. An error lasts until a bound ends it."""
    ahead_ns, found = 0.0, []
    for least_ns, most_ns in bounds.select(
        pl.col("least_ns").fill_null(-np.inf), pl.col("most_ns").fill_null(np.inf)
    ).iter_rows():
        bounds_agree = least_ns <= most_ns + _LATENCY_NS
        if bounds_agree and not least_ns <= ahead_ns <= most_ns:
            margin_ns = min(_LATENCY_NS, (most_ns - least_ns) / 2)
            wanted_ns = min(max(ahead_ns, least_ns + margin_ns), most_ns - margin_ns)
            ahead_ns = wanted_ns if abs(wanted_ns - ahead_ns) <= _LARGEST_JUMP_NS else ahead_ns
        found.append(ahead_ns)
    return (bounds["period"].to_numpy() + 0.5) * _PERIOD_NS, np.array(found)
