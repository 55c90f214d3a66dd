"""Why each operation started when it did: the last of its constraints to lift, and the lag after it.

Short lags stay in the model as recorded. A long one needs a cause, or the replay leaves it out and misses.
"""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers.base.arrays import (
    Bools,
    Floats,
    Ints,
    code,
    dense,
    is_any,
    largest_by,
    mask_of,
    median_or,
    pick,
    previous_in_group,
    where,
)
from overlapcheck.analyzers.base.intervals import Intervals, Level
from overlapcheck.analyzers.diagnosis import Cause
from overlapcheck.analyzers.model.engines import Engines, device_property
from overlapcheck.analyzers.model.holds import CLOCK_SKEW_NS, Holds
from overlapcheck.analyzers.model.ordering import Edge, Edges, Node, Ordering
from overlapcheck.analyzers.model.recorded import Recorded, TimedEdges, last_to_end
from overlapcheck.analyzers.replay.simulation import FULL
from overlapcheck.analyzers.window.activity import TRANSFERS, Activity
from overlapcheck.trace.kinds import CallKind, OpKind

_LONGEST_LAG_NS = 300_000.0
_DEFAULT_CONNECTIONS = 8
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


@dataclass(frozen=True, eq=False)
class Starts:
    """By operation."""

    cause: Ints
    """A code of `Cause`. HOST_SUBMIT means that it started as soon as it was submitted."""
    waited_for: Ints
    submitted: Floats
    ready: Floats
    """When its submission, stream, events and barriers allowed it to start."""
    barges: Bools
    """It ran beside work that had filled the engine, as time slices and priorities make happen."""
    turnaround: Floats
    """From the engine falling free to its start."""
    launch_lag_ns: float
    chain_lag_ns: float


@dataclass(frozen=True, eq=False)
class _Crowding:
    blocker: Ints
    """The operation that had to leave the engine first."""
    barged: Ints
    """The operation beside which it ran all the same."""
    freer: Ints
    """The last operation to leave the engine before it started."""
    passed_over: Bools
    """The engine had room for a good part of its wait."""


def connections(activity: Activity) -> int | None:
    """CUDA_DEVICE_MAX_CONNECTIONS, where the trace shows it."""
    value = activity.trace.info.cuda_environment.get("CUDA_DEVICE_MAX_CONNECTIONS", "").strip()
    return int(value) if value.isdecimal() else None


def time_starts(
    activity: Activity, ordering: Ordering, holds: Holds, engines: Engines, times: Recorded
) -> tuple[Starts, list[TimedEdges]]:
    """The causes, and the edges into operations, markers and drains."""
    ops, nodes = activity.ops, ordering.nodes
    target_kind = nodes.kind[ordering.edges.target]
    timeless = ordering.edges[is_any(target_kind, Node.MARKER, Node.DRAIN)]
    edges = ordering.edges[(target_kind == Node.OP) & (ordering.edges.kind != Edge.SUBMIT)]
    op = nodes.op[edges.target]
    # Dependent launch and the branches of a graph let an operation start before the one ahead of it ends.
    from_start = (times.end[edges.source] > ops.start[op] + 2_000) & (nodes.op[edges.source] >= 0)
    from_start &= edges.kind == Edge.STREAM
    fired = np.where(from_start, times.start[edges.source], times.end[edges.source])
    kept = fired <= ops.start[op] + CLOCK_SKEW_NS
    edges, op, from_start, fired = edges[kept], op[kept], from_start[kept], fired[kept]

    ordered = largest_by(op, fired, len(ops))
    entry = pick(nodes.entry, ops.call)
    submitted = pick(times.end, entry, -np.inf)
    unheld = (ops.call >= 0) & ~pick(holds.any, ops.call, False)
    launch_lag = _typical_lag((ops.start - submitted)[unheld & (submitted > ordered)], 4_000)
    alone = np.r_[-np.inf, np.maximum.accumulate(ops.end)[:-1]][: len(ops)] <= ordered
    chain_lag = _typical_lag((ops.start - ordered)[alone & (ordered > submitted + CLOCK_SKEW_NS)], 2_000)
    by_host = submitted + launch_lag >= ordered + chain_lag
    prompt_ns = max(15_000.0, 4 * launch_lag, 4 * chain_lag)
    ready = np.minimum(np.where(by_host, submitted, ordered), ops.start)
    unknown = (ops.call < 0) & (ops.start - ready > prompt_ns)
    ready[unknown] = ops.start[unknown]
    delay = ops.start - ready

    crowding = _crowding(activity, engines, ready, prompt_ns)
    gradual = holds.any | activity.calls_of(CallKind.GRAPH_LAUNCH)
    in_call = pick(gradual, ops.call, False) & (ops.start <= pick(activity.calls.end, ops.call) + CLOCK_SKEW_NS)
    in_call |= mask_of(op[from_start], len(ops))
    late = delay > prompt_ns
    stalled = late & ~in_call & (crowding.barged < 0) & ((crowding.blocker < 0) | crowding.passed_over)
    inferred = [
        *_hidden_blockers(activity, ordering, engines, where(stalled), submitted, prompt_ns),
        *_engine_turns(activity, ordering, crowding, late & ~stalled),
        _after_unknown_submission(activity, ordering, where(unknown)),
    ]
    explained = (crowding.blocker >= 0) | mask_of(
        np.concatenate([nodes.op[p.edges.target] for p in inferred]), len(ops)
    )
    own_lag = np.where(in_call, delay, np.minimum(delay, max(_LONGEST_LAG_NS, 2 * prompt_ns)))

    binding = ~by_host[op] & (fired == ordered[op])
    lag = np.where(binding & ~explained[op], own_lag[op], np.minimum(chain_lag, ops.start[op] - fired))
    staged = pick(holds.staged, ops.call, False)
    usual_lag = np.where(staged, _typical_lag(delay[staged & by_host & ~explained], launch_lag), launch_lag)
    submit_lag = np.where(by_host & ~explained, own_lag, np.clip(ops.start - submitted, 0, usual_lag))

    cause, waited_for = _ordering_causes(ordering, times, edges[binding], timeless)
    cause[~explained & (own_lag < delay)] = code(Cause.UNEXPLAINED)
    blocked = where(crowding.blocker >= 0)
    cause[blocked], waited_for[blocked] = code(Cause.ENGINE), crowding.blocker[blocked]
    for part in inferred:
        for kind in np.unique(part.edges.kind):
            cause[nodes.op[part.edges.target[part.edges.kind == kind]]] = code(_CAUSES[Edge(kind)])
        waited_for[nodes.op[part.edges.target]] = nodes.op[part.edges.source]
    turnaround = np.zeros(len(ops))
    turnaround[blocked] = np.maximum(ops.start[blocked] - ops.end[crowding.blocker[blocked]], 0)
    starts = Starts(cause, waited_for, submitted, ready, crowding.barged >= 0, turnaround, launch_lag, chain_lag)
    # A synchronous copy takes no stream, so it keeps its turn until it is made asynchronous.
    streamless = pick(activity.calls_of(CallKind.COPY_SYNC) & holds.by_copy, ops.call, False)[op]
    streamless &= (edges.kind == Edge.STREAM) & ~from_start
    return starts, [
        TimedEdges(timeless, np.zeros(len(timeless)), np.zeros(len(timeless), np.bool_)),
        TimedEdges(edges, lag, from_start),
        TimedEdges.of(entry, nodes.of_op, Edge.SUBMIT, submit_lag),
        TimedEdges.of(edges.source[streamless], edges.target[streamless], Edge.WAIT, lag[streamless]),
        *inferred,
        _shared_queues(activity, ordering),
    ]


def _typical_lag(lags: Floats, default_ns: float) -> float:
    return median_or(lags[(lags >= 0) & (lags < _LONGEST_LAG_NS)], default_ns)


def _crowding(activity: Activity, engines: Engines, ready: Floats, prompt_ns: float) -> _Crowding:
    ops = activity.ops
    blocker, barged, last_to_leave = np.full((3, len(ops)), -1, np.int32)
    passed_over = np.zeros(len(ops), np.bool_)
    for engine in range(len(engines.opposite)):
        mine = where(engines.engine == engine)
        start, end, slots = ops.start[mine], ops.end[mine], engines.slots[mine]
        reach = np.r_[-np.inf, np.maximum.accumulate(end)[:-1]] if len(mine) else end
        met = where(reach > ready[mine])
        if not len(met):
            continue
        used = Level.of(start, end, slots)
        began, asked, room = start[met], ready[mine[met]], FULL - slots[met]
        furthest = np.maximum.accumulate(np.where(end > reach, np.arange(len(mine)), 0))[met - 1]
        crowded = (used.just_before(began) > room) & (reach[met] > began)
        # The next kernel starts while the last wave of this one drains; that is still taking turns.
        brief = reach[met] - began <= 0.03 * np.maximum((end - start)[met], (end - start)[furthest])
        brief &= began - asked > prompt_ns
        by_end = np.argsort(end, kind="stable")
        freer = pick(by_end, np.searchsorted(end[by_end], began, "right") - 1)
        freer[freer == met] = -1
        freed = pick(end, freer, -np.inf)
        after_turn = (freed > asked) & (began - freed <= _LONGEST_LAG_NS) & (used.just_before(freed) > room)
        blocker[mine[met]] = pick(
            mine, np.where(crowded, np.where(brief, furthest, -1), np.where(after_turn, freer, -1))
        )
        barged[mine[met]] = pick(mine, np.where(crowded & ~brief, furthest, -1))
        last_to_leave[mine[met]] = pick(mine, freer)
        wait = began - asked
        idle = wait - Intervals.union(start, end, prompt_ns).within(asked, began)
        samples = sum(used.at(asked + part * wait) <= room for part in (0.2, 0.5, 0.8))
        passed_over[mine[met]] = (idle > np.maximum(2 * prompt_ns, 0.03 * wait)) | (samples >= 2)
    return _Crowding(blocker, barged, last_to_leave, passed_over)


def _after(
    activity: Activity, ordering: Ordering, ahead: Ints, among: Ints, kind: Edge, from_start: bool = False
) -> TimedEdges:
    """Ties each of these operations to the one `ahead` of it, with the recorded lag."""
    ops, of_op = activity.ops, ordering.nodes.of_op
    among = among[pick(ops.start, ahead[among], np.inf) < ops.start[among]] if kind == Edge.ENGINE else among
    lag = ops.start[among] - pick(ops.start if from_start else ops.end, ahead[among])
    if kind != Edge.ENGINE:
        return TimedEdges.of(pick(of_op, ahead[among]), of_op[among], kind, lag, from_start)
    # An engine can take later submissions first. Such an edge still runs forwards in time, so it closes no cycle.
    edges = Edges(of_op[ahead[among]], of_op[among], np.full(len(among), kind, np.int8))
    return TimedEdges(edges, lag, np.full(len(among), from_start))


def _engine_turns(activity: Activity, ordering: Ordering, crowding: _Crowding, late: Bools) -> list[TimedEdges]:
    """Keeps the recorded turn where the replay cannot work it out: beside a full engine, and between processes."""
    ops = activity.ops
    foreign = (crowding.blocker >= 0) & (pick(ops.process, crowding.blocker) != ops.process)
    running = np.where(foreign & (pick(ops.end, crowding.blocker) > ops.start), crowding.blocker, crowding.barged)
    tied = late & (foreign | (running >= 0))
    by_end = pick(ops.end, crowding.freer, -np.inf) > pick(ops.start, running, -np.inf)
    return [
        _after(activity, ordering, crowding.freer, where(tied & by_end), Edge.ENGINE),
        _after(activity, ordering, running, where(tied & ~by_end), Edge.ENGINE, from_start=True),
    ]


def _after_unknown_submission(activity: Activity, ordering: Ordering, among: Ints) -> TimedEdges:
    """An operation without its call keeps its distance from the GPU's previous work."""
    ahead = np.full(len(activity.ops), -1, np.int32)
    ahead[among] = last_to_end(activity, activity.ops.process[among], activity.ops.start[among])
    return _after(activity, ordering, ahead, among, Edge.HANDOFF)


def _hidden_blockers(
    activity: Activity, ordering: Ordering, engines: Engines, stalled: Ints, submitted: Floats, prompt_ns: float
) -> list[TimedEdges]:
    """For operations that waited with nothing in their way, earlier work on another stream that set them off."""
    if not len(stalled):
        return []
    ops, streams, node = activity.ops, activity.streams, ordering.nodes.of_op
    copy, context = activity.ops_of(*TRANSFERS), streams.context[ops.stream]

    def could_block(ahead: Ints) -> Bools:
        elsewhere = (ops.stream[ahead] != ops.stream[stalled]) & (context[ahead] == context[stalled])
        return np.asarray((ahead >= 0) & elsewhere & (node[ahead] < node[stalled]))

    # A hardware queue hands out work in order: behind a stalled head, the next starts together with it.
    with_head = np.full(len(ops), -1, np.int32)
    for distance in (*range(-8, 0), *range(1, 4)):
        ahead = np.clip(stalled + distance, 0, len(ops) - 1)
        together = np.abs(ops.start[stalled] - ops.start[ahead]) <= prompt_ns
        head = could_block(ahead) & together & (ops.start[ahead] - submitted[ahead] > prompt_ns)
        head &= (copy[ahead] == copy[stalled]) & (node[ahead] > pick(node, with_head[stalled]))
        with_head[stalled[head]] = ahead[head]
    behind = np.full(len(ops), -1, np.int32)
    ahead = last_to_end(activity, ops.process[stalled], ops.start[stalled])
    soon = ops.start[stalled] - ops.end[ahead] <= 4 * prompt_ns
    behind[stalled] = np.where(could_block(ahead) & soon & (with_head[stalled] < 0), ahead, -1)

    used = np.bincount(streams.context[np.unique(ops.stream)], minlength=int(streams.context.max()) + 1)[context]
    limit = connections(activity)
    aliased = used > (limit or _DEFAULT_CONNECTIONS)
    unknown_edge = mask_of(activity.calls.stream[ordering.unresolved], len(streams.id))[ops.stream]
    unknown_edge |= np.isin(
        ops.process, activity.calls.process[ordering.unresolved[activity.calls.stream[ordering.unresolved] < 0]]
    )
    few_engines = device_property(activity, "copy_engines") < 2
    parts = []
    for ahead, from_start in ((with_head, True), (behind, False)):
        copies = copy & pick(copy, ahead, False)
        queue = aliased | (from_start and limit is None) & (engines.slots < 1)
        kinds = np.select(
            [unknown_edge, copies & (few_engines | ~aliased), queue],
            [Edge.EVENT, Edge.COPY_ORDER, Edge.QUEUE],
            Edge.ENGINE,
        )
        for kind in np.unique(kinds[ahead >= 0]):
            parts.append(
                _after(activity, ordering, ahead, where((ahead >= 0) & (kinds == kind)), Edge(kind), from_start)
            )
    return parts


def _shared_queues(activity: Activity, ordering: Ordering) -> TimedEdges:
    """Where the trace names hardware queues, a kernel cannot start before the one ahead of it in its queue."""
    ops, node = activity.ops, ordering.nodes.of_op
    queue = np.zeros(len(ops), np.int32) if connections(activity) == 1 else activity.op_column("queue")
    kernels = where(activity.ops_of(OpKind.KERNEL) & (queue >= 0))
    kernels = kernels[np.argsort(node[kernels], kind="stable")]
    channel = dense(activity.streams.context[ops.stream[kernels]], queue[kernels])
    ahead = pick(kernels, previous_in_group(channel))
    shared = (ahead >= 0) & (ops.stream[ahead] != ops.stream[kernels]) & (ops.start[ahead] <= ops.start[kernels])
    return TimedEdges.of(node[ahead[shared]], node[kernels[shared]], Edge.QUEUE, from_start=True)


def _ordering_causes(ordering: Ordering, times: Recorded, binding: Edges, timeless: Edges) -> tuple[Ints, Ints]:
    """Follows each operation's binding edge back through markers, to an operation or to the host."""
    nodes = ordering.nodes
    because, through = np.full(len(nodes), -1, np.int32), np.full(len(nodes), Edge.SUBMIT, np.int8)
    for edges in (timeless[times.end[timeless.source] >= times.end[timeless.target]], binding):
        because[edges.target], through[edges.target] = edges.source, edges.kind
    node, kind = because[nodes.of_op], through[nodes.of_op]
    following = where(pick(nodes.kind, node) == Node.MARKER)
    while len(following):
        step = through[node[following]]
        kind[following] = np.where(is_any(step, Edge.SUBMIT, Edge.EVENT, Edge.BARRIER), step, kind[following])
        node[following] = because[node[following]]
        following = following[pick(nodes.kind, node[following]) == Node.MARKER]
    codes = np.zeros(len(Edge), np.int8)
    codes[list(_CAUSES)] = [code(cause) for cause in _CAUSES.values()]
    return codes[kind], pick(nodes.op, node)
