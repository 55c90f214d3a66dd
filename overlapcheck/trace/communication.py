"""Checks the kernels that were taken for communication by their names against the rest of the trace."""

import re
from dataclasses import replace

import polars as pl

from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace
from overlapcheck.trace.names import COLLECTIVES, COMMUNICATION_LIBRARY, may_communicate, qualified_name


def confirm_communication(trace: Trace) -> Trace:
    """A kernel named like a collective is compute, unless there is someone to communicate with.

    `warp_all_reduce` is a common name for a sum within a block. This also corrects the kinds in stored recordings.
    """
    communicates = pl.col("kind") == OpKind.COMMUNICATION
    names = trace.ops.select(pl.col("name").filter(communicates).unique().drop_nulls()).to_series().to_list()
    by_library = {name for name in names if re.search(COMMUNICATION_LIBRARY, qualified_name(name))}
    by_name_alone = [name for name in names if name not in by_library and re.search(f"(?i){COLLECTIVES}", name)]
    if not by_name_alone:
        return trace
    has_partners = bool(by_library) or trace.info.rank is not None or _several_ends(trace)
    mistaken = [name for name in by_name_alone if not (has_partners and may_communicate(name))]
    compute = pl.lit(OpKind.KERNEL.value, trace.ops["kind"].dtype)
    kind = pl.when(communicates & pl.col("name").is_in(mistaken)).then(compute).otherwise("kind")
    return replace(trace, ops=trace.ops.with_columns(kind=kind))


def _several_ends(trace: Trace) -> bool:
    return trace.ops.select("pid", "device").n_unique() > 1
