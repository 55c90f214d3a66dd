"""What ties streams together although CUDA promises no order: hardware queues, copy engines that keep order, and the
one thread that runs host functions."""

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Ints, dense, mask_of, pick, previous_in_group, where
from overlapcheck.analyzers.base.ids import OpIds
from overlapcheck.analyzers.model.engine_turns import edges_from_ahead
from overlapcheck.analyzers.model.engines import Engines, device_property
from overlapcheck.analyzers.model.ordering import Edge, Ordering
from overlapcheck.analyzers.model.readiness import Readiness
from overlapcheck.analyzers.model.recorded import TimedEdges, last_to_end
from overlapcheck.analyzers.window.activity import TRANSFERS, Activity
from overlapcheck.trace.kinds import OpKind

_DEFAULT_CONNECTIONS = 8


def connections(activity: Activity) -> int | None:
    """CUDA_DEVICE_MAX_CONNECTIONS, where the trace shows it."""
    value = activity.trace.info.cuda_environment.get("CUDA_DEVICE_MAX_CONNECTIONS", "").strip()
    return int(value) if value.isdecimal() else None


def named_queue_edges(activity: Activity, ordering: Ordering) -> TimedEdges:
    """Where the trace names hardware queues, a kernel cannot start before the one ahead of it in its queue."""
    ops, node = activity.ops, ordering.nodes.of_op
    queue = np.zeros(len(ops), np.int32) if connections(activity) == 1 else activity.op_column("queue")
    kernels = where(activity.ops_of(OpKind.KERNEL) & (queue >= 0))
    kernels = kernels[np.argsort(node[kernels], kind="stable")]
    channel = dense(activity.streams.context[ops.stream[kernels]], queue[kernels])
    ahead = pick(kernels, previous_in_group(channel))
    shared = (ahead >= 0) & (ops.stream[ahead] != ops.stream[kernels]) & (ops.start[ahead] <= ops.start[kernels])
    return TimedEdges.of(node[ahead[shared]], node[kernels[shared]], Edge.QUEUE, from_start=True)


def host_function_edges(activity: Activity, ordering: Ordering, readiness: Readiness) -> TimedEdges:
    """The driver runs a process's host functions one at a time, in the order in which they become ready."""
    ops = activity.ops
    functions = where(activity.ops_of(OpKind.HOST_FUNCTION))
    ahead = np.full(len(ops), -1, np.int32)
    ahead[functions] = pick(functions, previous_in_group(ops.process[functions]))
    freed_at = pick(ops.end, ahead[functions], -np.inf)
    handover_ns = ops.start[functions] - freed_at
    queued = (readiness.ready[functions] < freed_at) & (handover_ns >= 0)
    queued &= handover_ns < tuning.model.HOST_FUNCTION_HANDOVER_NS
    return edges_from_ahead(activity, ordering, ahead, functions[queued], Edge.ENGINE)


def hidden_blocker_edges(
    activity: Activity, ordering: Ordering, engines: Engines, readiness: Readiness, stalled: OpIds
) -> list[TimedEdges]:
    """For operations that waited with nothing in their way, earlier work on another stream that set them off."""
    if not len(stalled):
        return []
    head = _started_with_queue_head(activity, ordering, readiness, stalled)
    ended = _started_after_an_end(activity, ordering, readiness, stalled[head[stalled] < 0])

    is_copy = activity.ops_of(*TRANSFERS)
    limit = connections(activity)
    more_streams_than_queues = _streams_in_context(activity) > (limit or _DEFAULT_CONNECTIONS)
    copies_keep_order = (device_property(activity, "copy_engines") < 2) | ~more_streams_than_queues
    # A script can lower the number of queues unseen. A narrow kernel that starts with a stalled head betrays it.
    queues_may_be_fewer = (engines.slots < 1) & (limit is None)
    may_await_event = _waits_for_unknown_event(activity, ordering)
    parts = []
    for ahead, from_start, shares_queue in (
        (head, True, more_streams_than_queues | queues_may_be_fewer),
        (ended, False, more_streams_than_queues),
    ):
        copy_behind_copy = is_copy & pick(is_copy, ahead, False)
        kinds = np.select(
            [may_await_event, copy_behind_copy & copies_keep_order, shares_queue],
            [Edge.EVENT, Edge.COPY_ORDER, Edge.QUEUE],
            Edge.ENGINE,
        )
        for kind in np.unique(kinds[ahead >= 0]):
            followers = where((ahead >= 0) & (kinds == kind))
            parts.append(edges_from_ahead(activity, ordering, ahead, followers, Edge(kind), from_start))
    return parts


def _started_with_queue_head(activity: Activity, ordering: Ordering, readiness: Readiness, stalled: OpIds) -> OpIds:
    """By operation. A hardware queue hands out work in order: behind a stalled head, the next starts with it."""
    ops, node, is_copy = activity.ops, ordering.nodes.of_op, activity.ops_of(*TRANSFERS)
    head = np.full(len(ops), -1, np.int32)
    # Each of the other queues can start an operation in between, and the head can have the later timestamp.
    for distance in (*range(-_DEFAULT_CONNECTIONS, 0), 1, 2, 3):
        other = np.clip(stalled + distance, 0, len(ops) - 1)
        together = np.abs(ops.start[stalled] - ops.start[other]) <= readiness.prompt_ns
        waited_too = ops.start[other] - readiness.submitted[other] > readiness.prompt_ns
        same_sort = is_copy[other] == is_copy[stalled]
        nearest_so_far = node[other] > pick(node, head[stalled])
        found = _could_block(activity, ordering, other, stalled) & together & waited_too & same_sort & nearest_so_far
        head[stalled[found]] = other[found]
    return head


def _started_after_an_end(activity: Activity, ordering: Ordering, readiness: Readiness, stalled: OpIds) -> OpIds:
    """By operation: the one on another stream that ended just before it started."""
    ops = activity.ops
    last = last_to_end(activity, ops.process[stalled], ops.start[stalled])
    just_before = ops.start[stalled] - ops.end[last] <= tuning.model.PROMPT_START_RATIO * readiness.prompt_ns
    ended = np.full(len(ops), -1, np.int32)
    ended[stalled] = np.where(_could_block(activity, ordering, last, stalled) & just_before, last, -1)
    return ended


def _could_block(activity: Activity, ordering: Ordering, ahead: OpIds, stalled: OpIds) -> Bools:
    """Whether each was submitted earlier than the stalled one beside it, to another stream of its context."""
    stream, context, node = activity.ops.stream, activity.streams.context, ordering.nodes.of_op
    elsewhere = (stream[ahead] != stream[stalled]) & (context[stream[ahead]] == context[stream[stalled]])
    return np.asarray((ahead >= 0) & elsewhere & (node[ahead] < node[stalled]))


def _streams_in_context(activity: Activity) -> Ints:
    """By operation: how many streams of its context have work."""
    context, stream = activity.streams.context, activity.ops.stream
    return np.bincount(context[np.unique(stream)], minlength=int(context.max()) + 1)[context[stream]]


def _waits_for_unknown_event(activity: Activity, ordering: Ordering) -> Bools:
    """By operation: its stream, or an unnamed stream of its process, waits for something that the trace lacks."""
    calls, ops = activity.calls, activity.ops
    stream = calls.stream[ordering.unresolved]
    on_its_stream = mask_of(stream, len(activity.streams.id))[ops.stream]
    return on_its_stream | np.isin(ops.process, calls.process[ordering.unresolved[stream < 0]])
