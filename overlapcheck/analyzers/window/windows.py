"""Chooses the part of a trace to judge, and cuts it into instances."""

import difflib
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Ints, pick
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.repetition import repeating_sequence
from overlapcheck.errors import OverlapcheckError
from overlapcheck.trace.kinds import Lack, OpKind
from overlapcheck.trace.model import Trace

_COUNTER = r"[\s#:=_\-/(\[]*\d+[)\]]?"
_WARM_UP = r"(?i)warm"
_OPERATOR = r"^aten::|op_id = "
_SPAN = ["pid", "tid", "start_ns", "end_ns"]
_ENOUGH_WORK = 0.5
"""The share of the GPU's work that a range must submit to stand for the program."""


@dataclass(frozen=True, eq=False)
class Selection:
    """The instances of the window. An instance owns the GPU work submitted inside it."""

    range: str | None
    description: str
    instances: pl.DataFrame
    """pid, tid, start_ns, end_ns, sorted by start."""
    owners: tuple[str, ...] = ("pid",)
    """The columns on which a call must agree with an instance to belong to it."""
    deliberate: bool = True
    """The program itself marks these boundaries, so a wait at one is taken as intended."""
    left_out: float = 0
    """Where the window was chosen automatically: the share of GPU time after the warm-up that lies outside it."""

    def instance_of(self, rows: pl.DataFrame, time: str = "start_ns") -> Ints:
        """The instance that owns each row, or -1."""
        owner = np.full(len(rows), -1, np.int32)
        times = rows[time].to_numpy()
        numbered = self.instances.with_row_index("instance")
        tracks = numbered.partition_by(list(self.owners)) if self.owners else [numbered]
        for track in tracks:
            mine = np.ones(len(rows), np.bool_)
            for column in self.owners:
                mine &= (rows[column] == track[column][0]).fill_null(False).to_numpy()
            last = np.searchsorted(track["start_ns"].to_numpy(), times[mine], "right") - 1
            inside = times[mine] <= pick(track["end_ns"].to_numpy(), last)
            owner[mine] = pick(track["instance"].cast(pl.Int32).to_numpy(), np.where(inside, last, -1))
        return owner


def select_window(trace: Trace, settings: Settings) -> Selection:
    if settings.whole and settings.range is not None:
        raise OverlapcheckError("--range and --whole each choose the window. Give only one of them.")
    if settings.range is not None:
        return _named(trace, settings.range)
    if settings.whole:
        return whole_trace(trace)
    work = _submissions(trace)
    warm_up = trace.ranges.filter(pl.col("name").cast(pl.String).str.contains(_WARM_UP))
    if len(warm_up):
        outside = work.filter(_selection("", warm_up).instance_of(work) < 0)
        after = outside.filter(pl.col("start_ns") > warm_up["start_ns"][0])
        work = next(rest for rest in (after, outside, work) if len(rest))
    chosen = _choose(trace, work)
    busy = work["busy_ns"].to_numpy()
    return replace(chosen, left_out=float(busy[chosen.instance_of(work) < 0].sum() / busy.sum()))


def _choose(trace: Trace, work: pl.DataFrame) -> Selection:
    candidates = _candidates(trace, work)
    repeated = [(share, found) for share, found in candidates if _repeats(found) > 1]
    if repeated:
        best = max(share for share, _ in repeated)
        near_best = [found for share, found in repeated if share >= 0.8 * best]
        return _steady(min(near_best, key=lambda found: (_repeats(found) < 3, len(found.instances))), work)
    steps = repeating_sequence(trace, work)
    if steps is not None:
        return Selection(None, f"repeating call sequence × {len(steps)}", steps, deliberate=False)
    if candidates:
        return min((found for _, found in candidates), key=lambda found: _length(found.instances).sum())
    return _stretch(trace, int(work["start_ns"][0]), _last(trace.ops), "first submission to last GPU operation")


def whole_trace(trace: Trace) -> Selection:
    tables = [table for table in (trace.calls, trace.ops) if len(table)]
    start = min(int(table["start_ns"][0]) for table in tables)
    return _stretch(trace, start, max(_last(table) for table in tables), "whole trace")


def _last(table: pl.DataFrame) -> int:
    return int(table.select(pl.col("end_ns").max()).item())


def _length(instances: pl.DataFrame) -> Ints:
    return (instances["end_ns"] - instances["start_ns"]).to_numpy()


def _stretch(trace: Trace, start_ns: int, end_ns: int, description: str) -> Selection:
    """One instance that owns every process. It ends with the last call that began inside it."""
    last = trace.calls.filter(pl.col("start_ns") <= end_ns).select(_SPAN).top_k(1, by="end_ns")
    pid, tid, _, call_end = last.row(0) if len(last) else (trace.ops["pid"][0], 0, 0, end_ns)
    row = pl.DataFrame([(pid, tid, start_ns, max(end_ns, call_end))], trace.calls.select(_SPAN).schema, orient="row")
    return Selection(None, description, row, owners=())


def _submissions(trace: Trace) -> pl.DataFrame:
    """Each operation with the thread and the time that submitted it."""
    ops = trace.ops
    calls = trace.calls.select(pl.col("tid", "start_ns").gather(ops["call"])) if len(trace.calls) else None
    return (
        ops.select(
            "pid",
            tid=calls["tid"] if calls is not None else pl.lit(None, pl.Int64),
            start_ns=calls["start_ns"].fill_null(ops["start_ns"]) if calls is not None else "start_ns",
            busy_ns=pl.col("end_ns") - pl.col("start_ns") + 1,
            op=pl.int_range(pl.len(), dtype=pl.Int32),
        )
        .filter((ops["kind"] != OpKind.MIGRATION) | (ops["kind"] == OpKind.MIGRATION).all())
        .sort("start_ns", maintain_order=True)
    )


def _labelled(trace: Trace) -> pl.DataFrame:
    """The ranges, with a `stem` that leaves counters out: "ProfilerStep#12" and "ProfilerStep#13" repeat."""
    name = pl.col("name").cast(pl.String)
    return trace.ranges.with_columns(name, stem=name.str.replace_all(_COUNTER, "")).drop_nulls("name")


def _named(trace: Trace, name: str) -> Selection:
    ranges = _labelled(trace)
    found = ranges.filter(pl.col("name") == name)
    found = found if len(found) else ranges.filter(pl.col("stem") == name)
    if found.is_empty():
        names = ranges["name"].value_counts(sort=True)["name"].head(500).to_list()
        shown = list(dict.fromkeys(difflib.get_close_matches(name, names) + names))[:6]
        lack = trace.info.lacks.get(Lack.RANGES, "")
        hint = (
            "Its ranges include " + ", ".join(f'"{n[:60]}"' for n in shown) + "." if shown else lack or "It has none."
        )
        raise OverlapcheckError(
            f'The trace has no range named "{name}". {hint} '
            "Correct the name or leave it out: it comes from --range, or else from pyproject.toml."
        )
    return _selection(name, found)


def _selection(name: str, ranges: pl.DataFrame) -> Selection:
    ranges = ranges.filter("closed") if ranges["closed"].any() else ranges
    spans = ranges.select(_SPAN).with_columns(pl.col("tid").fill_null(0)).sort("start_ns", -pl.col("end_ns"))

    def inside_earlier(*keys: str) -> pl.Expr:
        return (pl.col("start_ns") < pl.col("end_ns").cum_max().shift().over(keys)).fill_null(False)

    spans = spans.filter(~inside_earlier("pid", "tid"))
    side_by_side = spans.select(inside_earlier("pid").any()).item()
    return Selection(name, f'range "{name}" × {len(spans)}', spans, ("pid", "tid") if side_by_side else ("pid",))


def _repeats(selection: Selection) -> int:
    return len(selection.instances) // selection.instances.select(selection.owners).n_unique()


def _candidates(trace: Trace, work: pl.DataFrame) -> list[tuple[float, Selection]]:
    """The ranges that submit most of the GPU's work, each with its share."""
    ours = pl.col("domain").cast(pl.String).eq_missing("overlapcheck")  # the events recorder's labels
    ranges = _labelled(trace).filter(~ours, ~pl.col("name").str.contains(f"{_WARM_UP}|{_OPERATOR}"))
    times, busy = work["start_ns"].to_numpy(), np.r_[0, work["busy_ns"].to_numpy().cumsum()]
    first = np.searchsorted(times, ranges["start_ns"].to_numpy(), "left")
    last = np.searchsorted(times, ranges["end_ns"].to_numpy(), "right")
    rough = ranges.select("stem", inside=busy[last] - busy[first]).group_by("stem").sum()
    found = []
    for stem in rough.filter(pl.col("inside") >= _ENOUGH_WORK * busy[-1]).sort("inside", "stem")["stem"].tail(40):
        members = ranges.filter(pl.col("stem") == stem)
        selection = _selection(members["name"][0] if members["name"].n_unique() == 1 else stem, members)
        share = _share_owned(selection, work)
        if share >= _ENOUGH_WORK:
            found.append((share, selection))
    return found


def _share_owned(selection: Selection, work: pl.DataFrame) -> float:
    """By busy time, unless the share of the operations is far smaller."""
    busy, owned = work["busy_ns"].to_numpy(), selection.instance_of(work) >= 0
    return min(float(busy[owned].sum() / max(busy.sum(), 1)), 1.5 * np.count_nonzero(owned) / max(len(owned), 1))


def _steady(selection: Selection, work: pl.DataFrame) -> Selection:
    """Leaves out a slow first instance, and takes in GPU work that is submitted between instances."""
    instances, track, remarks = selection.instances, list(selection.owners), ""
    length = pl.col("end_ns") - pl.col("start_ns")
    is_first = pl.int_range(pl.len()).over(track) == 0
    cold = is_first & (pl.len().over(track) > 2) & (length > 1.25 * length.median().over(track))
    if instances.select(cold.any()).item():
        instances, remarks = instances.filter(~cold), ", after a slower first one"
    during = work.filter(pl.col("start_ns").is_between(instances["start_ns"][0], _last(instances)))
    if _repeats(selection) > 2 and _share_owned(selection, during) < 0.97:
        instances = instances.with_columns(end_ns=pl.col("start_ns").shift(-1).over(track) - 1).drop_nulls("end_ns")
        remarks += ", each up to the next"
    description = f'range "{selection.range}" × {len(instances)}{remarks}'
    return Selection(selection.range, description, instances, selection.owners)
