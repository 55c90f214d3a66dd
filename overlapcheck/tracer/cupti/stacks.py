"""Resolves the stacks that the collector saw to the trace's sites."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from overlapcheck.trace.kinds import Library
from overlapcheck.tracer.cupti.spool import Record, Spool
from overlapcheck.tracer.source.sites import Frame, guess_library, python_place, tabulate
from overlapcheck.tracer.source.symbols import native_places


@dataclass(frozen=True)
class Stacks:
    """Stack ids mean something within one process only, so the lists have an entry for each spool."""

    sites: pl.DataFrame
    site_of_stack: list[dict[int, int | None]]
    python_frames: list[dict[int, list[Frame]]]
    library: Library

    def through(self, process: int, path_part: str) -> pl.Series:
        """The stacks that have a frame in a file whose path contains `path_part`."""
        found = [key for key, stack in self.python_frames[process].items() if any(path_part in f[0] for f in stack)]
        return pl.Series(found, dtype=pl.UInt64)

    def in_autograd(self, process: int) -> pl.Series:
        return self.through(process, "torch/autograd/__init__.py")


def resolve_stacks(spools: Sequence[Spool], folder: Path, started_s: float | None) -> Stacks:
    python = [_frames(spool, native=False) for spool in spools]
    native = [_frames(spool, native=True) for spool in spools]
    python_stacks = [stack for stacks in python for stack in stacks.values()]
    addresses = [[frame[:2] for frame in stack] for stacks in native for stack in stacks.values()]
    places = [python_place(stack, folder) for stack in python_stacks] + native_places(addresses, folder)
    sites = tabulate(places, folder, started_s)
    rows = iter(sites.rows)
    site_of_stack = [{key: next(rows) for key in stacks} for stacks in python]
    for known, stacks in zip(site_of_stack, native, strict=True):
        known.update({key: next(rows) for key in stacks})
    return Stacks(sites.table, site_of_stack, python, guess_library(python_stacks, folder))


def lend_backward_sites(calls: pl.DataFrame, in_autograd: pl.Series) -> pl.DataFrame:
    """PyTorch's backward threads have no Python frames, or only those of its own hooks, such as FSDP's.

    They work for the latest `backward()` of another thread.
    """
    if in_autograd.is_empty():
        return calls
    # backward() fills in the first gradient before it wakes those threads, and waits while they work.
    framed = pl.col("stack") != 0
    starters = pl.col("tid").filter(pl.col("stack").is_in(in_autograd.implode())).first()
    latest = pl.when(framed & (pl.col("tid") == starters))
    inside = latest.then(pl.col("stack").is_in(in_autograd.implode())).forward_fill()
    unplaced = ~framed | (pl.col("site").is_null() & (pl.col("tid") != starters))
    return calls.with_columns(
        site=pl.when(unplaced & inside).then(latest.then("site").forward_fill()).otherwise("site")
    )


def _frames(spool: Spool, native: bool) -> dict[int, list[Frame]]:
    rows = spool.tables[Record.FRAME].filter(pl.col("native") == int(native))
    rows = rows.unique(["stack", "depth"], keep="first", maintain_order=True)
    stacks: dict[int, list[Frame]] = {}
    for stack, file, position, function in rows.select("stack", "file", "position", "function").iter_rows():
        stacks.setdefault(stack, []).append((spool.texts.get(file, "<?>"), position, spool.texts.get(function, "")))
    return stacks
