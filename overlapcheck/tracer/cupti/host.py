"""Turns the sampler's records into the trace's samples, frames, collections and processes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from overlapcheck.trace.kinds import ProcessRole, ThreadState
from overlapcheck.trace.model import conform
from overlapcheck.trace.schema import TABLES
from overlapcheck.tracer.cupti.ranks import rank_of
from overlapcheck.tracer.cupti.spool import Record, Spool
from overlapcheck.tracer.source.frame_tree import FrameTree
from overlapcheck.tracer.source.frames import is_users_module
from overlapcheck.tracer.source.samples import LOADERS_WORKER, explaining_waits, merged, submission_times, thinned
from overlapcheck.tracer.source.sites import Frame
from overlapcheck.tracer.source.symbols import look_up

Span = tuple[int, int]

_STATES = dict(enumerate([ThreadState.RUNNING, ThreadState.SLEEPING, ThreadState.IO, ThreadState.GIL_WAIT]))
_REFUSALS = {
    "sampling_refused": "The host was not sampled, so findings cannot say what it ran: {}.",
    "running_refused": "Running threads were not sampled, only waiting ones: {}.",
    "children_refused": "Child processes, such as a loader's workers, were not sampled: this system hides them.",
}


def host_tables(
    spools: Sequence[Spool],
    tables: Mapping[str, pl.DataFrame],
    call_stacks: Sequence[Mapping[int, Sequence[Frame]]],
    folder: Path,
    started_s: float | None,
) -> dict[str, pl.DataFrame]:
    """`tables` has the calls, the operations and the ranges, and `call_stacks` each spool's Python stacks."""
    tree = FrameTree(folder, started_s)
    parts: dict[str, list[pl.DataFrame]] = defaultdict(list)
    # A child that calls CUDA is sampled by itself too, and so are its own children. The nearest began last.
    taken = {spool.pid for spool in spools}
    for spool, stacks in reversed(list(zip(spools, call_stacks, strict=True))):
        calls, ops, ranges = (tables[name].filter(pid=spool.pid) for name in ("calls", "ops", "ranges"))
        # The first step may load its batch before its first call, and the last collect garbage after its last.
        times_ns = pl.concat(
            table[name] for table in (calls, ops, ranges) for name in ("start_ns", "end_ns")
        ).to_numpy()
        span_ns = (int(times_ns.min()), int(times_ns.max())) if len(times_ns) else (0, 0)
        samples = _kept_samples(spool, calls, ops, span_ns, taken)
        nodes = _Nodes(spool, samples["node"], tree, folder)
        samples = samples.with_columns(frame=pl.col("node").replace_strict(nodes.rows, return_dtype=pl.Int32))
        if not spool.noted("python"):  # the driver and CUPTI have threads of their own
            is_the_programs = pl.col("frame").is_in(tree.rows_under_user()).any().over("tid")
            samples = samples.filter(is_the_programs | pl.col("tid").is_in(calls["tid"].implode()))
        found = {
            "samples": merged(samples),
            "collections": _collections(spool, stacks, tree, span_ns),
            "processes": _processes(spool, samples, nodes.in_loader),
        }
        taken.update(samples["pid"].unique())
        for name, table in found.items():
            parts[name].append(conform(table, TABLES[name]))
    return {name: pl.concat(reversed(frames)) for name, frames in parts.items()} | {"frames": tree.table()}


def host_notices(spools: Sequence[Spool]) -> list[str]:
    return [_REFUSALS[note.key].format(note.text) for spool in spools for note in spool.notes if note.key in _REFUSALS]


def _kept_samples(spool: Spool, calls: pl.DataFrame, ops: pl.DataFrame, span_ns: Span, taken: set[int]) -> pl.DataFrame:
    submissions = submission_times(calls, ops)
    is_own = pl.col("child") == 0
    samples = (
        spool.tables[Record.SAMPLE]
        .filter(is_own | ~pl.col("child").is_in(taken))
        .with_columns(
            pl.col("start_ns", "end_ns").clip(*span_ns),
            pid=pl.when(is_own).then(spool.pid).otherwise("child"),
            state=pl.col("state").replace_strict(_STATES, return_dtype=pl.String),
        )
        .filter(pl.col("end_ns") > pl.col("start_ns"))
    )
    # A worker prepares batches ahead of time, so what it does while the GPU is busy matters as much.
    kept = pl.concat([explaining_waits(samples.filter(is_own), submissions, ops), samples.filter(~is_own)])
    return thinned(kept, np.r_[span_ns[0], submissions, span_ns[1]])


class _Nodes:
    """Adds the sampled stacks of one spool to the tree."""

    def __init__(self, spool: Spool, innermost: pl.Series, tree: FrameTree, folder: Path) -> None:
        self.rows: dict[int, int | None] = {0: None}
        self.in_loader: set[int] = set()
        nodes = _with_callers(spool.tables[Record.NODE], innermost)
        addresses: dict[str, set[int]] = defaultdict(set)
        for file, position in nodes.filter(pl.col("native") != 0).select("file", "position").iter_rows():
            addresses[spool.texts.get(file, "")].add(position)
        symbols = {name: look_up(folder / name, wanted) for name, wanted in addresses.items() if is_users_module(name)}
        for node, parent, file_id, function_id, position, native in nodes.iter_rows():
            file, function, row = (
                spool.texts.get(file_id, "<?>"),
                spool.texts.get(function_id, ""),
                self.rows.get(parent),
            )
            if native:
                inlined = symbols.get(file, {}).get(position) or [("", 0, "??" if file in symbols else "")]
                for source, line, name in reversed(inlined):
                    row = tree.native(row, file, name, source, line)
            else:
                row = tree.python(None if _begins_forked_child(file, function) else row, file, position, function)
            self.rows[node] = row
            if parent in self.in_loader or file.endswith(LOADERS_WORKER):
                self.in_loader.add(node)
        self.rows.update({node: None for node in innermost.unique() if node not in self.rows})  # the file was cut


def _with_callers(nodes: pl.DataFrame, innermost: pl.Series) -> pl.DataFrame:
    """The collector writes a caller before what it calls, and that order is kept."""
    nodes = nodes.unique("id", keep="first", maintain_order=True)
    needed = set(innermost.unique())
    for node, parent in nodes.select("id", "parent").reverse().iter_rows():
        if node in needed:
            needed.add(parent)
    return nodes.filter(pl.col("id").is_in(pl.Series(list(needed), dtype=pl.UInt64).implode()))


def _begins_forked_child(file: str, function: str) -> bool:
    """The frames above are the parent's at the fork, and the child never returns to them."""
    return function.endswith("_bootstrap") and file.endswith("multiprocessing/process.py")


def _collections(spool: Spool, stacks: Mapping[int, Sequence[Frame]], tree: FrameTree, span_ns: Span) -> pl.DataFrame:
    collections = spool.tables[Record.COLLECTION].filter(pl.col("start_ns").is_between(*span_ns))
    rows: dict[int, int | None] = {}
    for stack in collections["stack"].unique(maintain_order=True):
        rows[stack] = None
        for frame in reversed(stacks.get(stack, ())):
            rows[stack] = tree.python(rows[stack], *frame)
    innermost = pl.Series([rows[stack] for stack in collections["stack"]], dtype=pl.Int32)
    return collections.with_columns(pid=spool.pid, frame=innermost)


def _processes(spool: Spool, samples: pl.DataFrame, in_loader: set[int]) -> pl.DataFrame:
    cores = next((note.number for note in spool.noted("cores")), None)
    children = samples.filter(pl.col("pid") != spool.pid)
    loaders = set(children.filter(pl.col("node").is_in(pl.Series(list(in_loader), dtype=pl.UInt64).implode()))["pid"])
    rows: list[tuple[int, int | None, str, int | None, int | None]] = [
        (spool.pid, None, ProcessRole.GPU, rank_of(spool)[0], cores)
    ]
    for pid in children["pid"].unique().sort():
        rows.append((pid, spool.pid, ProcessRole.LOADER if pid in loaders else ProcessRole.CHILD, None, None))
    return pl.DataFrame(rows, schema=TABLES["processes"], orient="row")
