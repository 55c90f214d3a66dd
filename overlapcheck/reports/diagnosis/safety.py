"""Lays out a race pass's two drawings. Left to right is order only: that pass's times are not the program's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.diagnosis import Safety
from overlapcheck.reports.text import shortened

_MOST_NODES, _MOST_BUFFERS, _MOST_HOLDS = 120, 16, 40
_NODE_WIDTH, _NODE_HEIGHT, _COLUMN, _GRAPH_ROW = 140, 36, 172, 68
_HOLD_HEIGHT, _HOLD_ROW, _VIEW_WIDTH, _NARROWEST_HOLD, _LETTER = 20, 26, 1040, 84, 6.4
_GUTTER = _COLUMN - _NODE_WIDTH
_LANES, _LANE_WIDTH = 3, 6
"""Arrows that share a gutter keep this far apart."""


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    label: str
    detail: str
    tooltip: str
    kind: str
    finding: int | None


@dataclass(frozen=True)
class Link:
    path: str
    """SVG path data."""
    kind: str


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    rows: tuple[tuple[str, str, float], ...]
    """Each row's heading (empty where it continues the row above), label and middle."""
    boxes: tuple[Box, ...]
    links: tuple[Link, ...]
    omitted: str | None


def dependency_graph(safety: Safety) -> Drawing | None:
    """One row for each stream and thread. Every guaranteed edge points to the right."""
    if safety.nodes.is_empty():
        return None
    nodes = _around_conflicts(safety.nodes.sort("time_ns", maintain_order=True), _MOST_NODES).to_dicts()
    known = [node["node"] for node in nodes]
    edges = safety.edges.filter(pl.col("source").is_in(known), pl.col("target").is_in(known)).to_dicts()
    sources = defaultdict(list)
    for edge in edges:
        sources[edge["target"]].append(edge["source"])
    owners = sorted({str(node["owner"]) for node in nodes}, key=lambda owner: (len(owner), owner))
    columns: dict[int, int] = {}
    last_column = dict.fromkeys(owners, -1)
    boxes = {}
    for node in nodes:
        owner, label, place = str(node["owner"]), node["label"] or "", node["place"] or ""
        column = 1 + max([last_column[owner], *(columns.get(source, -1) for source in sources[node["node"]])])
        columns[node["node"]] = last_column[owner] = column
        boxes[node["node"]] = Box(
            4 + column * _COLUMN,
            (_GRAPH_ROW - _NODE_HEIGHT) / 2 + owners.index(owner) * _GRAPH_ROW,
            _NODE_WIDTH,
            _NODE_HEIGHT,
            _fitted(_marked(label, node["finding"]), _NODE_WIDTH),
            _with_place("", place, _NODE_WIDTH),
            f"{label} · {owner} · {place}",
            str(node["kind"]),
            node["finding"],
        )
    left_out = safety.nodes.height - len(nodes)
    links = [
        Link(
            _route(boxes[edge["source"]], boxes[edge["target"]], list(boxes.values()), number % _LANES),
            str(edge["kind"]),
        )
        for number, edge in enumerate(edges)
    ]
    return Drawing(
        (max(columns.values()) + 1) * _COLUMN,
        len(owners) * _GRAPH_ROW,
        tuple(("", owner, (index + 0.5) * _GRAPH_ROW) for index, owner in enumerate(owners)),
        tuple(boxes.values()),
        tuple(links),
        f"{counted(left_out, 'other node')} and their edges are left out." if left_out else None,
    )


def ownership_view(safety: Safety) -> Drawing | None:
    """For each buffer, one row for each stream or thread that holds it. Buffers with a conflict come first."""
    if safety.ownership.is_empty():
        return None
    buffers = safety.ownership.sort("start_ns", maintain_order=True).partition_by("buffer")
    buffers.sort(key=lambda holds: holds["finding"].null_count() == holds.height)
    rows: list[tuple[str, str, float]] = []
    boxes: list[Box] = []
    top, width = 6.0, 0.0
    for holds in (_around_conflicts(holds, _MOST_HOLDS) for holds in buffers[:_MOST_BUFFERS]):
        ends = holds["end_ns"].fill_null(holds["start_ns"])
        ranks = {time_ns: rank for rank, time_ns in enumerate(sorted({*holds["start_ns"], *ends}))}
        slot = max(_NARROWEST_HOLD, _VIEW_WIDTH / max(len(ranks) - 1, 1))
        owners = [str(owner) for owner in holds["owner"].unique(maintain_order=True)]
        rows.append((str(holds["buffer"][0]), "", top + _HOLD_ROW / 2))
        rows += [("", owner, top + (index + 1.5) * _HOLD_ROW) for index, owner in enumerate(owners)]
        for hold, end_ns in zip(holds.to_dicts(), ends, strict=True):
            mode, place = str(hold["mode"]), hold["place"] or ""
            length = max(ranks[end_ns] - ranks[hold["start_ns"]], 1) * slot - 3
            y = top + (owners.index(str(hold["owner"])) + 1) * _HOLD_ROW + (_HOLD_ROW - _HOLD_HEIGHT) / 2
            label = _with_place(_marked(mode, hold["finding"]), place, length)
            tooltip = f"{mode} by {hold['owner']} · {place}"
            x = 2 + ranks[hold["start_ns"]] * slot
            boxes.append(Box(x, y, length, _HOLD_HEIGHT, label, "", tooltip, mode, hold["finding"]))
            width = max(width, x + length)
        top += (len(owners) + 1) * _HOLD_ROW + 6
    shown = sum(box.kind != "free" for box in boxes)
    in_all = max(safety.accesses, safety.ownership.filter(pl.col("mode") != "free").height)
    which = (
        "those around each finding"
        if any(box.finding is not None for box in boxes)
        else "a sample from the middle of the run"
    )
    omitted = f"{shown:,} of {in_all:,} accesses shown: {which}." if shown < in_all else None
    return Drawing(width + 4, top, tuple(rows), tuple(boxes), (), omitted)


def _around_conflicts(rows: pl.DataFrame, count: int) -> pl.DataFrame:
    """The `count` rows nearest to each finding's first two, or the first rows where there is none."""
    rows = rows.with_row_index("order").with_columns(pl.col("order").cast(pl.Int64))
    early = pl.col("finding").is_not_null() & (pl.int_range(pl.len()).over("finding") < 2)
    anchor = pl.when(early).then("order")
    distance = pl.min_horizontal(pl.col("order") - anchor.forward_fill(), anchor.backward_fill() - pl.col("order"))
    return rows.with_columns(distance=distance).sort("distance", "order").head(count).sort("order")


def _marked(label: str, finding: int | None) -> str:
    return label if finding is None else f"✕ {label}"


def _letters(width: float) -> int:
    return max(int((width - 8) / _LETTER), 2)


def _fitted(label: str, width: float) -> str:
    return shortened(label, _letters(width))


def _with_place(label: str, place: str, width: float) -> str:
    """Where room is short the file's name gives way, since the line number is what tells boxes apart."""
    file, colon, line = place.rpartition("/")[2].rpartition(":")
    if not line.isdigit():
        return _fitted(f"{label} {file}{colon}{line}".strip(), width)
    room = _letters(width) - len(f"{label} :{line}".strip())
    return f"{label} {shortened(file, room) if room > 3 else ''}:{line}".strip()


def _route(source: Box, target: Box, boxes: Sequence[Box], lane: int) -> str:
    """An arrow that passes no box: to skip columns it runs between the rows, to its target's top or bottom."""
    x0, y0 = source.x + source.width, source.y + source.height / 2
    x1, y1 = target.x, target.y + target.height / 2
    if y0 == y1 and not any(box.y == source.y and source.x < box.x < target.x for box in boxes):
        return f"M{x0:g},{y0:g} H{x1:g}"
    if 0 < x1 - x0 <= _GUTTER:
        return f"M{x0:g},{y0:g} C{x0 + 0.6 * _GUTTER:g},{y0:g} {x1 - 0.8 * _GUTTER:g},{y1:g} {x1:g},{y1:g}"
    offset = (lane - 1) * _LANE_WIDTH
    side = -1 if y0 < y1 else 1
    between_rows = y1 + side * _GRAPH_ROW / 2 + (offset / 2 if y0 != y1 else -4)
    entry_x, entry_y = x1 + target.width / 3 + 3 * offset, y1 + side * target.height / 2
    return f"M{x0:g},{y0:g} H{x0 + _GUTTER / 2 + offset:g} V{between_rows:g} H{entry_x:g} V{entry_y:g}"
