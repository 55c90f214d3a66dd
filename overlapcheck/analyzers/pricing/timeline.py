"""Lays the model out as the tables that reports draw."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Floats, Ints, Neighbours, code, mask_of, pick, where
from overlapcheck.analyzers.diagnosis import Cause, Lane, Prediction, Timeline
from overlapcheck.analyzers.model.engines import LANES
from overlapcheck.analyzers.model.model import Model, Steps
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.pricing.pricing import Fix, Pricer
from overlapcheck.analyzers.replay.critical_path import RESOURCES, CriticalPath
from overlapcheck.analyzers.replay.usage import Usage, enum_column
from overlapcheck.trace.kinds import OpKind

_LANE_CODES = np.array([code(LANES[kind]) for kind in OpKind], np.int8)


def spans_ns(model: Model, steps: Steps) -> tuple[tuple[int, int], ...]:
    return tuple(zip(_on_clock(model, steps.begin).tolist(), _on_clock(model, steps.finish).tolist(), strict=True))


def build_timeline(model: Model, pricer: Pricer, fixes: Sequence[Fix], usage: Usage, path: CriticalPath) -> Timeline:
    """A fix's id is its place in `fixes`."""
    ops, starts, faults = model.ops, model.starts, _page_faults(model)
    table = pl.DataFrame(
        {
            "op": ops.row,
            "lane": enum_column("lane", _LANE_CODES[ops.kind], Lane),
            "instance": ops.instance,
            "cause": enum_column("cause", usage.causes, Cause),
            "waited_for": _rows(model, starts.waited_for),
            "waited_ns": np.where(ops.call >= 0, np.maximum(ops.start - starts.submitted, 0), 0).astype(np.int64),
            "critical": mask_of(path.op, len(ops)),
        }
    )
    migrations = faults.select(
        "op",
        "instance",
        lane=pl.lit(Lane.MIGRATION.value, pl.Enum(Lane)),
        cause=pl.lit(Cause.UNEXPLAINED.value, pl.Enum(Cause)),
        waited_ns=pl.lit(0, pl.Int64),
        critical=False,
    )

    def replay(fix_ids: Collection[int]) -> Prediction:
        schedule = pricer.schedule([fixes[number] for number in sorted(fix_ids)])
        start, end = (_on_clock(model, times[model.nodes.of_op]) for times in (schedule.start, schedule.end))
        # A migration has no place in the model, so it moves with the operation before it.
        before = np.searchsorted(_on_clock(model, ops.start), faults["start_ns"].to_numpy(), "right") - 1
        shift = pl.Series(pick(start - _on_clock(model, ops.start), before, 0))
        moved = faults.select("op", pl.col("start_ns") + shift, pl.col("end_ns") + shift)
        steps = model.steps(schedule.start, schedule.end)
        replayed = pl.concat([pl.DataFrame({"op": ops.row, "start_ns": start, "end_ns": end}), moved])
        return Prediction(steps.median_ns / 1e6, spans_ns(model, steps), replayed)

    critical = pl.DataFrame(
        {
            "start_ns": _on_clock(model, path.start),
            "end_ns": _on_clock(model, path.end),
            "resource": pl.Series(RESOURCES, dtype=pl.Enum(RESOURCES)).gather(path.resource),
            "op": _rows(model, path.op),
        }
    )
    return Timeline(pl.concat([table, migrations], how="diagonal"), _stream_edges(model), usage.idle, critical, replay)


def _on_clock(model: Model, times: Floats) -> Ints:
    return times.round().astype(np.int64) + model.activity.origin_ns


def _rows(model: Model, ops: Ints) -> pl.Series:
    return pl.Series(pick(model.ops.row, ops)).replace(-1, None)


def _page_faults(model: Model) -> pl.DataFrame:
    ops = model.trace.ops
    rows = ((ops["kind"] == OpKind.MIGRATION) & ops["call"].is_null()).arg_true()
    faults = ops[rows].select("pid", "start_ns", "end_ns", op=rows.cast(pl.Int32), tid=pl.lit(None, pl.Int64))
    faults = faults.with_columns(instance=pl.Series(model.activity.selection.instance_of(faults)))
    return faults.filter(pl.col("instance") >= 0)


def _stream_edges(model: Model) -> pl.DataFrame:
    nodes, edges = model.nodes, model.ordering.edges
    edges = edges[where((edges.kind == Edge.EVENT) | (edges.kind == Edge.BARRIER))]
    involved = np.isin(model.ops.stream, nodes.stream[np.r_[edges.source, edges.target]])
    ops = Neighbours(nodes.of_op[involved], model.ops.stream[involved])
    source = pick(nodes.op, ops.before(edges.source + 1, nodes.stream[edges.source]))
    target = pick(nodes.op, ops.after(edges.target - 1, nodes.stream[edges.target]))
    cause = np.where(edges.kind == Edge.EVENT, code(Cause.EVENT), code(Cause.BARRIER))
    table = {
        "source": _rows(model, source),
        "target": _rows(model, target),
        "cause": enum_column("cause", cause, Cause),
    }
    return pl.DataFrame(table).drop_nulls().unique(maintain_order=True)
