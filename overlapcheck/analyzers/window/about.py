"""What a reader should know of a window: what one step is, and what lies before and after the steps."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.diagnosis import Margins
from overlapcheck.analyzers.window.selection import Selection, last_end_ns
from overlapcheck.analyzers.window.work import COMPUTING, Work
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace

_NOUNS = {"upload": [OpKind.UPLOAD], "kernel": COMPUTING, "download": [OpKind.DOWNLOAD]}


def margins_of(trace: Trace, work: Work, kinds: Sequence[Selection]) -> Margins:
    first_ns, last_ns = int(min(kind.start_ns[0] for kind in kinds)), int(max(kind.end_ns.max() for kind in kinds))
    before, during, after = work.between(None, first_ns - 1), work.between(first_ns, last_ns), work.between(last_ns + 1)
    done_ns = max(last_ns, last_end_ns(during.table)) if len(during) else last_ns
    # The steps cannot start on the GPU before the work of start-up is done.
    begun_ns = min(max(first_ns, last_end_ns(before.table)), done_ns) if len(before) else first_ns
    tables = [table for table in (trace.calls, trace.ops) if len(table)]
    return Margins(
        startup_ms=max(begun_ns - min(table["start_ns"][0] for table in tables), 0) / 1e6,
        working_ms=(done_ns - begun_ns) / 1e6,
        teardown_ms=max(max(map(last_end_ns, tables)) - done_ns, 0) / 1e6,
        startup_work_share=before.busy_ns / work.busy_ns,
        teardown_work_share=after.busy_ns / work.busy_ns,
    )


def one_step(trace: Trace, steps: Selection) -> str | None:
    """The work of a step halfway through, and the lines that submit it. A range's name needs no more words."""
    if steps.range is not None or not steps.owners:
        return None
    pid, _, start_ns, end_ns, _ = steps.instances.row(len(steps) // 2)
    first, after = np.searchsorted(trace.calls["start_ns"].to_numpy(), [start_ns, end_ns]).tolist()
    ops = trace.ops.filter(pl.col("call").is_between(first, after, "left"), pid=pid)
    graphs = trace.calls[first:after].filter(pid=pid, kind="graph_launch").height
    counts = {noun: int(ops["kind"].is_in(kinds).sum()) for noun, kinds in _NOUNS.items()}
    parts = [counted(count, noun) for noun, count in counts.items() if count]
    if not parts:
        return None
    work = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    work += f", with {counted(graphs, 'graph launch', 'graph launches')}" if graphs else ""
    places = _places(trace.sites[trace.calls["site"].gather(ops["call"].unique().sort()).drop_nulls()])
    return f"{work}, from {places}" if places else work


def _places(sites: pl.DataFrame) -> str | None:
    """The lines of the file that makes most of the calls."""
    sites = sites.drop_nulls(["file", "line"])
    if sites.is_empty():
        return None
    sites = sites.filter(file=sites["file"].mode().sort()[0])
    file, (first, last) = PurePath(sites["file"][0]).name, sites["line"].sort().gather([0, -1])
    function = sites["function"][0] if sites["function"].n_unique() == 1 else None
    lines = f"{file}:{first}" if first == last else f"{file}:{first}-{last}"
    return f"{lines} in {function}" if function and function != "<module>" else lines
