"""Which L2 and sync-domain settings each kernel ran under."""

import polars as pl

from overlapcheck.trace.kinds import CallKind, OpKind
from overlapcheck.trace.model import Trace


def settings_made(trace: Trace, setting: str) -> pl.DataFrame:
    """The policies of one kind, each with its `policy` row, its call's `call_name`, and whether it was `refused`.

    `call` is -1 for one made before the recording began.
    """
    made = trace.policies.with_row_index("policy").filter(pl.col("setting") == setting)
    calls = trace.calls.select(pl.col("name", "result").gather(made["call"]))
    refused = calls["result"].fill_null(0) != 0
    made = made.with_columns(pl.col("call").fill_null(-1), call_name=calls["name"], refused=refused)
    return made.sort("call", maintain_order=True)


def launched_kernels(trace: Trace) -> pl.DataFrame:
    """The kernels whose launch is known, in order of submission, each with its `row` and whether it ran `in_graph`."""
    kernels = trace.ops.with_row_index("row").filter(
        pl.col("kind").is_in([OpKind.KERNEL, OpKind.COMMUNICATION]), pl.col("call").is_not_null()
    )
    in_graph = trace.calls["kind"].gather(kernels["call"]) == CallKind.GRAPH_LAUNCH
    columns = ["row", "pid", "device", "stream", "start_ns", "end_ns", "name", "call"]
    return kernels.select(*columns, in_graph=in_graph).sort("call", maintain_order=True)


def in_force(trace: Trace, kernels: pl.DataFrame, setting: str) -> pl.DataFrame:
    """For each of `launched_kernels`, the policy of its launch or else of its stream, and nulls where it has neither.

    A graph's nodes keep what they had when they were captured, whichever stream launches them.
    """
    made = settings_made(trace, setting).filter(~pl.col("refused"))
    of_streams = made.filter(scope="stream").select("pid", "stream", "call", "policy")
    of_launches = made.filter(scope="launch").select("call", own="policy").unique("call", keep="last")
    found = kernels.join_asof(of_streams, on="call", by=["pid", "stream"], check_sortedness=False)
    found = found.join(of_launches, "call", "left", maintain_order="left")
    policy = found.select(pl.when(~pl.col("in_graph")).then(pl.coalesce("own", "policy"))).to_series()
    return trace.policies.select(pl.all().gather(policy)).with_columns(policy=policy)
