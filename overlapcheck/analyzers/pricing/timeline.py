"""Lays the model out as the tables that reports draw."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Floats, Ints, Neighbours, code, mask_of, no_indices, pick, where
from overlapcheck.analyzers.diagnosis import Cause, Lane, Prediction, Timeline
from overlapcheck.analyzers.model.engines import LANES
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.steps import Steps
from overlapcheck.analyzers.pricing.pricing import Fix, Pricer
from overlapcheck.analyzers.replay.critical_path import RESOURCES, CriticalPath
from overlapcheck.analyzers.replay.usage import Usage, enum_column
from overlapcheck.analyzers.window.activity import KERNELS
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
        chosen = [fixes[number] for number in sorted(fix_ids)]
        schedule = pricer.as_recorded.schedule(chosen)
        start, end = (_on_clock(model, times[model.nodes.of_op]) for times in (schedule.start, schedule.end))
        pinned = mask_of(np.concatenate([no_indices(), *(edit.pin for edit in pricer.edits(chosen))]), len(ops))
        steps = model.steps(schedule.start, schedule.end)
        replayed = pl.DataFrame({"op": ops.row, "start_ns": start, "end_ns": end, "pinned": pinned})
        if not faults.is_empty():
            replayed = pl.concat([replayed, _moved_faults(model, faults, start, end)])
        unrecorded_ms = pricer.time_ns(chosen) / 1e6 if pricer.cost else None
        return Prediction(steps.median_ns / 1e6, spans_ns(model, steps), replayed, steps.mean_ns / 1e6, unrecorded_ms)

    critical = pl.DataFrame(
        {
            "start_ns": _on_clock(model, path.start),
            "end_ns": _on_clock(model, path.end),
            "resource": pl.Series(RESOURCES, dtype=pl.Enum(RESOURCES)).gather(path.resource),
            "op": _rows(model, path.op),
        }
    )
    return Timeline(
        pl.concat([table, migrations], how="diagonal"), _stream_edges(model), usage.idle, critical, replay, usage.calls
    )


def _on_clock(model: Model, times: Floats) -> Ints:
    return times.round().astype(np.int64) + model.activity.origin_ns


def _rows(model: Model, ops: Ints) -> pl.Series:
    return pl.Series(pick(model.ops.row, ops)).replace(-1, None)


def _page_faults(model: Model) -> pl.DataFrame:
    ops = model.trace.ops
    rows = ((ops["kind"] == OpKind.MIGRATION) & ops["call"].is_null()).arg_true()
    faults = ops[rows].select("pid", "device", "start_ns", "end_ns", op=rows.cast(pl.Int32), tid=pl.lit(None, pl.Int64))
    faults = faults.with_columns(instance=pl.Series(model.activity.selection.instance_of(faults)))
    return faults.filter(pl.col("instance") >= 0)


def _moved_faults(model: Model, faults: pl.DataFrame, start_ns: Ints, end_ns: Ints) -> pl.DataFrame:
    """A migration has no place in the model, so it moves with the kernel that began before it on its GPU.

    What a kernel wins comes out of the stretch of its migrations, which then close up as in one prefetch.
    """
    ops = model.ops
    times = {
        "was_start": _on_clock(model, ops.start),
        "was_end": _on_clock(model, ops.end),
        "start": start_ns,
        "end": end_ns,
    }
    kernels = pl.DataFrame({"device": ops.device.astype(np.int32), **times}).filter(model.activity.ops_of(*KERNELS))
    faults = faults.join_asof(kernels, left_on="start_ns", right_on="was_start", by="device", check_sortedness=False)
    stalls = pl.col("start_ns") < pl.col("was_end")
    first = pl.col("start_ns").min().over("device", "was_start")
    stretch = pl.col("end_ns").filter(stalls).max().over("device", "was_start") - first
    won = (pl.col("was_end") - pl.col("was_start")) - (pl.col("end") - pl.col("start"))
    scale = (1 - won / stretch.clip(1)).clip(0, 1)

    def moved(name: str) -> pl.Expr:
        inside = pl.col("start") + (first - pl.col("was_start")) + ((pl.col(name) - first) * scale).cast(pl.Int64)
        after = pl.col(name) + (pl.col("end") - pl.col("was_end"))
        return pl.when(stalls).then(inside).otherwise(after).fill_null(pl.col(name)).alias(name)

    return faults.select("op", moved("start_ns"), moved("end_ns"), pinned=False)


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
