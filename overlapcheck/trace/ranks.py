"""Finds the ranks among the processes of a trace, and gives each a trace of its own."""

from dataclasses import dataclass, replace

import polars as pl

from overlapcheck.trace.communication import confirm_communication
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace, make_trace
from overlapcheck.trace.schema import TABLES

TIME_SLICED = "time-sliced"
"""In the `sharing` of a rank's device: other ranks of its trace take turns on it."""
TAKE_TURNS = "These ranks take turns on one GPU, which lengthens their kernels and their collectives."
_NUMBERED_BY_ORDER = (
    "The trace does not number its ranks, so they are numbered by process id, the order of their launch."
)


@dataclass(frozen=True)
class RankProcess:
    pid: int
    number: int | None
    """None where the trace does not say."""


def find_ranks(trace: Trace) -> list[RankProcess]:
    """Empty unless there are several. A loader's worker is no rank, even if it uses the GPU."""
    if not len(trace.ops) or trace.ops["pid"].min() == trace.ops["pid"].max():
        return []
    kernel = pl.col("kind").is_in([OpKind.KERNEL, OpKind.GRAPH, OpKind.COMMUNICATION])
    processes = (
        confirm_communication(trace)
        .ops.filter(kernel)
        .group_by("pid")
        .agg(
            busy_ns=(pl.col("end_ns") - pl.col("start_ns")).sum(),
            start_ns=pl.col("start_ns").min(),
            end_ns=pl.col("end_ns").max(),
            communicates=(pl.col("kind") == OpKind.COMMUNICATION).any(),
            names=pl.col("name").unique().cast(pl.String),
        )
        .join(trace.processes.select("pid", "rank").unique("pid"), "pid", "left")
        .sort("communicates", "busy_ns", "pid", descending=True)
    )
    # A rank's children inherit its number, so of those with one number the first in this order is the rank.
    numbered = processes.drop_nulls("rank").unique("rank", keep="first").sort("rank")
    communicating = processes.filter("communicates")
    if len(numbered) > 1 and len(numbered) >= len(communicating):
        return [RankProcess(pid, number) for pid, number in numbered.select("pid", "rank").iter_rows()]
    found = communicating["pid"].to_list() if len(communicating) > 1 else _running_one_program(processes)
    return [RankProcess(pid, None) for pid in sorted(found)] if len(found) > 1 else []


def _running_one_program(processes: pl.DataFrame) -> list[int]:
    """Those that run most of the busiest one's kernels while it does, as ranks that talk through the host do."""
    rows = processes.sort("busy_ns", descending=True).to_dicts()
    if not rows:
        return []
    busiest, kernels = rows[0], set(rows[0]["names"])
    return [
        row["pid"]
        for row in rows
        if len(kernels.intersection(row["names"])) > len(kernels) / 2
        and max(row["start_ns"], busiest["start_ns"]) <= min(row["end_ns"], busiest["end_ns"])
    ]


def trace_of_rank(trace: Trace, ranks: list[RankProcess], index: int) -> Trace:
    """One of `find_ranks`, with the processes that it started. Its clock stays the whole trace's."""
    rank = ranks[index]
    pids = [rank.pid, *trace.processes.filter(parent=rank.pid)["pid"]]
    trace = confirm_communication(trace)
    tables = {
        name: table.filter(pl.col("pid").is_in(pids)) if "pid" in TABLES[name] else table
        for name, table in trace.tables().items()
    }
    notices = trace.info.notices + ((_NUMBERED_BY_ORDER,) if rank.number is None else ())
    others = trace.ops.filter(pl.col("pid").is_in([other.pid for other in ranks if other is not rank]))["device"]
    shared = pl.col("device").is_in(set(others.unique()) & set(tables["ops"]["device"].unique()))
    sharing = pl.col("sharing").fill_null(pl.when(shared).then(pl.lit(TIME_SLICED)))
    tables["devices"] = tables["devices"].with_columns(sharing)
    notices += (TAKE_TURNS,) if (tables["devices"]["sharing"] == TIME_SLICED).any() else ()
    info = replace(trace.info, rank=index if rank.number is None else rank.number, notices=notices)
    return replace(make_trace(info, **tables), race_trace=_race_pass_of(trace, ranks, index))


def _race_pass_of(trace: Trace, ranks: list[RankProcess], index: int) -> Trace | None:
    """The second run had other processes. Where its ranks cannot be told, each rank is checked against all of it."""
    if trace.race_trace is None:
        return None
    theirs = find_ranks(trace.race_trace)
    if [rank.number for rank in theirs] != [rank.number for rank in ranks]:
        return trace.race_trace
    return trace_of_rank(trace.race_trace, theirs, index)
