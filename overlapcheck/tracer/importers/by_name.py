"""For sources that give a call or a copy only as a name."""

import re
from collections.abc import Callable

import polars as pl

from overlapcheck.trace.kinds import CallKind, HostMemory, OpKind
from overlapcheck.trace.names import call_kind, plain_api_name
from overlapcheck.trace.schema import CALLS

_DIRECTION = re.compile(r"(?i)\b(?:copy)?([HDAP])(?:ost|evice|rray|eer)?-?to-?([HDAP])(?:ost|evice|rray|eer)?\b")
_MEMORIES = {"pageable": HostMemory.PAGEABLE, "pinned": HostMemory.PINNED, "managed": HostMemory.MANAGED}


def by_name(names: pl.Series, meaning: Callable[[str], str | None], dtype: pl.DataType) -> pl.Series:
    """Gives each name its meaning, working once for each distinct name."""
    distinct = names.unique().drop_nulls()
    if distinct.is_empty():
        return pl.Series(dtype=dtype).extend_constant(None, len(names))
    meanings = pl.Series([None if (found := meaning(name)) is None else str(found) for name in distinct], dtype=dtype)
    return meanings.gather(names.replace_strict(distinct, range(len(distinct)), default=None, return_dtype=pl.UInt32))


def classify_calls(calls: pl.DataFrame) -> pl.DataFrame:
    """Adds `kind`, and gives each event record an event of its own."""
    kind = by_name(calls["name"], call_kind, CALLS["kind"])
    return calls.with_columns(
        name=by_name(calls["name"], plain_api_name, CALLS["name"]),
        kind=kind,
        event=pl.when(kind == CallKind.EVENT_RECORD).then("correlation"),
    )


def copy_kind(name: str) -> OpKind:
    """Reads "Memcpy HtoD (Pinned -> Device)", "[CUDA memcpy Host-to-Device]" and ROCm's "CopyHostToDevice"."""
    if "unified" in name.lower():
        return OpKind.MIGRATION
    direction = _DIRECTION.search(name)
    if direction is None:
        return OpKind.UNKNOWN_COPY
    source, target = direction[1].upper(), direction[2].upper()
    if source == "H":
        return OpKind.HOST_COPY if target == "H" else OpKind.UPLOAD
    if target == "H":
        return OpKind.DOWNLOAD
    return OpKind.PEER_COPY if source == "P" else OpKind.DEVICE_COPY


def host_memory(text: str) -> HostMemory | None:
    return next((memory for word, memory in _MEMORIES.items() if word in text.lower()), None)
