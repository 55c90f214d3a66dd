"""A kernel's warps touch far more memory sectors than their accesses need.

A warp's load or store is one request, served in 32-byte sectors. Neighbouring threads on neighbouring words need 4
sectors for 4-byte accesses, 8 for 8-byte ones and 16 for 16-byte ones. A stride between threads takes up to 32, and the
rest of each sector is wasted.

A timeline cannot show this. Give Nsight Compute's CSV with `--ncu FILE`, or let `run --kernels` run it. The rule
reports kernels that take at least 3% of the window, and only where compute is the limit.

**Fix.** Let consecutive threads access consecutive addresses: swap the index that `threadIdx.x` drives, store a
structure of arrays, or transpose through shared memory.

**Prediction.** None, so this is a note. Caches absorb an unknown part of the waste, and the replay does not model them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.diagnosis import Confidence
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.trace.kinds import Library, OpKind
from overlapcheck.trace.names import function_name

_SHAPE = ["name", "blocks", "block_threads"]
_SECTOR_BYTES = 32
_WIDEST_IDEAL = 16
"""Sectors for a request of 16-byte accesses."""
_TEXT = "Let consecutive threads access consecutive addresses"
REMEDIES = {
    Library.CUDA: Remedy(
        f"{_TEXT}: swap the index that threadIdx.x drives, store a structure of arrays, or transpose in shared memory."
    ),
    Library.PYTORCH: Remedy(
        f"{_TEXT}: look for a transposed or sliced input, and make it contiguous once, outside the loop."
    ),
    Library.CUPY: Remedy(
        f"{_TEXT}: store the array in the order it is read, or swap the index that threadIdx.x drives."
    ),
}


def propose(model: Model) -> Iterator[Proposal]:
    trace, ops = model.trace, model.ops
    if trace.counters.is_empty():
        return
    running = model.ops_in_window(model.activity.ops_of(OpKind.KERNEL))
    kernels = trace.ops.select(_SHAPE)[ops.row[running]].with_columns(op=running, ns=(ops.end - ops.start)[running])
    wasteful = _wasteful(trace.counters)
    kernels = kernels.join(wasteful, _SHAPE, "semi", nulls_equal=True, maintain_order="left")
    for same in sorted(kernels.partition_by("name"), key=lambda same: -same["ns"].sum()):
        taken_ns = float(same["ns"].sum())
        if taken_ns < tuning.rules.UNCOALESCED_KERNEL_SHARE * model.recorded_ns:
            break
        longest = same.group_by(_SHAPE, maintain_order=True).agg(pl.col("ns").sum()).top_k(1, by="ns")
        accesses = wasteful.join(longest, _SHAPE, "semi", nulls_equal=True).sort("access").to_dicts()
        launched = same["op"].to_numpy()
        calls = np.unique(ops.call[launched])
        yield Proposal(
            f"{function_name(same['name'][0])} runs for {duration(taken_ns / model.instances)}"
            f"{' a step' if model.instances > 1 else ''}, and {_described(accesses)}. "
            "The replay cannot price memory accesses, so no saving is given.",
            REMEDIES.get(trace.info.library, REMEDIES[Library.CUDA]),
            calls[calls >= 0],
            launched,
            role=Role.FACT,
            confidence=Confidence.PROVEN if all(row["bytes_per_sector"] for row in accesses) else Confidence.LIKELY,
            limit="compute",
        )


def _wasteful(counters: pl.DataFrame) -> pl.DataFrame:
    """Adds the `ideal` sectors per request. With the width unknown it is the widest access's."""
    # Nsight Compute counts no bytes for the asynchronous copies to shared memory with which cuBLAS loads its tiles.
    counters = counters.with_columns(pl.col("bytes_per_sector").replace(0, None))
    actual, used = pl.col("sectors_per_request"), pl.col("bytes_per_sector") / _SECTOR_BYTES
    counters = counters.with_columns(ideal=(actual * used).clip(1).fill_null(_WIDEST_IDEAL))
    excess = (actual >= tuning.rules.UNCOALESCED_RATIO * pl.col("ideal")) & (
        actual - pl.col("ideal") >= tuning.rules.EXCESS_SECTORS
    )
    counters = counters.with_columns(
        wasteful=pl.coalesce(excess, 1 - used >= tuning.rules.WASTED_SECTORS_SHARE),
        waste=pl.col("sectors") * (1 - pl.col("ideal") / actual.clip(1)),
    )
    share = pl.col("waste").filter("wasteful").sum().over(_SHAPE) / pl.col("sectors").sum().over(_SHAPE)
    return counters.filter(
        pl.col("wasteful") & (pl.col("sectors").is_null() | (share >= tuning.rules.WASTED_SECTORS_SHARE))
    )


def _described(accesses: Sequence[dict[str, Any]]) -> str:
    parts = []
    for row in accesses:
        kind = {"load": "loads", "store": "stores"}.get(row["access"], "accesses")
        if row["sectors_per_request"] is None:
            parts.append(
                f"its {kind} touch {_SECTOR_BYTES / row['bytes_per_sector']:.3g} times the sectors that they need"
            )
            continue
        ideal = (
            f"their width needs {row['ideal']:.3g}" if row["bytes_per_sector"] else f"16-byte ones need {_WIDEST_IDEAL}"
        )
        parts.append(f"its {kind} touch {row['sectors_per_request']:.3g} sectors a request where {ideal}")
    return ", and ".join(parts)


RULE = Rule(
    __name__,
    __doc__,
    Group.OTHER,
    propose=propose,
    lifts=Lifts.NOTHING,
    steady_notes_in=lambda trace: not trace.counters.is_empty(),
)
