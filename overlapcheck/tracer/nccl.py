"""Reads the payloads of NCCL's NVTX ranges, which the collector and nsys both record, into the table of collectives."""

import polars as pl

from overlapcheck.trace.kinds import CallKind, Collective, OpKind

_KINDS = {
    "ncclAllReduce": Collective.ALL_REDUCE,
    "ncclAllGather": Collective.ALL_GATHER,
    "ncclReduceScatter": Collective.REDUCE_SCATTER,
    "ncclAlltoAll": Collective.ALL_TO_ALL,
    "ncclBroadcast": Collective.BROADCAST,
    "ncclReduce": Collective.REDUCE,
    "ncclGather": Collective.GATHER,
    "ncclScatter": Collective.SCATTER,
    "ncclSend": Collective.SEND,
    "ncclRecv": Collective.RECV,
}
_WITHOUT_THIRD_WORD = ["ncclAllGather", "ncclAlltoAll"]
_SIZED_FOR_ONE_RANK = [Collective.ALL_GATHER, Collective.REDUCE_SCATTER, Collective.ALL_TO_ALL]
_WORD_BYTES, _INT_VALUES = 8, 1 << 32


def from_words(payloads: pl.DataFrame) -> pl.DataFrame:
    """Names the fields of raw payloads, given as `name`, `payload_bytes`, and the words `first` to `third`.

    Adds `communicator`, `bytes`, `peer`, `group_size` and `group_rank`. Before NCCL 2.25 there was no communicator.
    """
    name = pl.col("name")
    words = pl.when(name.is_in(_WITHOUT_THIRD_WORD)).then(2).otherwise(3)
    names_communicator = pl.col("payload_bytes") >= words * _WORD_BYTES
    size_and_rank = (
        pl.when(name.str.starts_with("ncclCommInitRank")).then("second").when(name == "ncclCommSplit").then("third")
    )
    peer = pl.when(names_communicator).then("third").otherwise("second")
    return payloads.with_columns(
        communicator=pl.when(names_communicator).then("first").cast(pl.String),
        bytes=pl.when(names_communicator).then("second").otherwise("first").cast(pl.Int64, strict=False),
        peer=(peer % _INT_VALUES).cast(pl.Int32, strict=False),
        group_size=(size_and_rank % _INT_VALUES).cast(pl.Int32, strict=False),
        group_rank=(size_and_rank // _INT_VALUES).cast(pl.Int32, strict=False),
        sequence=pl.when(names_communicator & (pl.col("sequence") >= 0)).then("sequence"),
    )


def collectives_table(payloads: pl.DataFrame, calls: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """`payloads` has the columns that `from_words` adds, with pid, tid, time_ns, name and sequence."""
    groups = payloads.drop_nulls(["communicator", "group_size"]).select(
        "pid", "communicator", "group_size", "group_rank"
    )
    kinds = {name: kind.value for name, kind in _KINDS.items()}
    made = (
        payloads.filter(pl.col("name").is_in(list(kinds)))
        .drop("group_size", "group_rank")
        .join(groups.unique(["pid", "communicator"]), ["pid", "communicator"], "left")
        .filter(pl.col("group_size").ne_missing(1))  # a communicator of one rank launches nothing
        .with_columns(kind=pl.col("name").replace(kinds))
    )
    kind = pl.col("kind")
    return _with_launches(made, calls, ops).with_columns(
        bytes=pl.when(kind.is_in(_SIZED_FOR_ONE_RANK)).then(pl.col("bytes") * pl.col("group_size")).otherwise("bytes"),
        peer=pl.when(kind.is_in([Collective.SEND, Collective.RECV])).then("peer"),
    )


def _with_launches(made: pl.DataFrame, calls: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """NCCL launches inside the call, or at the end of its group: either way, it is the thread's next launch."""
    thread = [pl.col("pid").cast(pl.Int32), pl.col("tid").cast(pl.Int64)]
    correlation = pl.col("correlation").cast(pl.Int64)
    launches = calls.filter(pl.col("kind").is_in([CallKind.LAUNCH, CallKind.CAPTURED]))
    launches = launches.select(*thread, correlation, time_ns="start_ns").sort("time_ns")
    kernels = ops.filter(pl.col("kind") == OpKind.COMMUNICATION).select(thread[0], correlation)
    return (
        made.with_columns(thread)
        .sort("time_ns")
        .join_asof(launches, on="time_ns", by=["pid", "tid"], strategy="forward", check_sortedness=False)
        .join(kernels, ["pid", "correlation"], "semi", maintain_order="left")
    )
