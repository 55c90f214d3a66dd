"""When each operation could have started, going by its submission and CUDA's guarantees, and the usual lags."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, largest_by, median_or, pick
from overlapcheck.analyzers.base.ids import OpIds
from overlapcheck.analyzers.model.holds import Holds
from overlapcheck.analyzers.model.ordering import Edge, Edges, Node, Ordering
from overlapcheck.analyzers.model.recorded import Recorded
from overlapcheck.analyzers.window.activity import Activity


@dataclass(frozen=True, eq=False)
class Dependencies:
    """The guaranteed edges into operations, but for their submissions. The arrays are by edge."""

    edges: Edges
    op: OpIds
    """The operation that waits."""
    from_start: Bools
    """It started before the source had ended, as dependent launch and the branches of a graph allow."""
    met_at: Floats


@dataclass(frozen=True, eq=False)
class Readiness:
    """By operation."""

    submitted: Floats
    dependencies_met: Floats
    host_was_last: Bools
    """Its submission decided its start, and not a dependency."""
    ready: Floats
    """When its submission, stream, events and barriers allowed it to start."""
    submission_unknown: Bools
    """The trace lacks its call, and no dependency explains its start."""
    launch_lag_ns: float
    """The usual time from a submission to its start."""
    chain_lag_ns: float
    """The usual time from a dependency's end to the start that follows."""
    prompt_ns: float
    """An operation that starts within this time of being ready waited for nothing else."""


def find_dependencies(activity: Activity, ordering: Ordering, times: Recorded) -> Dependencies:
    nodes = ordering.nodes
    into_op = nodes.kind[ordering.edges.target] == Node.OP
    edges = ordering.edges[into_op & (ordering.edges.kind != Edge.SUBMIT)]
    op = nodes.op[edges.target]
    started = activity.ops.start[op]
    follows_on_stream = (edges.kind == Edge.STREAM) & (nodes.op[edges.source] >= 0)
    from_start = follows_on_stream & (times.end[edges.source] > started + tuning.model.TIMESTAMP_JITTER_NS)
    met_at = np.where(from_start, times.start[edges.source], times.end[edges.source])
    obeyed = met_at <= started + tuning.model.CLOCK_SKEW_NS
    return Dependencies(edges[obeyed], op[obeyed], from_start[obeyed], met_at[obeyed])


def find_readiness(
    activity: Activity, ordering: Ordering, holds: Holds, times: Recorded, dependencies: Dependencies
) -> Readiness:
    ops = activity.ops
    met = largest_by(dependencies.op, dependencies.met_at, len(ops))
    submitted = pick(times.end, pick(ordering.nodes.entry, ops.call), -np.inf)

    call_not_held = (ops.call >= 0) & ~pick(holds.any, ops.call, False)
    found_stream_idle = call_not_held & (submitted > met)
    launch_lag = typical_lag((ops.start - submitted)[found_stream_idle], tuning.model.DEFAULT_LAUNCH_LAG_NS)
    earlier_work_ended = np.r_[-np.inf, np.maximum.accumulate(ops.end)[:-1]][: len(ops)]
    queued_alone = (earlier_work_ended <= met) & (met > submitted + tuning.model.CLOCK_SKEW_NS)
    chain_lag = typical_lag((ops.start - met)[queued_alone], tuning.model.DEFAULT_CHAIN_LAG_NS)
    prompt_ns = max(tuning.model.PROMPT_START_NS, tuning.model.PROMPT_START_RATIO * max(launch_lag, chain_lag))

    host_was_last = submitted + launch_lag >= met + chain_lag
    ready = np.minimum(np.where(host_was_last, submitted, met), ops.start)
    submission_unknown = (ops.call < 0) & (ops.start - ready > prompt_ns)
    ready[submission_unknown] = ops.start[submission_unknown]
    return Readiness(submitted, met, host_was_last, ready, submission_unknown, launch_lag, chain_lag, prompt_ns)


def typical_lag(lags: Floats, default_ns: float) -> float:
    return median_or(lags[(lags >= 0) & (lags < tuning.model.LONGEST_LAG_NS)], default_ns)
