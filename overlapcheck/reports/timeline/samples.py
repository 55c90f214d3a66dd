"""The host's function along a timeline: one bar for each run of samples in one function."""

import polars as pl

from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.trace.kinds import ThreadState

_STATES = {ThreadState.SLEEPING: "asleep", ThreadState.IO: "in I/O", ThreadState.GIL_WAIT: "waiting for the GIL"}
STATE_WORDS = (
    pl.col("state").cast(pl.String).replace_strict({str(state): words for state, words in _STATES.items()}, default="")
)
"""Nothing for a thread that runs."""
FUNCTION_NAME = pl.col("function").str.replace(r"(\.<locals>|\.<(genexpr|listcomp|dictcomp|setcomp)>)+$", "")
"""A comprehension counts as the function that it is in."""

_FUNCTIONS = {
    "pid": pl.Int32,
    **dict.fromkeys(["tid", "start_ns", "end_ns", "waited_ns", "line"], pl.Int64),
    **dict.fromkeys(["function", "file", "code", "library", "state", "cause"], pl.String),
}
_JOINING_SHARE = 0.1
"""Samples in one function are one bar unless the time between them is more than this share of a sample."""


def host_functions(diagnosis: Diagnosis) -> pl.DataFrame:
    """Each bar has the line, the state and the cause of its longest sample."""
    if diagnosis.host_samples is None:
        return pl.DataFrame(schema=_FUNCTIONS)
    samples = diagnosis.host_samples.drop_nulls("shown").sort("pid", "tid", "start_ns")
    samples = samples.hstack(diagnosis.trace.frames.select(pl.exclude("parent").gather(samples["shown"])))
    samples = samples.with_columns(FUNCTION_NAME, state=STATE_WORDS, cause=pl.col("cause").cast(pl.String))
    length = pl.col("end_ns") - pl.col("start_ns")
    same = [pl.col(name).eq_missing(pl.col(name).shift()) for name in ("pid", "tid", "file", "function", "cause")]
    continues = pl.all_horizontal(*same, pl.col("start_ns") - pl.col("end_ns").shift() <= _JOINING_SHARE * length)
    bars = samples.group_by(bar=(~continues.fill_null(False)).cum_sum(), maintain_order=True).agg(
        pl.first("pid", "tid", "start_ns", "file", "function", "library", "cause"),
        pl.last("end_ns"),
        pl.sum("waited_ns"),
        pl.col("line", "code", "state").get(length.arg_max()),
    )
    return bars.select(pl.col(name).cast(dtype) for name, dtype in _FUNCTIONS.items()).sort("start_ns")
