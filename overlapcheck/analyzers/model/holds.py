"""Which calls held the host although CUDA does not promise it. A call is blamed only where the trace shows it."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, mask_of, median_or, pick, where
from overlapcheck.analyzers.window.activity import TRANSFERS, Activity
from overlapcheck.trace.kinds import CallKind, OpKind

CLOCK_SKEW_NS = 25_000.0
"""How far GPU timestamps may disagree with the host's."""
_STAGING_BUFFER_BYTES = 1 << 20
"""The driver takes a pageable upload of this size without waiting for its stream."""
_DEEP_QUEUE = 200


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
    calls, ops = activity.calls, activity.ops
    duration = calls.end - calls.start
    copies = where(activity.ops_of(*TRANSFERS) & (ops.call >= 0))
    call = ops.call[copies]
    synchronous = activity.calls_of(CallKind.COPY_SYNC)[call]
    reached = calls.end[call] >= ops.start[copies] - CLOCK_SKEW_NS
    large = (ops.bytes[copies] > _STAGING_BUFFER_BYTES) | (duration[call] > 200_000 + ops.bytes[copies])
    waits = synchronous | activity.ops_of(OpKind.DOWNLOAD)[copies] | large
    staged = mask_of(call[ops.pageable[copies] & reached & waits], len(calls))
    by_copy = staged | mask_of(call[synchronous & (reached | ~ops.pageable[copies])], len(calls))
    launch_blocking = _blocking_launches(activity)
    free = (calls.op >= 0) & ~by_copy & ~launch_blocking & ~pick(ops.pageable, calls.op, False)
    plain = free & ~activity.calls_of(CallKind.GRAPH_LAUNCH)
    typical = min(median_or(duration[plain], 5_000), 20_000)
    slow = where(free & (duration > max(30_000, 4 * typical)) & (pick(ops.start, calls.op) > calls.end))
    backpressure = mask_of(slow[_queue_depth(activity, slow) >= _DEEP_QUEUE], len(calls))
    return Holds(staged, launch_blocking, backpressure, by_copy, typical)


def launch_blocking_is_set(activity: Activity) -> bool:
    return activity.trace.info.cuda_environment.get("CUDA_LAUNCH_BLOCKING", "0").strip() == "1"


def _blocking_launches(activity: Activity) -> Bools:
    """A script can set CUDA_LAUNCH_BLOCKING itself, unseen by a profiler, so the behaviour counts as well."""
    calls, ops = activity.calls, activity.ops
    launches = where(activity.calls_of(CallKind.LAUNCH) & (calls.op >= 0))
    kernel = calls.op[launches]
    outlasts = calls.end[launches] >= ops.end[kernel]
    if not launch_blocking_is_set(activity):
        long = ops.end[kernel] - ops.start[kernel] > 2 * CLOCK_SKEW_NS
        inside = outlasts & (ops.start[kernel] > calls.start[launches])
        shown = outlasts[long].mean() >= 0.95 if long.sum() >= 3 else len(launches) >= 50 and inside.mean() >= 0.995
        outlasts &= bool(shown)
    return mask_of(launches[outlasts], len(calls))


def _queue_depth(activity: Activity, among: Ints) -> Floats:
    """Operations of the call's process that were submitted and unfinished when it began."""
    calls, ops = activity.calls, activity.ops
    depth = np.zeros(len(among))
    for process in np.unique(calls.process[among]):
        mine, theirs = calls.process[among] == process, (ops.process == process) & (ops.call >= 0)
        submitted = np.searchsorted(np.sort(ops.call[theirs], kind="stable"), among[mine])
        finished = np.searchsorted(np.sort(ops.end[theirs], kind="stable"), calls.start[among[mine]])
        depth[mine] = submitted - finished
    return depth
