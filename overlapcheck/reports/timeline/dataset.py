"""Chooses the rows that a timeline draws one by one, sums the rest, and packs both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.breakdown import Breakdown, break_down, op_names
from overlapcheck.analyzers.diagnosis import Cause, Diagnosis, Finding, Lane, Timeline
from overlapcheck.reports import wording
from overlapcheck.reports.aggregation import Bins, Span, busy_shares, detail_spans, elapsed_spans, steps_before, touches
from overlapcheck.reports.tables import ops_table
from overlapcheck.reports.text import duration_ms, printable
from overlapcheck.reports.timeline.columns import among, columns, page_text, shifted, timed_columns
from overlapcheck.reports.timeline.predictions import Fixes, nearest, predictions
from overlapcheck.reports.timeline.rows import host_threads, tracked
from overlapcheck.reports.timeline.samples import host_functions
from overlapcheck.trace.kinds import CallKind, OpKind

DETAIL_ROWS = 120_000
_MOST_BINS, _BINS_IN_ALL, _MOST_SEARCH_BINS = 4096, 200_000, 512
_MOST_FINDINGS, _MOST_CITED = 40, 200
_CALL_CAUSES = {
    Cause.HOST_WAIT: (CallKind.STREAM_SYNC, CallKind.EVENT_SYNC, CallKind.DEVICE_SYNC),
    Cause.HOST_COPY: (CallKind.COPY_SYNC,),
    Cause.HOST_MEMORY: (CallKind.ALLOC, CallKind.FREE, CallKind.HOST_ALLOC, CallKind.HOST_FREE, CallKind.MODULE_LOAD),
    Cause.UNEXPLAINED: (CallKind.OTHER, CallKind.STREAM_QUERY, CallKind.EVENT_QUERY),
}
_OP_FACTS = ("track", "entry", "instance", "name", "label", "stream", "bytes", "host_memory", "blocks", "block_threads")
_FUNCTION_FACTS = ("thread", "row", "function", "file", "line", "code", "library", "state", "cause", "waited_ns")
_IDLE_FACTS = ("device", "lane", "cause", "worker", "for_host_ns", "for_order_ns", "order_cause", "last_cause")
_ENTRY_FACTS = ("name", "full_name", "work", "operator", "file", "line", "code", "range", "count", "time_ns")


@dataclass(frozen=True)
class Dataset:
    data: dict[str, Any]
    omissions: tuple[str, ...]
    """What was left out, in sentences."""
    breakdown: Breakdown
    toggles: tuple[Finding, ...] = ()
    """The fixes that can be ticked."""
    standing: int = 0
    """How many further fixes are in every prediction."""


def has_timeline(diagnosis: Diagnosis) -> bool:
    timeline = diagnosis.timeline
    return timeline is not None and not timeline.ops.is_empty() and wording.timed(diagnosis)


def in_timeline(finding: Finding) -> bool:
    return finding.evidence.end_ns > finding.evidence.start_ns


def dataset(diagnosis: Diagnosis, predicted: bool, budget: int = DETAIL_ROWS) -> Dataset:
    trace, window, timeline = diagnosis.trace, diagnosis.window, diagnosis.timeline
    assert timeline is not None
    extent = (min(start for start, _ in window.spans_ns), max(end for _, end in window.spans_ns))
    before = steps_before(window.spans_ns, window.elapsed_ms or window.instance_ms)
    steps, origin = elapsed_spans(window.spans_ns, before), extent[0]
    typical, slowest = window.typical or 0, window.slowest or 0
    shown = [found.evidence for found in diagnosis.findings if in_timeline(found)]
    wanted = [(evidence.start_ns, evidence.end_ns) for evidence in shown]
    in_view = touches([extent, *(span for span in wanted if span[0] < extent[0] or span[1] > extent[1])])

    breakdown = break_down(diagnosis)
    ops, tracks = tracked(_with_entries(ops_table(diagnosis), breakdown.members, len(trace.ops)))
    calls, ranges = trace.calls.lazy().with_row_index("call").filter(in_view).collect(), trace.ranges.filter(in_view)
    threads = host_threads(calls, ranges, trace.threads, extent)
    calls, ranges = threads.of(calls), threads.of(ranges)
    functions = threads.of(host_functions(diagnosis))
    idle = timeline.idle.with_columns(pl.col("lane", "cause").cast(pl.String)).filter(pl.col("cause") != Cause.NO_WORK)

    bins = Bins.over(extent, min(_MOST_BINS, max(64, _BINS_IN_ALL // (len(tracks) + len(threads.rows)))))
    tables = [ops, calls, ranges, functions, idle, timeline.critical_path]
    detail = _detail(tables, steps[typical], [steps[slowest], *wanted[:_MOST_FINDINGS]], budget)
    # A row wider than a few bins stays wherever it is. There cannot be many.
    keep = touches(detail) | (pl.col("end_ns") - pl.col("start_ns") > 4 * bins.width_ns) if detail else pl.lit(True)
    cited_ops = [op for evidence in shown[:_MOST_FINDINGS] for op in evidence.ops[:_MOST_CITED]]
    cited_calls = [call for evidence in shown[:_MOST_FINDINGS] for call in evidence.calls[:_MOST_CITED]]
    ops = ops.with_columns(kept=keep | among("op", cited_ops))
    kept_ops = ops.filter("kept").sort("start_ns", maintain_order=True)
    other_ops = ops.select("track", "entry", "kind", "name", "start_ns", "end_ns").filter(~ops["kept"])
    kept_ops = kept_ops.with_columns(trace.ops.select("capture_site", "placed")[kept_ops["op"]])
    calls = calls.with_columns(kept=keep | among("call", [*kept_ops["call"].drop_nulls(), *cited_calls]))
    kept_calls, other_calls = calls.filter("kept"), calls.select("row", "start_ns", "end_ns").filter(~calls["kept"])
    op_index = {op: index for index, op in enumerate(kept_ops["op"])}
    call_index = {call: index for index, call in enumerate(kept_calls["call"])}
    other_idle = idle.filter(~keep).with_columns(row=pl.format("{}/{}/{}", "device", "lane", "cause"))

    data = {
        "devices": {str(device.device): printable(wording.device_title(device)) for device in diagnosis.devices},
        "lanes": list(Lane),
        "tracks": tracks,
        "threads": threads.names,
        "threadRows": threads.rows,
        "steps": shifted(steps, origin),
        "typical": typical,
        "slowest": slowest,
        "ops": _op_columns(kept_ops, op_index, call_index, origin),
        "calls": _call_columns(kept_calls, timeline, origin),
        "ranges": timed_columns(ranges.filter(keep), origin, "thread", "row", "name"),
        "functions": timed_columns(functions.filter(keep), origin, *_FUNCTION_FACTS),
        "idle": timed_columns(idle.filter(keep).sort("start_ns"), origin, *_IDLE_FACTS),
        "path": timed_columns(timeline.critical_path.filter(keep), origin, "resource"),
        "edges": [
            [op_index[source], op_index[target]]
            for source, target in timeline.edges.filter(among("target", list(op_index)))["source", "target"].rows()
            if source in op_index
        ],
        "causes": {str(cause): cause.name.lower() for cause in Cause},
        "sites": _sites(trace.sites, pl.concat([kept_calls["site"], kept_ops["capture_site"]])),
        "entries": columns(breakdown.entries, *_ENTRY_FACTS),
        "detail": detail and shifted(detail, origin),
        "otherOps": busy_shares(other_ops, "track", bins, origin),
        "otherRuns": _other_runs(other_ops, extent),
        "otherCalls": busy_shares(other_calls, "row", bins, origin),
        "otherIdle": busy_shares(other_idle, "row", Bins.over(extent, bins.count // 4), origin),
        "evidence": [_evidence(found, op_index, call_index, origin) for found in diagnosis.findings],
        "predictions": [],
    }
    omissions = []
    if detail is not None:
        omissions.append(
            f"To keep this file small, {kept_ops.height:,} of {counted(ops.height, 'operation')} and "
            f"{kept_calls.height:,} of {counted(calls.height, 'call')} are drawn one by one: around the typical step, "
            f"the slowest and the findings. Elsewhere, bars show how busy each {duration_ms(bins.width_ns / 1e6)} was, "
            "and short ranges are left out. `overlapcheck export` writes every row."
        )
    fixes = Fixes.of(diagnosis) if predicted else Fixes()
    if fixes.toggles:
        drawn = nearest(kept_ops, steps[typical], 2 * budget // 2 ** len(fixes.toggles))
        priced = range(*window.priced or (0, window.instances))
        data["predictions"] = predictions(
            timeline, fixes, ops, drawn, op_index, before, priced, origin, bins.count // 2
        )
        if len(drawn) < kept_ops.height:
            omissions.append(f"Predictions show {counted(len(drawn), 'operation')} one by one, and the rest as bars.")
    return Dataset(data, tuple(omissions), breakdown, fixes.toggles, len(fixes.standing))


def _with_entries(ops: pl.DataFrame, members: pl.DataFrame, trace_ops: int) -> pl.DataFrame:
    """Adds each operation's row of the kernel table. A join would copy every column."""
    entry_of_op = pl.repeat(None, trace_ops, dtype=members["entry"].dtype, eager=True)
    return ops.with_columns(entry=entry_of_op.scatter(members["op"], members["entry"]).gather(ops["op"]))


def _detail(tables: Sequence[pl.DataFrame], first: Span, others: Sequence[Span], budget: int) -> list[Span] | None:
    """None where every row fits."""
    if sum(table.height for table in tables) <= budget:
        return None
    starts = np.sort(np.concatenate([table["start_ns"].to_numpy() for table in tables]))
    return detail_spans(starts, first, others, budget)


def _labelled(ops: pl.DataFrame) -> pl.DataFrame:
    """Each operation's short name as its label, and its full one as its name."""
    distinct = ops.select("kind", "name").unique()
    names = [op_names(OpKind(kind), name) for kind, name in distinct.rows()]
    distinct = distinct.hstack(pl.DataFrame(names, {"label": pl.String, "full": pl.String}, orient="row"))
    return ops.join(distinct, ["kind", "name"], "left", nulls_equal=True, maintain_order="left").with_columns(
        name="full"
    )


def _op_columns(ops: pl.DataFrame, op_index: dict[int, int], call_index: dict[int, int], origin: int) -> dict[str, Any]:
    return {
        **timed_columns(_labelled(ops), origin, *_OP_FACTS, "cause", "waited_ns", "critical", "capture_site", "placed"),
        "call": [call_index.get(call) for call in ops["call"]],
        "waited_for": [op_index.get(op) for op in ops["waited_for"]],
    }


def _other_runs(ops: pl.DataFrame, extent: Span) -> dict[str, Any]:
    """How often each entry of the kernel table ran in each slice of the summed part, so that a search finds it."""
    bins = Bins.over(extent, min(_MOST_SEARCH_BINS, max(8, _BINS_IN_ALL // max(ops["entry"].n_unique(), 1))))
    slices = ops.group_by("entry", "kind", "name", bin=(pl.col("start_ns") - bins.start_ns) // bins.width_ns)
    runs = slices.agg(count=pl.len(), time_ns=(pl.col("end_ns") - pl.col("start_ns")).sum()).sort("entry", "bin")
    return {
        "width": bins.width_ns,
        "runs": columns(_labelled(runs), "entry", "name", "label", "bin", "count", "time_ns"),
    }


def _call_columns(calls: pl.DataFrame, timeline: Timeline, origin_ns: int) -> dict[str, Any]:
    """A call takes the colour of the idle cause that it is, or on a thread that submits nothing, that it could be."""
    assert timeline.calls is not None
    known = timeline.calls.filter(among("call", calls["call"].to_list())).cast({"call": calls["call"].dtype})
    by_kind = {str(kind): str(cause) for cause, kinds in _CALL_CAUSES.items() for kind in kinds}
    possible = pl.col("kind").cast(pl.String).replace_strict(by_kind, default=str(Cause.HOST_SUBMIT))
    calls = calls.join(known, "call", "left", maintain_order="left")
    calls = calls.with_columns(cause=pl.coalesce(pl.col("cause").cast(pl.String), possible))
    return timed_columns(calls, origin_ns, "thread", "row", "name", "worker", "cause", "site", "result")


def _sites(sites: pl.DataFrame, used: pl.Series) -> dict[str, dict[str, Any]]:
    rows = sites.drop("excerpt", "excerpt_line").with_row_index("site").filter(among("site", list(used.unique())))
    return {
        str(site["site"]): {
            key: page_text(value.strip()) if isinstance(value, str) else value for key, value in site.items()
        }
        for site in rows.to_dicts()
    }


def _evidence(
    finding: Finding, op_index: dict[int, int], call_index: dict[int, int], origin_ns: int
) -> dict[str, Any] | None:
    evidence = finding.evidence
    if not in_timeline(finding):
        return None
    return {
        "title": printable(wording.titled(finding)),
        "span": shifted([(evidence.start_ns, evidence.end_ns)], origin_ns)[0],
        "ops": [op_index[op] for op in evidence.ops if op in op_index],
        "calls": [call_index[call] for call in evidence.calls if call in call_index],
    }
