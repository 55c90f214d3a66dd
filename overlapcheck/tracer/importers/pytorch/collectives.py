"""Reads what the PyTorch profiler notes on each of NCCL's kernels."""

from typing import Any

import msgspec
import polars as pl

from overlapcheck.trace.kinds import Collective
from overlapcheck.trace.names import collective_kind

_ELEMENT_BYTES = {
    **dict.fromkeys(["Byte", "Char", "Bool", "Float8_e4m3fn", "Float8_e5m2"], 1),
    **dict.fromkeys(["Half", "BFloat16", "Short"], 2),
    **dict.fromkeys(["Float", "Int"], 4),
    **dict.fromkeys(["Double", "Long"], 8),
}
_LARGEST_COUNT = 1 << 56
_COLUMNS = {
    "correlation": pl.Int64,
    "kind": pl.String,
    "bytes": pl.Int64,
    "communicator": pl.String,
    "group_size": pl.Int64,
    "group_rank": pl.Int64,
    "peer": pl.Int64,
}


class CollectiveArguments(msgspec.Struct, gc=False):
    correlation: Any = None
    collective: Any = msgspec.field(default=None, name="Collective name")
    elements_in: Any = msgspec.field(default=None, name="In msg nelems")
    elements_out: Any = msgspec.field(default=None, name="Out msg nelems")
    dtype: Any = None
    group: Any = msgspec.field(default=None, name="Process Group Name")
    group_size: Any = msgspec.field(default=None, name="Group size")
    group_ranks: Any = msgspec.field(default=None, name="Process Group Ranks")
    sent_to: Any = msgspec.field(default=None, name="Dst Rank")
    received_from: Any = msgspec.field(default=None, name="Src Rank")


def collectives_table(kernels: list[CollectiveArguments], rank: int | None) -> pl.DataFrame:
    table = pl.DataFrame([_row(kernel, rank) for kernel in kernels], _COLUMNS, orient="row")
    return table.with_columns(pl.col("group_size", "group_rank", "peer").cast(pl.Int32, strict=False))


def _row(kernel: CollectiveArguments, rank: int | None) -> tuple[Any, ...]:
    kind = collective_kind(str(kernel.collective))
    elements = max(_count(kernel.elements_in) or 0, _count(kernel.elements_out) or 0)
    size = elements * _ELEMENT_BYTES.get(str(kernel.dtype), 0)
    members = [member.strip() for member in str(kernel.group_ranks).strip("[]").split(",")]
    listed_in_full = all(member.isdecimal() for member in members)  # a long list is cut short with "..."
    # Groups that were split from one parent can share a name, but not their first rank.
    communicator = None if kernel.group is None else f"{kernel.group}/{members[0]}"
    group_rank = members.index(str(rank)) if listed_in_full and str(rank) in members else None
    peer = {Collective.SEND: kernel.sent_to, Collective.RECV: kernel.received_from}.get(kind) if kind else None
    identity = _count(kernel.correlation), kind and kind.value, size or None, communicator
    return *identity, _count(kernel.group_size), group_rank, _count(peer)


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < _LARGEST_COUNT else None
