"""Where the GPU's time goes, in the plain words and rows that every report shares."""

from typing import NamedTuple

import polars as pl

from overlapcheck.analyzers.breakdown import Breakdown
from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.reports.text import duration_ms, percent, shortened
from overlapcheck.trace.kinds import Library

_LONGEST_NAME = 72
_HOW_TO_FUSE = {
    Library.PYTORCH: "`torch.compile` the code that runs them",
    Library.CUPY: "`@cupy.fuse()` or one `cupy.ElementwiseKernel` for each formula",
    Library.PYCUDA: "one `ElementwiseKernel` for each formula",
    Library.JAX: "`jax.jit` around the code that runs them",
}


class KernelRow(NamedTuple):
    """The cells of one kernel. Times and runs are for one step."""

    share: str
    time: str
    runs: str
    name: str
    operator: str


def kernel_rows(breakdown: Breakdown, most: int) -> list[KernelRow]:
    kernels, steps = breakdown.top_kernels()[:most], breakdown.steps
    return [
        KernelRow(
            percent(kernel.share, 1),
            duration_ms(kernel.time_ms / steps),
            runs(kernel.count / steps),
            shortened(kernel.name, _LONGEST_NAME),
            shortened(kernel.operator or "", _LONGEST_NAME),
        )
        for kernel in kernels
    ]


def headings(breakdown: Breakdown) -> KernelRow:
    per_step = " a step" if breakdown.steps > 1 else ""
    return KernelRow("Share", f"Time{per_step}", f"Runs{per_step}", "Kernel", "Operator")


def runs(count: float) -> str:
    """A mean over the steps, which need not be whole."""
    return f"{count:,.0f}" if count >= 9.95 else f"{count:.2g}"


def work_shares(breakdown: Breakdown) -> str:
    """Such as "matrix products 61%, attention 22%, elementwise 17%"."""
    total_ns = breakdown.total_ns
    parts = [(work, time_ns) for work, time_ns in breakdown.work_ns().items() if time_ns >= 0.005 * total_ns]
    return ", ".join(f"{work} {percent(time_ns, total_ns)}" for work, time_ns in parts)


def fusion_advice(diagnosis: Diagnosis, breakdown: Breakdown) -> str | None:
    """Only where the kernels are the limit: under another, faster ones win nothing."""
    chained, library = breakdown.worth_fusing(), diagnosis.trace.info.library
    if chained.is_empty() or diagnosis.bottleneck != "compute":
        return None
    chained_ns = int(chained["chained_ns"].sum())
    # PyTorch's optimizers run a chain of these by default, and compiling the model does not reach them.
    in_optimizer = chained.filter(pl.col("name").str.starts_with("multi_tensor_apply_kernel"))
    if 2 * int(in_optimizer["chained_ns"].sum()) > chained_ns:
        how = "pass `fused=True` to the optimizer"
    else:
        how = _HOW_TO_FUSE.get(library or Library.CUDA, "one kernel for each chain, so that values stay in registers")
    lines = chained.drop_nulls(["file", "line"]).group_by("file", "line").agg(pl.sum("chained_ns"))
    heaviest = lines.filter(2 * pl.col("chained_ns") > chained_ns).rows()
    where = f", mostly from {heaviest[0][0]}:{heaviest[0][1]}" if heaviest else ""
    share = percent(chained_ns, breakdown.total_ns)
    return f"Chains of short elementwise kernels take {share} of the GPU time{where}. Fusion is the next step: {how}."
