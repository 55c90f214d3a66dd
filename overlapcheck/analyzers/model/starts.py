"""Why each operation started when it did: the last of its constraints to lift, and the lag after it.

Short lags stay in the model as recorded. A long one needs a cause, or the replay leaves it out and misses.
"""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, code, is_any, mask_of, pick, where
from overlapcheck.analyzers.base.ids import OpIds
from overlapcheck.analyzers.diagnosis import Cause
from overlapcheck.analyzers.model.engine_turns import (
    EngineTurns,
    edges_from_ahead,
    find_engine_turns,
    recorded_turn_edges,
)
from overlapcheck.analyzers.model.engines import Engines
from overlapcheck.analyzers.model.hardware_queues import hidden_blocker_edges, host_function_edges, named_queue_edges
from overlapcheck.analyzers.model.holds import Holds
from overlapcheck.analyzers.model.ordering import Edge, Edges, Node, Ordering
from overlapcheck.analyzers.model.readiness import (
    Dependencies,
    Readiness,
    find_dependencies,
    find_readiness,
    typical_lag,
)
from overlapcheck.analyzers.model.recorded import Recorded, TimedEdges, last_to_end
from overlapcheck.analyzers.window.activity import Activity
from overlapcheck.trace.kinds import CallKind
from overlapcheck.trace.ranks import TIME_SLICED

_CAUSES = {
    Edge.SUBMIT: Cause.HOST_SUBMIT,
    Edge.STREAM: Cause.STREAM,
    Edge.EVENT: Cause.EVENT,
    Edge.BARRIER: Cause.BARRIER,
    Edge.QUEUE: Cause.QUEUE,
    Edge.COPY_ORDER: Cause.QUEUE,
    Edge.ENGINE: Cause.ENGINE,
    Edge.HANDOFF: Cause.UNEXPLAINED,
}
_CAUSE_CODES = np.array([code(_CAUSES[kind]) if kind in _CAUSES else 0 for kind in Edge], np.int8)


@dataclass(frozen=True, eq=False)
class Starts:
    """By operation."""

    cause: Ints
    """A code of `Cause`. HOST_SUBMIT means that it started as soon as it was submitted."""
    waited_for: OpIds
    submitted: Floats
    ready: Floats
    """When its submission, stream, events and barriers allowed it to start."""
    skips_queue: Bools
    """It ran beside work that had filled the engine, as time slices and priorities make happen."""
    turnaround: Floats
    """From the engine falling free to its start."""
    launch_lag_ns: float
    chain_lag_ns: float


@dataclass(frozen=True, eq=False)
class _Delays:
    """The time from each operation's being ready to its start. The arrays are by operation."""

    inferred: list[TimedEdges]
    """Edges that CUDA does not guarantee, and that account for a delay."""
    explained: Bools
    """A busy engine or one of those edges accounts for it, so the replay works it out afresh."""
    recorded_ns: Floats
    kept_ns: Floats
    """What the replay keeps of it where nothing explains it."""


def time_starts(
    activity: Activity, ordering: Ordering, holds: Holds, engines: Engines, times: Recorded
) -> tuple[Starts, list[TimedEdges]]:
    """The causes, and the edges into operations, markers and drains."""
    dependencies = find_dependencies(activity, ordering, times)
    readiness = find_readiness(activity, ordering, holds, times, dependencies)
    turns = find_engine_turns(activity, engines, readiness)
    handed_over_late = _handed_over_late(activity, holds, dependencies)
    delays = _explain_delays(activity, ordering, engines, readiness, turns, handed_over_late)

    waiting = dependencies.op
    decisive = ~readiness.host_was_last[waiting] & (dependencies.met_at == readiness.dependencies_met[waiting])
    into_markers = ordering.edges[is_any(ordering.nodes.kind[ordering.edges.target], Node.MARKER, Node.DRAIN)]
    guaranteed_causes = _guaranteed_causes(ordering, times, dependencies.edges[decisive], into_markers)
    cause, waited_for = _with_delay_causes(ordering, guaranteed_causes, turns, delays)
    starts = Starts(
        cause=cause,
        waited_for=waited_for,
        submitted=readiness.submitted,
        ready=readiness.ready,
        skips_queue=turns.ran_beside >= 0,
        turnaround=np.maximum(activity.ops.start - pick(activity.ops.end, turns.blocker, np.inf), 0),
        launch_lag_ns=readiness.launch_lag_ns,
        chain_lag_ns=readiness.chain_lag_ns,
    )
    dependency_edges = _dependency_edges(activity, dependencies, decisive, readiness, delays)
    return starts, [
        TimedEdges.from_end(into_markers, np.zeros(len(into_markers))),
        dependency_edges,
        _submission_edges(activity, ordering, holds, readiness, delays),
        _synchronous_copy_turns(activity, holds, dependencies.op, dependency_edges),
        *delays.inferred,
        named_queue_edges(activity, ordering),
    ]


def _handed_over_late(activity: Activity, holds: Holds, dependencies: Dependencies) -> Bools:
    """By operation: its delay is its own, since its call was still feeding it to the GPU, or it is a graph's branch."""
    ops = activity.ops
    feeds_gradually = holds.any | activity.calls_of(CallKind.GRAPH_LAUNCH)
    during_call = ops.start <= pick(activity.calls.end, ops.call) + tuning.model.CLOCK_SKEW_NS
    overlaps_its_stream = mask_of(dependencies.op[dependencies.from_start], len(ops))
    return (pick(feeds_gradually, ops.call, False) & during_call) | overlaps_its_stream


def _explain_delays(
    activity: Activity,
    ordering: Ordering,
    engines: Engines,
    readiness: Readiness,
    turns: EngineTurns,
    handed_over_late: Bools,
) -> _Delays:
    delay = activity.ops.start - readiness.ready
    late = delay > readiness.prompt_ns
    waited_for_engine = (turns.ran_beside >= 0) | ((turns.blocker >= 0) & ~turns.had_room)
    stalled = late & ~handed_over_late & ~waited_for_engine
    in_turn = host_function_edges(activity, ordering, readiness)
    took_its_turn = mask_of(ordering.nodes.op[in_turn.edges.target], len(delay))
    inferred = [
        in_turn,
        *hidden_blocker_edges(activity, ordering, engines, readiness, where(stalled & ~took_its_turn)),
        *recorded_turn_edges(activity, ordering, turns, late & ~stalled),
        _unknown_submission_edges(activity, ordering, where(readiness.submission_unknown)),
    ]
    followers = np.concatenate([ordering.nodes.op[part.edges.target] for part in inferred])
    explained = (turns.blocker >= 0) | mask_of(followers, len(delay))
    longest_ns = max(tuning.model.LONGEST_LAG_NS, 2 * readiness.prompt_ns)
    if (activity.trace.devices["sharing"] == TIME_SLICED).any():  # other ranks took their turns in any lag
        longest_ns = np.inf
    return _Delays(inferred, explained, delay, np.where(handed_over_late, delay, np.minimum(delay, longest_ns)))


def _unknown_submission_edges(activity: Activity, ordering: Ordering, without_call: OpIds) -> TimedEdges:
    """An operation without its call keeps its distance from the GPU's previous work."""
    ops = activity.ops
    ahead = np.full(len(ops), -1, np.int32)
    ahead[without_call] = last_to_end(activity, ops.process[without_call], ops.start[without_call])
    return edges_from_ahead(activity, ordering, ahead, without_call, Edge.HANDOFF)


def _dependency_edges(
    activity: Activity, dependencies: Dependencies, decisive: Bools, readiness: Readiness, delays: _Delays
) -> TimedEdges:
    """The dependency that decided a start carries the recorded lag. The others get the usual one."""
    op = dependencies.op
    usual_lag = np.minimum(readiness.chain_lag_ns, activity.ops.start[op] - dependencies.met_at)
    lag = np.where(decisive & ~delays.explained[op], delays.kept_ns[op], usual_lag)
    return TimedEdges(dependencies.edges, lag, dependencies.from_start)


def _submission_edges(
    activity: Activity, ordering: Ordering, holds: Holds, readiness: Readiness, delays: _Delays
) -> TimedEdges:
    """A submission that decided a start carries the recorded lag. The others get the usual one."""
    ops, nodes = activity.ops, ordering.nodes
    decisive = readiness.host_was_last & ~delays.explained
    staged = pick(holds.staged, ops.call, False)
    staging_lag = typical_lag(delays.recorded_ns[staged & decisive], readiness.launch_lag_ns)
    usual_lag = np.clip(ops.start - readiness.submitted, 0, np.where(staged, staging_lag, readiness.launch_lag_ns))
    lag = np.where(decisive, delays.kept_ns, usual_lag)
    return TimedEdges.of(pick(nodes.entry, ops.call), nodes.of_op, Edge.SUBMIT, lag)


def _synchronous_copy_turns(activity: Activity, holds: Holds, waiting: OpIds, timed: TimedEdges) -> TimedEdges:
    """`cudaMemcpy` takes no stream, so it also follows earlier work for the reason that it is synchronous."""
    synchronous = pick(activity.calls_of(CallKind.COPY_SYNC) & holds.by_copy, activity.ops.call, False)
    turns = synchronous[waiting] & (timed.edges.kind == Edge.STREAM) & ~timed.from_start
    return TimedEdges.of(timed.edges.source[turns], timed.edges.target[turns], Edge.WAIT, timed.lag[turns])


def _guaranteed_causes(ordering: Ordering, times: Recorded, decisive: Edges, into_markers: Edges) -> tuple[Ints, OpIds]:
    """Follows each operation's decisive edge back through markers, to an operation or to the host."""
    nodes = ordering.nodes
    source, edge_kind = np.full(len(nodes), -1, np.int32), np.full(len(nodes), Edge.SUBMIT, np.int8)
    decides_marker = times.end[into_markers.source] >= times.end[into_markers.target]
    for edges in (into_markers[decides_marker], decisive):
        source[edges.target], edge_kind[edges.target] = edges.source, edges.kind
    node, kind = source[nodes.of_op], edge_kind[nodes.of_op]
    at_marker: OpIds = where(pick(nodes.kind, node) == Node.MARKER)
    while len(at_marker):
        further = edge_kind[node[at_marker]]
        kind[at_marker] = np.where(is_any(further, Edge.SUBMIT, Edge.EVENT, Edge.BARRIER), further, kind[at_marker])
        node[at_marker] = source[node[at_marker]]
        at_marker = at_marker[pick(nodes.kind, node[at_marker]) == Node.MARKER]
    return _CAUSE_CODES[kind], pick(nodes.op, node)


def _with_delay_causes(
    ordering: Ordering, guaranteed: tuple[Ints, OpIds], turns: EngineTurns, delays: _Delays
) -> tuple[Ints, OpIds]:
    """What held an operation after it was ready replaces what made it ready."""
    cause, waited_for = (array.copy() for array in guaranteed)
    cause[~delays.explained & (delays.kept_ns < delays.recorded_ns)] = code(Cause.UNEXPLAINED)
    blocked = where(turns.blocker >= 0)
    cause[blocked], waited_for[blocked] = code(Cause.ENGINE), turns.blocker[blocked]
    for part in delays.inferred:
        followers = ordering.nodes.op[part.edges.target]
        cause[followers], waited_for[followers] = _CAUSE_CODES[part.edges.kind], ordering.nodes.op[part.edges.source]
    return cause, waited_for
