"""Reduces a rank's model to the stretches between its collectives, so that the job's replay needs no rank's trace.

A rank with K collectives and S steps has K + 2S *points*: each collective's arrival, then each step's begin, then each
step's end. A *stretch* says that a point comes no sooner than some time after a collective's end.

Which stretches bind depends on how long the collectives take, and only the job knows that. So the rank is replayed with
several extreme durations, and each replay gives every point the stretch that bound it there. Each is a path of the
model, so each holds whatever the durations are.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, changes, inverse, where
from overlapcheck.analyzers.base.ids import NodeIds, OpIds
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.replay.replay import Edit, Schedule, edited_work, replay

FixSet = frozenset[int]
"""Positions in a rank's findings, and perhaps that of `NO_RECORDER`."""
NO_FIXES: FixSet = frozenset()
NO_RECORDER: FixSet = frozenset([-1])
"""Takes out what the profiler added, as if that were one more fix."""
_ENDLESS_NS = 1e10


@dataclass(frozen=True, eq=False)
class Stretches:
    """A rank with one set of its fixes."""

    collective: Ints
    point: Ints
    lag_ns: NDArray[np.float32]
    """These three are by stretch."""
    earliest_ns: Floats
    """By point: when it would come if it waited for no collective."""
    transfer_scale: NDArray[np.float32]
    """By collective: what the fixes leave of its time."""
    finish_ns: float
    """When its last step ends, with collectives as long as recorded."""


def reduce_rank(model: Model, collectives: OpIds, edits: Mapping[FixSet, Sequence[Edit]]) -> dict[FixSet, Stretches]:
    return {fixes: _stretches(model, collectives, its) for fixes, its in edits.items()}


def _stretches(model: Model, collectives: OpIds, edits: Sequence[Edit]) -> Stretches:
    nodes = model.nodes.of_op[collectives]
    collective_of_node = inverse(nodes, len(model.nodes))
    points = len(nodes) + 2 * model.instances
    earliest_ns, found, finishes_ns = np.full(points, -np.inf), [], []
    for factor in _probes(model, collectives):
        schedule = replay(model, [*edits, Edit(scale=((nodes, factor),))])
        begins, ends = model.boundaries[0], _last_of_each_step(model, schedule)
        time = np.r_[schedule.start[nodes], schedule.start[begins], schedule.end[ends]]
        finishes_ns.append(float(time[-1]))
        behind = _last_collective(schedule.because, collective_of_node >= 0)
        # A step can end with a collective itself, whereas a collective's arrival follows something before it.
        ends_from = np.where(collective_of_node[ends] >= 0, ends, behind[ends])
        source = np.r_[behind[nodes], behind[begins], ends_from]
        follows = collective_of_node[source] >= 0
        earliest_ns[~follows] = np.maximum(earliest_ns, time)[~follows]
        found.append((collective_of_node[source[follows]], where(follows), (time - schedule.end[source])[follows]))
    collective, point, lag_ns = (np.concatenate(column) for column in zip(*found, strict=True))
    order = np.lexsort((-lag_ns, collective, point))
    kept = order[changes(point[order], collective[order])]
    scale = edited_work(model, edits)[nodes] / np.maximum(model.work[nodes], 1)
    return Stretches(
        collective[kept],
        point[kept],
        lag_ns[kept].astype(np.float32),
        earliest_ns,
        scale.astype(np.float32),
        finishes_ns[0],
    )


def _probes(model: Model, collectives: OpIds) -> Iterator[Floats | float]:
    """Factors for the collectives' times: as recorded, none, all endless, and each step's last one endless."""
    endless = _ENDLESS_NS / np.maximum(model.work[model.nodes.of_op[collectives]], 1)
    last_of_step = changes(model.ops.instance[collectives][::-1])[::-1]
    yield from (1.0, 0.0, endless, np.where(last_of_step, endless, 0))


def _last_of_each_step(model: Model, schedule: Schedule) -> NodeIds:
    inside = where(model.ops.instance >= 0)
    nodes = np.r_[model.boundaries[1], model.nodes.of_op[inside]]
    instance = np.r_[np.arange(model.instances), model.ops.instance[inside]]
    end, last_end = schedule.end[nodes], np.full(model.instances, -np.inf)
    np.maximum.at(last_end, instance, end)
    last = np.empty(model.instances, np.int32)
    is_last = end == last_end[instance]
    last[instance[is_last]] = nodes[is_last]
    return last


def _last_collective(because: NodeIds, is_collective: Bools) -> NodeIds:
    """By node: the nearest collective in the chain of what it waited for, or else where that chain begins."""
    every = np.arange(len(because), dtype=np.int32)
    stop = np.where(is_collective | (because < 0), every, because)
    for _ in range(len(because).bit_length()):  # each round doubles how far a link reaches
        further = stop[stop]
        if np.array_equal(further, stop):
            break
        stop = further
    # A collective that waited for nothing is its own beginning, which must not read as waiting for itself.
    return np.where(because < 0, np.argmin(is_collective), stop[because])
