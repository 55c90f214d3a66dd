"""The data behind one trace's timeline in an HTML page. `assets/timeline-model.js` reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.diagnosis import Cause, Diagnosis, Finding, Lane, Timeline, Verdict
from overlapcheck.reports import wording
from overlapcheck.reports.aggregation import Bins, Span, busy_shares, detail_spans, step_spans, touches
from overlapcheck.reports.tables import ops_table
from overlapcheck.reports.text import duration, printable, shortened
from overlapcheck.trace.kinds import CallKind

DETAIL_ROWS = 120_000
MOST_TOGGLES = 4
_MOST_THREADS, _MOST_STREAMS, _MOST_BINS, _BINS_IN_ALL, _LONGEST_NAME = 8, 48, 4096, 200_000, 1000
_CALL_CAUSES = {
    Cause.HOST_WAIT: (CallKind.STREAM_SYNC, CallKind.EVENT_SYNC, CallKind.DEVICE_SYNC),
    Cause.HOST_COPY: (CallKind.COPY_SYNC,),
    Cause.HOST_MEMORY: (CallKind.ALLOC, CallKind.FREE, CallKind.HOST_ALLOC, CallKind.HOST_FREE, CallKind.MODULE_LOAD),
    Cause.UNEXPLAINED: (CallKind.OTHER, CallKind.STREAM_QUERY, CallKind.EVENT_QUERY),
}
_TRACK = ["device", "lane", "pid", "stream"]


@dataclass(frozen=True)
class Dataset:
    data: dict[str, Any]
    omissions: tuple[str, ...]
    """What was left out, in sentences."""
    toggles: tuple[Finding, ...] = ()
    """The fixes that can be ticked. Bit i of a prediction's index says whether toggle i is in."""
    standing: int = 0
    """How many further fixes are in every prediction."""


def has_timeline(diagnosis: Diagnosis) -> bool:
    timeline = diagnosis.timeline
    return timeline is not None and not timeline.ops.is_empty() and wording.timed(diagnosis)


def dataset(diagnosis: Diagnosis, predicted: bool, budget: int = DETAIL_ROWS) -> Dataset:
    trace, window, timeline = diagnosis.trace, diagnosis.window, diagnosis.timeline
    assert timeline is not None
    extent = (min(start for start, _ in window.spans_ns), max(end for _, end in window.spans_ns))
    steps, typical, origin = step_spans(window.spans_ns, window.instance_ms), window.typical or 0, extent[0]
    shown = [found.evidence for found in diagnosis.findings if found.evidence.end_ns > found.evidence.start_ns]
    wanted = [(evidence.start_ns, evidence.end_ns) for evidence in shown]
    in_view = touches([extent, *(span for span in wanted if span[0] < extent[0] or span[1] > extent[1])])

    ops, tracks = _tracked(ops_table(diagnosis))
    calls = trace.calls.lazy().with_row_index("call").filter(in_view).collect()
    calls, ranges, threads, thread_count = _threaded(calls, trace.ranges.filter(in_view), trace.threads)
    idle = timeline.idle.with_columns(pl.col("lane", "cause").cast(pl.String)).filter(pl.col("cause") != Cause.NO_WORK)
    tables = [ops, calls, ranges, idle, timeline.critical_path]

    bins = Bins.over(extent, min(_MOST_BINS, max(64, _BINS_IN_ALL // (len(tracks) + len(threads)))))
    detail, keep = None, pl.lit(True)
    if sum(table.height for table in tables) > budget:
        starts = np.sort(np.concatenate([table["start_ns"].to_numpy() for table in tables]))
        detail = detail_spans(starts, steps[typical], wanted[:40], budget)
        # A row wider than a few bins stays wherever it is. There cannot be many.
        keep = touches(detail) | (pl.col("end_ns") - pl.col("start_ns") > 4 * bins.width_ns)
    ops = ops.with_columns(kept=keep | _among("op", [op for evidence in shown[:40] for op in evidence.ops[:200]]))
    kept_ops = ops.filter("kept").sort("start_ns", maintain_order=True)
    cited = [call for evidence in shown[:40] for call in evidence.calls[:200]]
    calls = calls.with_columns(kept=keep | _among("call", [*kept_ops["call"].drop_nulls(), *cited]))
    kept_calls = calls.filter("kept")
    op_index = {op: index for index, op in enumerate(kept_ops["op"])}
    call_index = {call: index for index, call in enumerate(kept_calls["call"])}
    other_idle = idle.filter(~keep).with_columns(row=pl.format("{}/{}/{}", "device", "lane", "cause"))

    toggles, standing = _toggles(diagnosis) if predicted else ((), ())
    data = {
        "devices": {str(device.device): printable(wording.device_title(device)) for device in diagnosis.devices},
        "lanes": list(Lane),
        "tracks": tracks,
        "threads": threads,
        "steps": _shifted(steps, origin),
        "typical": typical,
        "ops": _op_columns(kept_ops, op_index, call_index, origin),
        "calls": _call_columns(kept_calls, origin),
        "ranges": _columns(ranges.filter(keep), origin, "thread", "name"),
        "idle": _columns(idle.filter(keep).sort("start_ns"), origin, "device", "lane", "cause"),
        "path": _columns(timeline.critical_path.filter(keep), origin, "resource"),
        "edges": [
            [op_index[source], op_index[target]]
            for source, target in timeline.edges.filter(_among("target", list(op_index)))["source", "target"].rows()
            if source in op_index
        ],
        "causes": {str(cause): cause.name.lower() for cause in Cause},
        "sites": _sites(trace.sites, kept_calls["site"]),
        "detail": detail and _shifted(detail, origin),
        "otherOps": busy_shares(ops.filter(~pl.col("kept")), "track", bins, origin),
        "otherCalls": busy_shares(calls.filter(~pl.col("kept")), "thread", bins, origin),
        "otherIdle": busy_shares(other_idle, "row", Bins.over(extent, bins.count // 4), origin),
        "evidence": [_evidence(found, op_index, call_index, origin) for found in diagnosis.findings],
        "predictions": [],
    }
    omissions = []
    if detail is not None:
        omissions.append(
            f"To keep this file small, {kept_ops.height:,} of {counted(ops.height, 'operation')} and "
            f"{kept_calls.height:,} of {counted(calls.height, 'call')} are drawn one by one: around the typical step "
            f"and the findings. Elsewhere, bars show how busy each {duration(bins.width_ns / 1e6)} was, and short "
            "ranges are left out. `overlapcheck export` writes every row."
        )
    if thread_count > len(threads):
        omissions.append(f"Only the {len(threads)} busiest of {thread_count:,} host threads are drawn.")
    if toggles:
        drawn = _nearest(kept_ops, steps[typical], 2 * budget // 2 ** len(toggles))
        data["predictions"] = _predictions(timeline, toggles, standing, ops, drawn, op_index, origin, bins.count // 2)
        if len(drawn) < kept_ops.height:
            omissions.append(f"Predictions show {counted(len(drawn), 'operation')} one by one, and the rest as bars.")
    return Dataset(data, tuple(omissions), toggles, len(standing))


def _among(column: str, values: Sequence[int]) -> pl.Expr:
    return pl.col(column).cast(pl.Int64).is_in(pl.Series(values, dtype=pl.Int64).implode())


def _shifted(spans: Sequence[Span], origin_ns: int) -> list[Span]:
    """Times since the epoch do not fit a JavaScript number."""
    return [(int(start - origin_ns), int(end - origin_ns)) for start, end in spans]


def _tracked(ops: pl.DataFrame) -> tuple[pl.DataFrame, list[dict[str, Any]]]:
    """A track is one stream's work on one engine. The page groups tracks by either."""
    streams = ops.group_by("device", "pid", "stream").agg(busy=(pl.col("end_ns") - pl.col("start_ns")).sum())
    several_processes = streams["pid"].n_unique() > 1
    label = pl.format("stream {}", "stream") + (pl.format(" · pid {}", "pid") if several_processes else "")
    streams = streams.sort("busy", "device", "pid", "stream", descending=True).with_columns(
        label=pl.when(pl.int_range(pl.len()) < _MOST_STREAMS).then(label).fill_null("other streams")
    )
    members = ops.select(_TRACK).unique().join(streams, ["device", "pid", "stream"], nulls_equal=True)
    members = members.sort("device", pl.col("label") == "other streams", "pid", "stream", "lane")
    tracks = members.select("device", "lane", "label").unique(maintain_order=True).with_row_index("track")
    members = members.join(tracks, ["device", "lane", "label"], nulls_equal=True).select(*_TRACK, "track")
    tracked = ops.join(members, _TRACK, "left", nulls_equal=True, maintain_order="left")
    # An engine with next to no work is idle by nature, so the page plays its idle time down.
    engines = ops.group_by("device", "lane").agg(busy=(pl.col("end_ns") - pl.col("start_ns")).sum())
    minor = engines.select("device", "lane", minor=pl.col("busy") < 0.05 * pl.col("busy").max().over("device"))
    tracks = tracks.join(minor, ["device", "lane"], "left", nulls_equal=True, maintain_order="left")
    return tracked, tracks.drop("track").to_dicts()


def _threaded(
    calls: pl.DataFrame, ranges: pl.DataFrame, names: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, list[str], int]:
    """Numbers the busiest threads and drops the others. Also returns their labels, and how many there were."""
    key = ["pid", "tid"]
    counts = pl.concat([calls.group_by(key).len(), ranges.group_by(key).len()]).group_by(key).sum()
    threads = counts.sort(["len", *key], descending=[True, False, False]).head(_MOST_THREADS).sort(key)
    threads = threads.join(names.unique(key), key, "left", maintain_order="left").with_row_index("thread")
    several_processes = threads["pid"].n_unique() > 1
    labels = [
        printable(" · ".join(filter(None, [name, f"pid {pid}" if several_processes else "", f"thread {tid}"])))
        for pid, tid, name in threads.select(*key, "name").rows()
    ]
    numbers = threads.select(*key, "thread")
    calls, ranges = (rows.join(numbers, key, nulls_equal=True, maintain_order="left") for rows in (calls, ranges))
    return calls, ranges, labels, counts.height


def _columns(rows: pl.DataFrame, origin_ns: int, *names: str) -> dict[str, Any]:
    """Starts as differences and strings as a dictionary, both of which compress well."""
    columns: dict[str, Any] = {
        "start": np.diff(rows["start_ns"].to_numpy(), prepend=origin_ns).tolist(),
        "length": (rows["end_ns"] - rows["start_ns"]).to_list(),
    }
    for name in names:
        if rows[name].dtype.is_numeric() or rows[name].dtype == pl.Boolean:
            columns[name] = rows[name].cast(pl.Int64).to_list()
        else:
            text = rows[name].cast(pl.String).fill_null("")
            columns[name] = {
                "words": [printable(shortened(word, _LONGEST_NAME)) for word in text.unique().sort()],
                "codes": (text.rank("dense") - 1).to_list(),
            }
    return columns


def _op_columns(ops: pl.DataFrame, op_index: dict[int, int], call_index: dict[int, int], origin: int) -> dict[str, Any]:
    names = "track name kind stream bytes host_memory blocks block_threads cause waited_ns critical".split()  # noqa: SIM905
    return {
        **_columns(ops, origin, *names),
        "call": [call_index.get(call) for call in ops["call"]],
        "waited_for": [op_index.get(op) for op in ops["waited_for"]],
    }


def _call_columns(calls: pl.DataFrame, origin_ns: int) -> dict[str, Any]:
    """A call takes the colour of the idle cause that it can be."""
    tones = {str(kind): cause.name.lower() for cause, kinds in _CALL_CAUSES.items() for kind in kinds}
    tone = pl.col("kind").cast(pl.String).replace_strict(tones, default=Cause.HOST_SUBMIT.name.lower())
    return _columns(calls.with_columns(tone=tone), origin_ns, "thread", "name", "tone", "site", "result")


def _sites(sites: pl.DataFrame, used: pl.Series) -> dict[str, dict[str, Any]]:
    rows = sites.drop("excerpt", "excerpt_line").with_row_index("site").filter(_among("site", list(used.unique())))
    return {
        str(site["site"]): {
            key: printable(shortened(value.strip(), _LONGEST_NAME)) if isinstance(value, str) else value
            for key, value in site.items()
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
        "span": _shifted([(evidence.start_ns, evidence.end_ns)], origin_ns)[0],
        "ops": [op_index[op] for op in evidence.ops if op in op_index],
        "calls": [call_index[call] for call in evidence.calls if call in call_index],
    }


def in_timeline(finding: Finding) -> bool:
    return finding.evidence.end_ns > finding.evidence.start_ns


def _toggles(diagnosis: Diagnosis) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
    if diagnosis.verdict is Verdict.INCONCLUSIVE:
        return (), ()
    fixes = tuple(found for found in diagnosis.findings if found.fix_id is not None)
    return fixes[:MOST_TOGGLES], fixes[MOST_TOGGLES:]


def _nearest(ops: pl.DataFrame, step: Span, count: int) -> list[int]:
    distance = pl.max_horizontal(step[0] - pl.col("start_ns"), pl.col("start_ns") - step[1], 0)
    return ops.sort(distance, "start_ns")["op"].head(count).to_list()


def _predictions(
    timeline: Timeline,
    toggles: Sequence[Finding],
    standing: Sequence[Finding],
    ops: pl.DataFrame,
    drawn: Sequence[int],
    op_index: dict[int, int],
    origin_ns: int,
    bin_count: int,
) -> list[dict[str, Any]]:
    """One replay for each way to tick the toggles."""
    marks = ops.select("track", drawn=_among("op", drawn))
    predictions = []
    for ticked in range(2 ** len(toggles)):
        chosen = [found for bit, found in enumerate(toggles) if ticked >> bit & 1] + list(standing)
        prediction = timeline.replay([found.fix_id for found in chosen if found.fix_id is not None])
        rows = prediction.ops.hstack(marks)
        detailed = rows.filter("drawn").sort("start_ns", maintain_order=True)
        spans = prediction.spans_ns
        bins = Bins.over((min(start for start, _ in spans), max(end for _, end in spans)), bin_count)
        predictions.append(
            {
                "timeMs": prediction.time_ms,
                "steps": _shifted(step_spans(spans, [prediction.time_ms] * len(spans)), origin_ns),
                "ops": {**_columns(detailed, origin_ns), "op": [op_index[op] for op in detailed["op"]]},
                "otherOps": busy_shares(rows.filter(~pl.col("drawn")), "track", bins, origin_ns),
            }
        )
    return predictions
