"""Tells steps of different kinds apart by the kernels that they run: training from evaluation, prefill from decode.

A step that now and then does the usual work and more is no other kind. It is a slow step.
"""

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, dense, where
from overlapcheck.analyzers.window.selection import Selection
from overlapcheck.analyzers.window.work import Work
from overlapcheck.trace.model import Trace

_SHAPE_DEPENDENT = r"(?i)gemm|gemv|nvjet|cutlass|xmma|cijk|splitk|cudnn"
"""Libraries pick these kernels by the shape of the input, so their names change from batch to batch."""
_MOST_KINDS = 4


def split_by_kernels(trace: Trace, work: Work, steps: Selection) -> list[Selection]:
    """A kind has at least two steps. The steps that fit none stay with the most common kind."""
    if len(steps) < 2 * 2 or _all_alike(trace, work, steps):
        return [steps]
    kernels = _Kernels(trace, work, steps)
    kind, undecided = np.zeros(len(steps), np.int32), kernels.launches > 0
    for _ in range(_MOST_KINDS):
        if not undecided.any():
            break
        candidates = where(undecided)
        reference = candidates[np.argsort(kernels.launches[candidates], kind="stable")[len(candidates) // 2]]
        alike = undecided & ~kernels.differ_from(int(reference))
        kind[alike] = kind.max() + 1 if np.count_nonzero(alike) > 1 else 0
        undecided &= ~alike
    sizes = np.bincount(kind)[1:]
    if len(sizes) < 2:
        return [steps]
    kind[kind == 0] = np.argmax(sizes) + 1
    return [steps.only(kind == number) for number in range(1, len(sizes) + 1)]


def _all_alike(trace: Trace, work: Work, steps: Selection) -> bool:
    """A quick test that spares most traces the full one: a checksum of its operations' names is every step's."""
    codes = trace.ops["name"].to_physical().gather(work.table["op"]).cast(pl.Int64).fill_null(0)
    checksums = Work(work.table.with_columns(busy_ns=(codes + 1) ** 2)).load(steps).busy_ns
    return bool(checksums.min() == checksums.max())


class _Kernels:
    """How often and how long each kernel runs in each step."""

    def __init__(self, trace: Trace, work: Work, steps: Selection) -> None:
        table = (
            work.table.with_columns(step=steps.instance_of(work.table), name=trace.ops["name"].gather(work.table["op"]))
            .filter("computes", pl.col("step") >= 0)
            .group_by("step", "name")
            .agg(pl.len(), pl.col("busy_ns").sum())
        )
        name = table["name"].to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        by_shape = table["name"].cast(pl.String).str.contains(_SHAPE_DEPENDENT).fill_null(False).to_numpy()
        self._name, self._family = dense(name), dense(np.where(by_shape, -2, name))
        self._step, self._steps = table["step"].to_numpy(), len(steps)
        self._launches, self._busy_ns = (table[column].cast(pl.Float64).to_numpy() for column in ("len", "busy_ns"))
        self.launches, self.busy_ns = self._by_step(self._launches), self._by_step(self._busy_ns)

    def _by_step(self, values: Floats) -> Floats:
        return np.bincount(self._step, values, self._steps).astype(np.float64)

    def differ_from(self, reference: int) -> Bools:
        lacking = 1 - self._share_also_run(reference, self._family, self._launches)
        foreign = ~np.isin(self._family, self._family[self._step == reference])
        adding = self._by_step(self._launches * foreign) / np.maximum(self.launches, 1)
        lacks, adds = (share > tuning.window.OTHER_KIND_KERNEL_SHARE for share in (lacking, adding))
        adds_in_a_row = adds & (np.r_[False, adds[:-1]] | np.r_[adds[1:], False])
        # Prefill and decode launch the same operators, but at sizes so far apart that other kernels serve them.
        size = self.busy_ns / self.busy_ns[reference]
        other_size = (size > tuning.window.OTHER_KIND_SIZE_RATIO) | (size * tuning.window.OTHER_KIND_SIZE_RATIO < 1)
        other_kernels = self._share_also_run(reference, self._name, self._busy_ns) < 0.5
        return np.asarray(lacks | adds_in_a_row | (other_size & other_kernels))

    def _share_also_run(self, reference: int, kernel: Ints, weight: Floats) -> Floats:
        """By step: the share of the reference's weight that lies in kernels which this step runs too."""
        in_reference = np.bincount(kernel, weight * (self._step == reference))
        once = pl.Series(dense(self._step, kernel)).is_first_distinct().to_numpy()
        return self._by_step(in_reference[kernel] * once) / float(in_reference.sum())
