"""Sums the window's GPU time by kernel, operator, source line and range.

GPU time is the sum of the operations' durations. Where they overlap, it is more than the time that passed.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import (
    Bools,
    Ints,
    dense,
    inverse,
    mask_of,
    no_indices,
    pick,
    previous_in_group,
    where,
)
from overlapcheck.analyzers.base.tables import numbers, partition
from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.trace.kernel_names import Work, short_name, work_of
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace

KERNEL_KINDS = (OpKind.KERNEL, OpKind.COMMUNICATION, OpKind.GRAPH)
KIND_NAMES = {
    OpKind.UPLOAD: "upload",
    OpKind.DOWNLOAD: "download",
    OpKind.DEVICE_COPY: "device copy",
    OpKind.PEER_COPY: "peer copy",
    OpKind.HOST_COPY: "host copy",
    OpKind.UNKNOWN_COPY: "copy of unknown direction",
    OpKind.HOST_FUNCTION: "host function",
}
_WORK_OF_KIND = {OpKind.COMMUNICATION: Work.COMMUNICATION, OpKind.GRAPH: Work.GRAPHS}
_NAMED = {"name": pl.String, "full_name": pl.String, "work": pl.String, "is_kernel": pl.Boolean}
_MOST_SINGLE_RANGES = 200
_ENTRY_KEY = [*_NAMED, "operator", "file", "line", "range"]


@dataclass(frozen=True)
class TopKernel:
    """All runs in the window of the kernels that share one short name."""

    name: str
    operator: str | None
    """The operator, or else the library function, that launched most of that time."""
    count: int
    time_ms: float
    share: float
    """Of all GPU time in the window, copies included."""
    work: Work
    full_name: str
    """That of the instantiation with the most time."""


@dataclass(frozen=True, eq=False)
class Breakdown:
    entries: pl.DataFrame
    """One row for each kernel or kind of copy at each place, longest first: name, full_name, work, is_kernel,
    operator, file, line, range, code, count, time_ns, and chained_ns, the part in chains of elementwise kernels."""
    members: pl.DataFrame
    """op (a row of `trace.ops`) and its entry (a row of `entries`)."""
    steps: int

    @property
    def total_ns(self) -> int:
        return int(self.entries["time_ns"].sum())

    def top_kernels(self) -> tuple[TopKernel, ...]:
        def main(column: str) -> pl.Expr:
            return pl.col(column).sort_by(f"{column}_ns", maintain_order=True).last()

        weights = {f"{part}_ns": pl.col("time_ns").sum().over("name", part) for part in ("operator", "full_name")}
        kernels = self.entries.filter("is_kernel").with_columns(**weights).group_by("name")
        rows = kernels.agg(main("operator"), pl.col("count", "time_ns").sum(), pl.first("work"), main("full_name"))
        rows, total_ns = rows.sort("time_ns", "name", descending=[True, False]), max(self.total_ns, 1)
        return tuple(
            TopKernel(name, operator, count, time_ns / 1e6, time_ns / total_ns, Work(work), full_name)
            for name, operator, count, time_ns, work, full_name in rows.rows()
        )

    def work_ns(self) -> dict[Work, int]:
        """The time of each kind of work that took any, longest first."""
        rows = self.entries.group_by("work").agg(pl.sum("time_ns")).sort("time_ns", "work", descending=[True, False])
        return {Work(work): time_ns for work, time_ns in rows.rows() if time_ns}

    def worth_fusing(self) -> pl.DataFrame:
        """The entries in chains of short elementwise kernels, or none where those take little of the time."""
        chained = self.entries.filter(pl.col("chained_ns") > 0)
        large = int(chained["chained_ns"].sum()) >= tuning.breakdown.CHAIN_SHARE * self.total_ns
        return chained if large else chained.clear()


def break_down(diagnosis: Diagnosis) -> Breakdown:
    """Empty where nothing was timed. A page fault is the time of the kernel that it stalls, so it is not added."""
    trace, timeline = diagnosis.trace, diagnosis.timeline
    timed = timeline is not None and not trace.info.race_pass
    in_window = timeline.ops["op"].filter(timeline.ops["instance"] >= 0) if timeline and timed else None
    counted = mask_of(no_indices() if in_window is None else in_window.to_numpy(), len(trace.ops))
    page_fault = (pl.col("kind") == OpKind.MIGRATION) & pl.col("call").is_null()
    counted &= trace.ops.select(~page_fault & (pl.col("kind") != OpKind.HOST_FUNCTION)).to_series().to_numpy()
    rows = where(counted)

    def column(name: str) -> Ints:
        return numbers(trace.ops[name])[rows]

    call, capture_site = column("call"), column("capture_site")
    site = np.where(capture_site >= 0, capture_site, pick(numbers(trace.calls["site"]), call))
    ranges = trace.ranges.filter(pl.col("domain").cast(pl.String).ne_missing("overlapcheck"))
    in_range = pick(_innermost_ranges(ranges, trace.calls), call)

    # Strings are worked out once for each distinct launch, because there can be millions of operations.
    launch, first = _in_order_of_appearance(
        dense(dense(column("kind"), column("name")), site, pick(numbers(ranges["name"]), in_range))
    )
    distinct = trace.ops.select("kind", "name")[rows[first]].with_columns(
        site=pl.Series(site[first]).replace(-1, None),
        range=ranges["name"].gather(pl.Series(in_range[first]).replace(-1, None)),
    )
    distinct = _described(distinct, trace, diagnosis.window.instances)
    time_ns = column("end_ns") - column("start_ns")
    short_and_fusable = distinct["fusable"].to_numpy()[launch] & (time_ns < tuning.breakdown.SHORT_KERNEL_NS)
    chained = _in_chain(short_and_fusable, dense(column("pid"), column("stream")))
    weights = {"count": None, "time_ns": time_ns, "chained_ns": time_ns * chained}
    sums = {name: np.bincount(launch, weight, len(first)).astype(np.int64) for name, weight in weights.items()}
    distinct = distinct.drop("name", "range").rename({"short": "name", "range_name": "range"}).with_columns(**sums)
    entries = distinct.group_by(_ENTRY_KEY, maintain_order=True).agg(
        pl.first("code"), pl.col("count", "time_ns", "chained_ns").sum()
    )
    entries = entries.sort("time_ns", descending=True, maintain_order=True)
    numbered = entries.select(_ENTRY_KEY).with_row_index("entry")
    entry = distinct.join(numbered, _ENTRY_KEY, "left", nulls_equal=True, maintain_order="left")["entry"]
    members = pl.DataFrame({"op": rows, "entry": entry.gather(launch)})
    return Breakdown(entries, members, max(diagnosis.window.instances, 1))


def _in_order_of_appearance(group: Ints) -> tuple[Ints, Ints]:
    """The groups numbered anew, and the first element of each. The codes of names differ from run to run."""
    first = inverse(group, int(group.max(initial=-1)) + 1)
    order = np.argsort(first)
    return np.argsort(order).astype(np.int32)[group], first[order]


def op_names(kind: OpKind, name: str | None) -> tuple[str, str]:
    """What to call an operation, in short and in full. A copy goes by its kind, which every tool spells alike."""
    if kind in KERNEL_KINDS and name:
        return short_name(name), name
    return (KIND_NAMES.get(kind, str(kind)),) * 2


def _described(launches: pl.DataFrame, trace: Trace, steps: int) -> pl.DataFrame:
    """Adds the names, the kind of work and the place to each distinct kind, name, site and range."""
    named = []
    for kind, name in launches.select("kind", "name").rows():
        is_kernel = kind in KERNEL_KINDS
        work = _WORK_OF_KIND.get(kind) or (work_of(name or "") if is_kernel else Work.COPIES)
        named.append((*op_names(OpKind(kind), name), str(work), is_kernel))
    names = pl.DataFrame(named, _NAMED, orient="row").rename({"name": "short"})
    sites = trace.sites.select("file", "line", "code", operator=pl.coalesce("operator", _library_function()))
    compiled = pl.col("short").str.contains(r"^triton_|FusedAdam|FusedSgd")  # as fused as they will get
    return (
        launches.hstack(names)
        .hstack(sites.select(pl.all().gather(launches["site"])))
        .with_columns(
            range_name=_without_counters(pl.col("range").cast(pl.String), trace, steps),
            fusable=(pl.col("work") == Work.ELEMENTWISE) & ~compiled,
        )
    )


def _library_function() -> pl.Expr:
    """The Python function that the user's line called, as they know it. A native frame is no operator."""
    frame = pl.col("library_frame")
    launches_any_kernel = frame.str.starts_with("pycuda.driver.")
    in_python = pl.when(frame.str.contains(r"^\w+\.\w") & ~launches_any_kernel).then(frame)
    return (
        in_python.str.replace(r"^([a-z_]\w*\.)+([A-Z]\w*\.)", "$2")  # torch.optim.adam.Adam.step: Adam.step
        .str.replace(r"^.*\.(\w+)\.<locals>", "$1")
        .str.replace(r"\._\w+(\.\w+)*\.(\w+)$", ".$2")  # cupy.fft._fft.fft2: cupy.fft.fft2
    )


def _without_counters(name: pl.Expr, trace: Trace, steps: int) -> pl.Expr:
    """A name that occurs once in a loop, such as "step 17", holds a counter. "layer 3" comes back, and stays."""
    names = trace.ranges["name"]
    once = names.filter(names.is_unique()).cast(pl.String)
    if steps < 2 and len(once) <= _MOST_SINGLE_RANGES:
        return name
    return pl.when(name.is_in(once.implode())).then(name.str.replace_all(r"\d+", "*")).otherwise(name)


def _in_chain(link: Bools, stream: Ints) -> Bools:
    """The links that run next to another on their stream."""
    previous = previous_in_group(stream)
    follows_one = link & pick(link, previous, False)
    return follows_one | mask_of(previous[follows_one], len(link))


def _innermost_ranges(ranges: pl.DataFrame, calls: pl.DataFrame) -> Ints:
    """The innermost of these ranges around each call: on its own thread, or else on any of its process.

    PyTorch launches the backward pass from another thread than the one that opened the range.
    """
    ranges = ranges.with_row_index("row").sort("start_ns", "end_ns", descending=[False, True])
    found = np.full(calls.height, -1, np.int32)
    calls = calls.select("pid", "tid", "start_ns").with_row_index("call")
    for scope in (["pid"], ["pid", "tid"]):
        by_owner = partition(calls, scope)
        for owner, theirs in ranges.partition_by(scope, as_dict=True).items():
            if owner in by_owner:
                times, call = (by_owner[owner][name].to_numpy() for name in ("start_ns", "call"))
                first, last = (np.searchsorted(times, theirs[name].to_numpy()) for name in ("start_ns", "end_ns"))
                holding = first < last
                # Inner ranges start later, so they overwrite the outer ones.
                for row, low, high in zip(
                    theirs["row"].to_numpy()[holding], first[holding], last[holding], strict=True
                ):
                    found[call[low:high]] = row
    return found
