"""A long pause or a staged copy empties the processor's caches, so removing it also speeds up the host's next work."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import (
    Floats,
    Neighbours,
    dense,
    median_or,
    no_indices,
    pick,
    previous_in_group,
    where,
)
from overlapcheck.analyzers.base.ids import CallIds, OpIds
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.counterparts import disturbed_steps, undisturbed_dispatch_ns
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.trace.kinds import CallKind, OpKind


@dataclass(frozen=True, eq=False)
class Cooling:
    model: Model
    calls: CallIds
    """Those that a framework dispatches soon after a pause, where no other step shows them warm."""
    since_pause_ns: Floats
    as_elsewhere: tuple[CallIds, Floats]
    """Where only some steps pause: the calls up to the next step's end, and the others' time over theirs."""

    @staticmethod
    def after(model: Model, resumed: CallIds) -> "Cooling":
        """`resumed` are the calls that end the pauses."""
        calls, host = model.calls, model.host
        # A short gap of dispatch can lie under the edge of a sleep's sample without being one.
        slept = (2 * host.blocked_ns > host.other_ns) & (host.other_ns > tuning.replay.DISPATCH_GAP_NS)
        slept[resumed] = False
        dispatched = where((host.other_ns < tuning.host.SLOWEST_DISPATCH_NS) & ~slept)
        latest = Neighbours(resumed, calls.process[resumed]).before(dispatched + 1, calls.process[dispatched])
        dispatched, latest = dispatched[latest >= 0], latest[latest >= 0]
        compared, ratio = _beside_other_steps(model, resumed, dispatched, latest)
        if len(compared):  # what the trace shows needs no estimate
            return Cooling(model, no_indices(), np.zeros(0), (compared, ratio))
        since_pause_ns = calls.start[dispatched] - calls.start[latest]
        is_cold = since_pause_ns <= tuning.host.LONGEST_COLD_NS
        return Cooling(model, dispatched[is_cold], since_pause_ns[is_cold], (compared, ratio))

    def undone(self, outlook: Outlook, only_as_seen: bool = False) -> Edit:
        """By as much as other steps show. Failing that, by as much as is usual, or as the launch calls show."""
        usual = np.array([*(each[outlook] for each in tuning.host.WARM_HOST_RATIO), 1])
        ratio = usual[np.searchsorted(tuning.host.COLD_HOST_NS, self.since_pause_ns)]
        ratio = np.minimum(np.ones(len(ratio)) if only_as_seen else ratio, self._seen_ratio(outlook))
        as_elsewhere = () if outlook is Outlook.WORST else (self.as_elsewhere,)
        return Edit(warm=(*as_elsewhere, (self.calls, ratio)))

    def _seen_ratio(self, outlook: Outlook) -> float:
        """A launch call does the same work in every program, so its length shows how cold the host was."""
        model = self.model
        launches = model.calls_in_window(model.activity.calls_of(CallKind.LAUNCH))
        in_call_ns, is_cold = model.work[model.nodes.entry[launches]], np.isin(launches, self.calls)
        cold_ns = median_or(in_call_ns[is_cold], 0)
        warm_ns = tuning.host.WARM_LAUNCH_RATIO[outlook] * model.trace.info.call_overhead_ns
        if warm_ns > 0 and np.count_nonzero(~is_cold) >= np.count_nonzero(is_cold):  # the trace itself shows warm ones
            warm_ns = max(warm_ns, median_or(in_call_ns[~is_cold], 0))
        if not 0 < warm_ns < cold_ns:
            return 1
        return max(warm_ns / cold_ns, tuning.host.COLDEST_HOST_RATIO)


def _beside_other_steps(model: Model, resumed: CallIds, calls: CallIds, latest: CallIds) -> tuple[CallIds, Floats]:
    """`latest` ends the last pause before each of `calls`.

    Single gaps scatter widely, so there is one ratio for the steps that pause, and one for those that follow them.
    """
    instance, disturbed = model.calls.instance, disturbed_steps(model, resumed)
    warm_ns = undisturbed_dispatch_ns(model, disturbed)[calls]
    in_same_step = instance[calls] == instance[latest]
    in_next_step = pick(previous_in_group(model.tracks), instance[calls]) == instance[latest]
    is_compared = np.isfinite(warm_ns) & (instance[latest] >= 0) & (in_same_step | in_next_step)
    compared, group = calls[is_compared], in_next_step[is_compared].astype(np.int32)
    cold_ns = np.bincount(group, model.host.other_ns[compared])
    ratio = np.bincount(group, warm_ns[is_compared]) / np.maximum(cold_ns, 1)
    return compared, np.clip(ratio, tuning.host.COLDEST_HOST_RATIO, 1)[group]


@dataclass(frozen=True, eq=False)
class Refills:
    """The host's work between a pageable copy that emptied the core's cache and its next pageable copy."""

    calls: CallIds
    own_work_ns: Floats
    """For each of those: how long the thread ran before it, beyond what any call takes."""
    whole_cache_ns: Floats
    """For each: its part of the time to fill the cache at the speed of staging, which shows the memory's own."""

    @staticmethod
    def after(model: Model, copies: OpIds) -> "Refills":
        calls, ops = model.calls, model.ops
        large = pick(model.holds.staged, ops.call, False) & (ops.bytes >= tuning.rules.CORE_CACHE_BYTES)
        emptying = ops.call[copies[large[copies]]]
        if not len(emptying):
            return Refills(no_indices(), np.zeros(0), np.zeros(0))
        staged, inside = where(model.holds.staged), where(calls.instance >= 0)
        latest = Neighbours(staged, calls.thread[staged]).before(inside, calls.thread[inside])
        follows = np.isin(latest, emptying)
        cooled, copy = inside[follows], dense(latest[follows])
        own_work_ns = np.maximum((model.host.other_ns - model.host.blocked_ns)[cooled] - model.holds.typical_cost_ns, 0)
        part = own_work_ns / np.maximum(np.bincount(copy, own_work_ns), 1)[copy]
        # An upload lasts for as long as its staging. A download is staged after it has left the GPU.
        uploads = where(large & model.activity.ops_of(OpKind.UPLOAD))
        telling = uploads if len(uploads) else where(large)
        staging_gb_s = float(np.median(ops.bytes[telling] / np.maximum((ops.end - ops.start)[telling], 1)))
        memory_gb_s = max(staging_gb_s, tuning.rules.SLOWEST_MEMORY_GB_S)
        return Refills(cooled, own_work_ns, part * tuning.rules.CORE_CACHE_BYTES / memory_gb_s)

    def time_ns(self, outlook: Outlook) -> Floats:
        return np.minimum(self.own_work_ns, tuning.rules.REFILLED_CACHE_SHARE[outlook] * self.whole_cache_ns)
