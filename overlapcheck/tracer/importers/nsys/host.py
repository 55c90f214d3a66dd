"""Reads what the host ran from an nsys export: Python and native samples, OS runtime calls and the GIL's trace."""

import re

import polars as pl

from overlapcheck.trace.kinds import ProcessRole, ThreadState
from overlapcheck.tracer.importers.nsys.backtraces import python_frames
from overlapcheck.tracer.importers.nsys.export import Export
from overlapcheck.tracer.importers.nsys.ids import Strings, pid_of, tid_of
from overlapcheck.tracer.source.frame_tree import FrameTree
from overlapcheck.tracer.source.samples import LOADERS_WORKER, MOST_IMPORTED_SAMPLES, explaining_waits_of_each, merged

GIL_DOMAIN = "GIL Trace"
_SAMPLING_DOMAIN = "Python Periodic Sampling"
_THREAD = ["pid", "tid"]
_COLUMNS = [*_THREAD, "start_ns", "end_ns", "frame", "state", "holds_gil"]
_SHORTEST_OS_CALL_NS = 50_000  # below this a call has seldom blocked, and such calls come by the million
_MOST_PERIODS_FOR_A_SAMPLE = 2  # a longer silence means that the thread did not run
_SLEEPS = re.compile(r"pthread_|sem_|futex|sleep|wait(pid|id|[34])?$|sig|pause|ioctl")
_WORKS = re.compile(r"m(un|re)?map|mprotect|madvise|fork|pthread_(create|cond_signal|cond_broadcast)")


def host_tables(
    export: Export, strings: Strings, marks: pl.DataFrame, calls: pl.DataFrame, ops: pl.DataFrame
) -> dict[str, pl.DataFrame]:
    """`marks` are the NVTX events, each with its `domain`'s name."""
    tree, os_calls = FrameTree(), _os_calls(export, strings)
    python, loaders = _python_samples(export, strings, marks, tree)
    python = _with_states(python, os_calls, marks.filter(domain=GIL_DOMAIN))
    # The native frames of a thread that runs Python are the interpreter's.
    threads = calls.select(_THREAD).unique().join(python, _THREAD, "anti")
    os_calls = os_calls.join(threads, _THREAD, "semi")
    parts = [python, _waits(export, strings, os_calls, tree), _running(export, strings, threads, os_calls, tree)]
    samples = pl.concat((part.select(_COLUMNS) for part in parts), how="vertical_relaxed")
    samples = samples.filter(pl.col("end_ns") > pl.col("start_ns"))
    if samples.is_empty():
        return {}
    owners = calls["pid"].unique().to_list()
    workers = sorted(loaders.difference(owners)) if len(owners) == 1 else []  # the export does not say whose they are
    kept = pl.concat([explaining_waits_of_each(samples, calls, ops), samples.filter(pl.col("pid").is_in(workers))])
    processes = pl.DataFrame({"pid": workers}).with_columns(
        parent=pl.lit(min(owners, default=None)), role=pl.lit(ProcessRole.LOADER.value)
    )
    return {"samples": merged(kept), "frames": tree.table(), "processes": processes}


def _stretches(moments: pl.DataFrame) -> pl.DataFrame:
    """Each sample stands for half the time to its neighbours. Of too many, every nth is taken."""
    moments = moments.drop_nulls([*_THREAD, "start"]).unique([*_THREAD, "start"]).sort(*_THREAD, "start")
    moments = moments.gather_every(1 + moments.height // MOST_IMPORTED_SAMPLES)
    since = pl.col("start").diff().over(_THREAD)
    period = moments.select(since.median()).item() or 0
    longest = int(period * _MOST_PERIODS_FOR_A_SAMPLE)
    moments = moments.with_columns(since=since).with_columns(until=pl.col("since").shift(-1).over(_THREAD))
    before, after = (pl.when(pl.col(gap) <= longest).then(gap).otherwise(int(period)) for gap in ("since", "until"))
    return moments.with_columns(start_ns=pl.col("start") - (before + 1) // 2, end_ns=pl.col("start") + after // 2)


def _python_samples(
    export: Export, strings: Strings, marks: pl.DataFrame, tree: FrameTree
) -> tuple[pl.DataFrame, set[int]]:
    """Also returns the processes that work for a data loader."""
    taken = marks.filter(domain=_SAMPLING_DOMAIN)
    moments, key = _stretches(taken.select(*_THREAD, "start", "globalTid")), ["start", "globalTid"]
    texts = moments.select(*key, jsonText=pl.lit(None, pl.String))
    if moments.height and "jsonText" in export.columns("NVTX_EVENTS"):
        where = f'"domainId" IN ({", ".join(map(str, taken["domainId"].unique()))}) AND "jsonText" IS NOT NULL'
        texts = export.read(
            "NVTX_EVENTS", "start globalTid domainId", "jsonText", where, lambda rows: rows.join(moments, key, "semi")
        )
    samples = moments.join(texts.drop_nulls("jsonText").unique(key), key, maintain_order="left")
    rows: dict[str, int | None] = {}
    in_loader = []
    for text in samples["jsonText"].unique(maintain_order=True):
        rows[text] = None
        for file, line, function in reversed(python_frames(text, _SAMPLING_DOMAIN, strings)):
            rows[text] = tree.python(rows[text], file or "<?>", line, function or "?")
            in_loader += [text] if file and file.endswith(LOADERS_WORKER) else []
    runs = pl.col("jsonText").str.contains('"Thread state": ?"Running"')
    samples = samples.with_columns(
        frame=pl.Series([rows[text] for text in samples["jsonText"]], dtype=pl.Int32),
        state=pl.when(runs).then(pl.lit(ThreadState.RUNNING.value)).otherwise(pl.lit(ThreadState.SLEEPING.value)),
    )
    return samples, set(samples.filter(pl.col("jsonText").is_in(in_loader))["pid"])


def _around(samples: pl.DataFrame, spans: pl.DataFrame, column: str) -> pl.Series:
    """For each sample, that column of the span which holds its moment."""
    spans = spans.select(*_THREAD, "start", "end", found=column).drop_nulls("start").sort("start")
    moments = samples.select(*_THREAD, "start").with_row_index().sort("start")
    latest = moments.join_asof(spans, on="start", by=_THREAD, check_sortedness=False).sort("index")
    return latest.select(pl.when(pl.col("start") < pl.col("end")).then("found")).to_series()


def _with_states(samples: pl.DataFrame, os_calls: pl.DataFrame, gil: pl.DataFrame) -> pl.DataFrame:
    with_gil = _around(samples, gil, "name")
    waits = pl.when(with_gil == "Waiting for GIL").then(pl.lit(ThreadState.GIL_WAIT.value))
    return samples.with_columns(
        state=pl.coalesce(waits, _around(samples, os_calls, "state"), "state"),
        holds_gil=pl.when(gil.height > 0).then(with_gil.eq_missing("Holding GIL")),
    )


def _state_in(call: str) -> str:
    return (
        ThreadState.RUNNING if _WORKS.match(call) else ThreadState.SLEEPING if _SLEEPS.search(call) else ThreadState.IO
    )


def _os_calls(export: Export, strings: Strings) -> pl.DataFrame:
    """A thread's do not overlap: one inside another is left out."""
    where = f'"end" - "start" >= {_SHORTEST_OS_CALL_NS}' if {"start", "end"} <= export.columns("OSRT_API") else "1 = 0"
    rows = export.read("OSRT_API", "start end globalTid nameId callchainId", where=where)
    rows = rows.with_columns(pid_of("globalTid"), tid_of("globalTid")).sort("start")
    rows = rows.filter((pl.col("start") >= pl.col("end").cum_max().shift().over(_THREAD)).fill_null(True))
    return rows.with_columns(
        name=strings.decode(rows["nameId"], pl.String()), state=strings.decode(rows["nameId"], pl.String(), _state_in)
    ).drop_nulls("name")


def _chains(export: Export, strings: Strings, table: str, ids: pl.Series, tree: FrameTree) -> dict[int, int | None]:
    """The row of each wanted chain's innermost frame. The export has symbols but no lines."""
    rows: dict[int, int | None] = {}
    if ids.is_empty():
        return rows
    wanted = pl.col("id").is_in(ids.implode()) & (pl.col("kernelMode").fill_null(0) == 0)
    frames = export.read(table, "id symbol module kernelMode stackDepth", shape=lambda piece: piece.filter(wanted))
    for chain, symbol, module in frames.sort("id", -pl.col("stackDepth")).select("id", "symbol", "module").iter_rows():
        if module in strings.by_id and not strings.by_id[module].startswith("["):  # such as [Broken backtraces]
            rows[chain] = tree.native(rows.get(chain), strings.by_id[module], strings.by_id.get(symbol, ""))
    return rows


def _waits(export: Export, strings: Strings, os_calls: pl.DataFrame, tree: FrameTree) -> pl.DataFrame:
    longest = os_calls.top_k(MOST_IMPORTED_SAMPLES, by=pl.col("end") - pl.col("start")).sort("start")
    callers = _chains(export, strings, "OSRT_CALLCHAINS", longest["callchainId"].drop_nulls(), tree)
    rows = [
        tree.named(callers.get(chain), name, "libc") for chain, name in longest.select("callchainId", "name").rows()
    ]
    return longest.with_columns(start_ns="start", end_ns="end", frame=pl.Series(rows, dtype=pl.Int32), holds_gil=None)


def _running(
    export: Export, strings: Strings, threads: pl.DataFrame, os_calls: pl.DataFrame, tree: FrameTree
) -> pl.DataFrame:
    """nsys unwinds only every few samples. The others have one frame, which is seldom the user's, and are skipped."""
    events = export.read(
        "COMPOSITE_EVENTS",
        "id start globalTid cpuCycles",
        shape=lambda rows: rows.with_columns(pid_of("globalTid"), tid_of("globalTid")).join(threads, _THREAD, "semi"),
    ).filter(pl.col("cpuCycles") > 0)  # the others were taken as a thread left its core
    if events.height and "stackDepth" in export.columns("SAMPLING_CALLCHAINS"):
        unwound = export.read("SAMPLING_CALLCHAINS", "id stackDepth kernelMode", where='"stackDepth" = 1')
        events = events.join(unwound, "id", "semi") if unwound.height else events
    samples = _stretches(events)
    samples = samples.filter(_around(samples, os_calls, "name").is_null()).sort("start")
    for edge, strategy in (("end", "backward"), ("start", "forward")):
        edges = os_calls.select(*_THREAD, start=edge, **{strategy: edge}).sort("start")
        samples = samples.join_asof(edges, on="start", by=_THREAD, strategy=strategy, check_sortedness=False)  # type: ignore[arg-type]
    rows = _chains(export, strings, "SAMPLING_CALLCHAINS", samples["id"], tree)
    return samples.with_columns(
        start_ns=pl.max_horizontal("start_ns", "backward"),
        end_ns=pl.min_horizontal("end_ns", "forward"),
        frame=pl.Series([rows.get(chain) for chain in samples["id"]], dtype=pl.Int32),
        state=pl.lit(ThreadState.RUNNING.value),
        holds_gil=None,
    )
