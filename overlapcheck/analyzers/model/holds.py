"""Which calls held the host although CUDA does not promise it. A call is blamed only where the trace shows it."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, mask_of, median_or, pick, where
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.window.activity import TRANSFERS, Activity
from overlapcheck.trace.kinds import CallKind, OpKind


@dataclass(frozen=True, eq=False)
class Holds:
    """Masks over the calls."""

    staged: Bools
    """A pageable copy kept the call until the transfer had run."""
    launch_blocking: Bools
    backpressure: Bools
    """The call stalled with a deep queue of unfinished work."""
    by_copy: Bools
    """`staged`, or a synchronous copy between host and device."""
    typical_cost_ns: float
    """What a submission costs the host when nothing holds it."""

    @property
    def any(self) -> Bools:
        return self.by_copy | self.launch_blocking | self.backpressure


def find_holds(activity: Activity) -> Holds:
    calls = activity.calls
    staged, by_copy = _held_by_copies(activity)
    launch_blocking = _blocking_launches(activity)
    asynchronous = (calls.op >= 0) & ~by_copy & ~launch_blocking & ~pick(activity.ops.pageable, calls.op, False)
    costs = (calls.end - calls.start)[asynchronous & ~activity.calls_of(CallKind.GRAPH_LAUNCH)]
    typical_ns = min(median_or(costs, tuning.model.DEFAULT_CALL_NS), tuning.model.LONGEST_TYPICAL_CALL_NS)
    return Holds(staged, launch_blocking, _held_by_full_queue(activity, asynchronous, typical_ns), by_copy, typical_ns)


def _held_by_copies(activity: Activity) -> tuple[Bools, Bools]:
    """`staged` and `by_copy`."""
    calls, ops = activity.calls, activity.ops
    copies = where(activity.ops_of(*TRANSFERS) & (ops.call >= 0))
    call, size, pageable = ops.call[copies], ops.bytes[copies], ops.pageable[copies]
    synchronous = activity.calls_of(CallKind.COPY_SYNC)[call]
    began_during_call = calls.end[call] >= ops.start[copies] - tuning.model.CLOCK_SKEW_NS
    slow_call = calls.end[call] - calls.start[call] > tuning.model.SLOW_STAGING_NS + size
    too_large_to_buffer = (size > tuning.model.STAGING_BUFFER_BYTES) | slow_call
    must_wait = synchronous | activity.ops_of(OpKind.DOWNLOAD)[copies] | too_large_to_buffer
    staged = mask_of(call[pageable & began_during_call & must_wait], len(calls))
    return staged, staged | mask_of(call[synchronous & (began_during_call | ~pageable)], len(calls))


def _held_by_full_queue(activity: Activity, asynchronous: Bools, typical_ns: float) -> Bools:
    calls = activity.calls
    stalled = calls.end - calls.start > max(tuning.model.STALLED_CALL_NS, tuning.model.STALLED_CALL_RATIO * typical_ns)
    gpu_was_behind = pick(activity.ops.start, calls.op) > calls.end
    suspects = where(asynchronous & stalled & gpu_was_behind)
    return mask_of(suspects[_queue_depth(activity, suspects) >= tuning.model.DEEP_QUEUE_OPS], len(calls))


def launch_blocking_is_set(activity: Activity) -> bool:
    return activity.trace.info.cuda_environment.get("CUDA_LAUNCH_BLOCKING", "0").strip() == "1"


def _blocking_launches(activity: Activity) -> Bools:
    """A script can set CUDA_LAUNCH_BLOCKING itself, unseen by a profiler, so the behaviour counts as well."""
    calls, ops = activity.calls, activity.ops
    launches = where(activity.calls_of(CallKind.LAUNCH) & (calls.op >= 0))
    kernel = calls.op[launches]
    outlasts = calls.end[launches] >= ops.end[kernel]
    long_kernel = ops.end[kernel] - ops.start[kernel] > 2 * tuning.model.CLOCK_SKEW_NS
    if launch_blocking_is_set(activity):
        blocking = True
    elif long_kernel.sum() >= tuning.model.BLOCKING_LONG_KERNELS:
        blocking = outlasts[long_kernel].mean() >= tuning.model.BLOCKING_LONG_KERNEL_SHARE
    elif len(launches) >= tuning.model.BLOCKING_SHORT_KERNELS:
        ran_inside_call = outlasts & (ops.start[kernel] > calls.start[launches])
        blocking = ran_inside_call.mean() >= tuning.model.BLOCKING_SHORT_KERNEL_SHARE
    else:
        blocking = False
    return mask_of(launches[outlasts & blocking], len(calls))


def _queue_depth(activity: Activity, among: CallIds) -> Floats:
    """Operations of the call's process that were submitted and unfinished when it began."""
    calls, ops = activity.calls, activity.ops
    depth = np.zeros(len(among))
    for process in np.unique(calls.process[among]):
        mine, theirs = calls.process[among] == process, (ops.process == process) & (ops.call >= 0)
        submitted = np.searchsorted(np.sort(ops.call[theirs], kind="stable"), among[mine])
        finished = np.searchsorted(np.sort(ops.end[theirs], kind="stable"), calls.start[among[mine]])
        depth[mine] = submitted - finished
    return depth
