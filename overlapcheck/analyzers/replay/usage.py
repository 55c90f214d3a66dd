"""How busy each engine was, and what each of its idle stretches waited for."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, code, is_any, mask_of, pick, where
from overlapcheck.analyzers.base.ids import OpIds
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.diagnosis import Cause, DeviceSummary, EngineUse, Lane
from overlapcheck.analyzers.model.engines import LANES
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.steps import Steps
from overlapcheck.analyzers.window.activity import KERNELS, MEMORY_CALLS, TRANSFERS, WAITS
from overlapcheck.trace.kinds import OpKind

COPIES = (*TRANSFERS, OpKind.DEVICE_COPY, OpKind.PEER_COPY, OpKind.HOST_COPY, OpKind.UNKNOWN_COPY)
_CAUSES = list(Cause)


_HOST_CAUSES = (Cause.HOST_WAIT, Cause.HOST_COPY, Cause.HOST_MEMORY, Cause.HOST_BUSY)


@dataclass(frozen=True, eq=False)
class Usage:
    devices: tuple[DeviceSummary, ...]
    idle: pl.DataFrame
    """Every idle stretch with its main cause and its parts. See `Timeline.idle`."""
    calls: pl.DataFrame
    """See `Timeline.calls`."""
    causes: Ints
    """By operation: why it started no earlier. For one that waited for its submission, what the host was doing."""


def measure_usage(model: Model, steps: Steps) -> Usage:
    ops, host = model.ops, _HostStates(model)
    summaries, stretches, causes = [], [], model.starts.cause.copy()
    for device in np.unique(ops.device[ops.instance >= 0]).tolist():
        on_device = (ops.device == device) & (ops.instance >= 0)
        window = _device_window(model, steps, on_device)
        engines = []
        for lane in (Lane.UPLOAD, Lane.COMPUTE, Lane.DOWNLOAD, Lane.DEVICE_COPY, Lane.COMMUNICATION):
            in_lane = on_device & model.activity.ops_of(*(kind for kind, its in LANES.items() if its == lane))
            if in_lane.any():
                idle = window.without(_busy(model, in_lane))
                totals, main_cause, next_op, parts = _idle_causes(model, host, idle, where(in_lane))
                host_was_late = is_any(main_cause, *_HOST_CAUSES) & is_any(causes[next_op], Cause.HOST_SUBMIT)
                causes[next_op[host_was_late]] = main_cause[host_was_late]
                engines.append(EngineUse(lane, round(window.total_ns - idle.total_ns), totals))
                stretches.append(_stretches(model, device, lane, idle, main_cause).hstack(parts))
        summaries.append(_summary(model, device, on_device, window, tuple(engines)))
    if not stretches:  # host functions alone
        none, no_codes = np.empty(0), np.empty(0, np.int8)
        empty = _stretches(model, 0, Lane.COMPUTE, Intervals(none, none), no_codes)
        stretches = [empty.hstack(_parts(no_codes, none, none, no_codes, no_codes))]
    return Usage(tuple(summaries), pl.concat(stretches), host.table(), causes)


def _device_window(model: Model, steps: Steps, on_device: Bools) -> Intervals:
    """The instances of the threads that use a device, and the time between them."""
    uses_device = mask_of(model.tracks[model.ops.instance[on_device]], model.instances)[model.tracks]
    window = steps.covered(where(uses_device))
    earliest = min(model.ops.start[on_device].min(), window.start[0])  # GPU clocks can run a little ahead
    return Intervals(np.r_[earliest, window.start[1:]], window.end)


def _busy(model: Model, mask: Bools) -> Intervals:
    return Intervals.union(model.ops.start[mask], model.ops.end[mask])


def _summary(
    model: Model, device: int, on_device: Bools, window: Intervals, engines: tuple[EngineUse, ...]
) -> DeviceSummary:
    def of_kind(*kinds: OpKind) -> Bools:
        return on_device & model.activity.ops_of(*kinds)

    kernels, copies = _busy(model, of_kind(*KERNELS)), _busy(model, of_kind(*COPIES))
    communication, hidden_ns = _busy(model, of_kind(OpKind.COMMUNICATION)), 0.0
    if communication.total_ns:
        hidden_ns = communication.shared_ns(_busy(model, of_kind(OpKind.KERNEL, OpKind.GRAPH)))
    return DeviceSummary(
        device=device,
        name=dict(model.trace.devices.select("device", "name").iter_rows()).get(device) or f"GPU {device}",
        kernels=int(np.count_nonzero(of_kind(*KERNELS))),
        copies=int(np.count_nonzero(of_kind(*COPIES))),
        kernel_busy_ns=round(kernels.total_ns),
        copy_busy_ns=round(copies.total_ns),
        overlap_ns=round(kernels.shared_ns(copies)),
        window_ns=round(window.total_ns),
        idle_ns=round(window.total_ns - window.shared_ns(_busy(model, on_device))),
        communication_ns=round(communication.total_ns),
        exposed_communication_ns=round(communication.total_ns - hidden_ns),
        engines=engines,
    )


def enum_column(name: str, codes: Ints, members: type[Cause] | type[Lane]) -> pl.Series:
    return pl.Series(name, [member.value for member in members], pl.Enum(members)).gather(codes)


def _stretches(model: Model, device: int, lane: Lane, idle: Intervals, cause: Ints) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "device": np.full(len(cause), device, np.int32),
            "lane": enum_column("lane", np.full(len(cause), code(lane), np.int8), Lane),
            "start_ns": idle.start.astype(np.int64) + model.activity.origin_ns,
            "end_ns": idle.end.astype(np.int64) + model.activity.origin_ns,
            "cause": enum_column("cause", cause, Cause),
        }
    )


def _parts(worker: Ints, for_host: Floats, for_order: Floats, order_cause: Ints, last_cause: Ints) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "worker": worker.astype(np.int32),
            "for_host_ns": for_host.astype(np.float32),  # single precision, as there can be millions
            "for_order_ns": for_order.astype(np.float32),
            "order_cause": enum_column("order_cause", order_cause, Cause),
            "last_cause": enum_column("last_cause", last_cause, Cause),
        }
    )


class _HostStates:
    """When a worker's submitting threads were in each kind of call. Each state includes those before it."""

    def __init__(self, model: Model) -> None:
        calls, activity = model.calls, model.activity
        waiting = activity.calls_of(*WAITS) | model.holds.launch_blocking | model.holds.backpressure
        copying = waiting | model.holds.by_copy
        allocating = copying | activity.calls_of(*MEMORY_CALLS)
        self._model = model
        self._submits = mask_of(calls.thread[calls.op >= 0], int(calls.thread.max()) + 1)[calls.thread]
        self._states = (
            (Cause.HOST_WAIT, waiting),
            (Cause.HOST_COPY, copying),
            (Cause.HOST_MEMORY, allocating),
            (Cause.HOST_SUBMIT, np.ones(len(calls), np.bool_)),
        )

    def table(self) -> pl.DataFrame:
        calls = self._model.calls
        cause = np.zeros(len(calls), np.int8)
        for state_cause, state in reversed(self._states):
            cause[state] = code(state_cause)
        shown = self._submits & (calls.row >= 0)
        worker = self._model.siblings.worker[shown].astype(np.int32)
        return pl.DataFrame(
            {"call": calls.row[shown], "worker": worker, "cause": enum_column("cause", cause[shown], Cause)}
        )

    def split(self, worker: Ints, start: Floats, end: Floats) -> Iterator[tuple[Cause, Floats]]:
        calls, so_far = self._model.calls, np.zeros(len(start))
        workers = np.unique(worker)
        for cause, state in self._states:
            in_state = np.zeros(len(start))
            for number in workers:
                theirs, mine = state & self._submits & (self._model.siblings.worker == number), worker == number
                if theirs.any():
                    in_state[mine] = Intervals.union(calls.start[theirs], calls.end[theirs]).within(
                        start[mine], end[mine]
                    )
            yield cause, in_state - so_far
            so_far = in_state
        yield Cause.HOST_BUSY, end - start - so_far


def _idle_causes(
    model: Model, host: _HostStates, idle: Intervals, lane: OpIds
) -> tuple[dict[Cause, int], Ints, OpIds, pl.DataFrame]:
    """An idle stretch waits for the operation that ends it: first for the host to submit it, then for its stream."""
    ops, starts = model.ops, model.starts
    following = np.searchsorted(ops.start[lane], idle.end, "left")
    op = lane[np.minimum(following, len(lane) - 1)]
    ended = ops.start[op] == idle.end
    stop = np.where(ended, idle.end, idle.start)
    submitted = np.clip(starts.submitted[op], idle.start, stop).round()
    ready = np.clip(starts.ready[op], submitted, stop).round()
    cause, orphan = starts.cause[op], ops.call[op] < 0
    ordered = np.where(is_any(cause, Cause.EVENT, Cause.BARRIER), cause, code(Cause.STREAM))
    ordered[orphan & is_any(cause, Cause.UNEXPLAINED, Cause.HOST_SUBMIT)] = code(Cause.UNEXPLAINED)
    late = np.where(
        is_any(cause, Cause.QUEUE, Cause.ENGINE, Cause.UNEXPLAINED, Cause.EVENT), cause, code(Cause.LATENCY)
    )
    late[pick(model.holds.staged, ops.call[op], False) & (late == code(Cause.LATENCY))] = code(Cause.HOST_COPY)

    def parts() -> Iterator[tuple[Ints | int, Floats]]:
        for state, time in host.split(model.siblings.op_worker[op], idle.start, submitted):
            yield code(state), time
        yield from ((ordered, ready - submitted), (late, stop - ready), (code(Cause.NO_WORK), idle.end - stop))

    totals, main, longest = np.zeros(len(_CAUSES)), np.zeros(len(op), np.int8), np.zeros(len(op))
    for causes, time in parts():
        if isinstance(causes, int):
            totals[causes] += time.sum()
        else:
            totals += np.bincount(causes, time, len(_CAUSES))
        np.copyto(main, causes, "unsafe", time > longest)
        np.maximum(longest, time, out=longest)
    by_cause = {_CAUSES[n]: round(totals[n]) for n in np.argsort(-totals, kind="stable") if round(totals[n])}
    last = np.where(ended, late, code(Cause.NO_WORK))
    return (
        by_cause,
        main,
        op,
        _parts(model.siblings.op_worker[op], submitted - idle.start, ready - submitted, ordered, last),
    )
