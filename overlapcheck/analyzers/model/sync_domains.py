"""Finds kernels that slow down beside one that writes over a link, in the same memory sync domain."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Floats, mask_of, where
from overlapcheck.analyzers.base.ids import OpIds
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.model.links import HOPPER
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.policies import in_force, launched_kernels, settings_made
from overlapcheck.analyzers.model.slowdown import slowed_by_company
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace
from overlapcheck.trace.names import NCCL_KERNEL


@dataclass(frozen=True, eq=False)
class Interference:
    """Within one domain of one process on one device."""

    writers: OpIds
    slowed: OpIds
    alone_ns: Floats
    recorded: bool
    """The domains were recorded. Otherwise every kernel is taken to be in the default one."""
    writer_is_remote: bool
    """The writers asked for the remote domain already."""


def find_interference(model: Model) -> Iterator[Interference]:
    trace, ops = model.trace, model.ops
    hopper = trace.devices.filter(pl.col("compute_major") >= HOPPER)["device"]
    if not len(hopper) or not _may_have_writers(trace):
        return
    kernels = _with_domains(trace, launched_kernels(trace).filter(pl.col("device").is_in(hopper.implode())))
    # Beside a kernel that leaves no room, others are slow for want of SMs, and a domain changes nothing.
    wide = ops.row[model.activity.ops_of(OpKind.KERNEL) & (model.engines.slots >= tuning.model.FULL_GPU_SHARE)]
    kernels = kernels.with_columns(wide=pl.Series(mask_of(wide, len(trace.ops))).gather(kernels["row"]))
    for domain in kernels.drop_nulls("physical").partition_by("pid", "device", "physical"):
        writing = domain.filter("writes", ~pl.col("wide"))
        if not len(writing):
            continue
        is_writer = mask_of(writing["row"].to_numpy(), len(trace.ops))
        is_other = mask_of(domain.filter(~pl.col("writes"))["row"].to_numpy(), len(trace.ops))
        slowed, alone_ns = slowed_by_company(model, OpKind.KERNEL, pl.lit(pl.Series(is_writer)))
        kept = is_other[ops.row[slowed]] & (model.engines.work[slowed] > tuning.model.FENCE_SLOWED_RATIO * alone_ns)
        if kept.sum() > 0.5 * is_other[ops.row[slowed]].sum():
            slowed, writers = slowed[kept], where(is_writer[ops.row])
            beside = Intervals.union(ops.start[slowed], ops.end[slowed]).within(ops.start[writers], ops.end[writers])
            writers = writers[np.asarray(beside) > 0]
            if len(writers):
                yield Interference(writers, slowed, alone_ns[kept], domain["recorded"].all(), writing["remote"].all())


def _may_have_writers(trace: Trace) -> bool:
    return (trace.ops["kind"] == OpKind.COMMUNICATION).any() or (trace.policies["setting"] == "remote_memory").any()


def _with_domains(trace: Trace, kernels: pl.DataFrame) -> pl.DataFrame:
    """Adds `writes` (over a link), `remote` (the logical domain), `physical` (null if unknown) and `recorded`."""
    marked = settings_made(trace, "remote_memory").join(kernels.select("call", "name"), "call")
    marked = marked.select("pid", "stream", "name", marked=True).unique()
    kernels = kernels.hstack(
        [
            *in_force(trace, kernels, "sync_domain").select("domain"),
            *in_force(trace, kernels, "sync_domain_map").select("default_domain", "remote_domain"),
            trace.ops["kind"].gather(kernels["row"]),
        ]
    ).join(marked, ["pid", "stream", "name"], "left", maintain_order="left")
    pid, remote = pl.col("pid"), pl.col("domain").fill_null(0) == 1
    recorded = pid.is_in(trace.policies["pid"].unique().implode()) & ~pl.col("in_graph")
    sets_domains = pid.is_in(
        trace.policies.filter(pl.col("setting").cast(pl.String).str.starts_with("sync_"))["pid"].unique().implode()
    )
    # NCCL asks for the remote domain by itself, so it is only blamed where the trace shows otherwise.
    unknown = ~recorded & (sets_domains | pl.col("name").cast(pl.String).str.contains(NCCL_KERNEL))
    physical = (
        pl.when(remote).then(pl.col("remote_domain").fill_null(1)).otherwise(pl.col("default_domain").fill_null(0))
    )
    return kernels.with_columns(
        writes=(pl.col("kind") == OpKind.COMMUNICATION) | pl.col("marked").fill_null(False),
        remote=remote,
        physical=pl.when(~unknown).then(physical),
        recorded=recorded,
    )
