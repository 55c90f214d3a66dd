"""Chooses the kernels that are worth a run under Nsight Compute."""

import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.trace.kinds import OpKind


def top_kernels(diagnosis: Diagnosis) -> list[str]:
    """The names with the most time on the critical path, or none unless compute is the limit."""
    if diagnosis.timeline is None or diagnosis.bottleneck != "compute":
        return []
    window = diagnosis.timeline.ops.filter(pl.col("instance") >= 0)
    ops = diagnosis.trace.ops[window["op"]].with_columns(
        window["critical"], taken=pl.col("end_ns") - pl.col("start_ns")
    )
    # A kernel that is off the recorded path can be on it once the fixes are in.
    totals = (
        ops.filter(pl.col("name").is_not_null(), kind=OpKind.KERNEL)
        .group_by("name", maintain_order=True)
        .agg(pl.col("taken").sum(), critical=pl.col("taken").filter("critical").sum())
        .filter(
            pl.col("taken")
            >= (tuning.rules.PROFILED_KERNEL_SHARE * pl.col("taken").sum()).clip(upper_bound=pl.col("taken").max())
        )
    )
    return (
        totals.sort("critical", "taken", descending=True, maintain_order=True)["name"]
        .head(tuning.rules.PROFILED_KERNELS)
        .to_list()
    )
