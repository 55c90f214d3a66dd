"""Splits the host's time before each CUDA call by what ran in it."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, Neighbours, pick, where
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.host import signatures
from overlapcheck.analyzers.host.edges import settled
from overlapcheck.analyzers.host.samples import Samples, as_samples, with_holes_filled
from overlapcheck.analyzers.host.stacks import Stacks
from overlapcheck.analyzers.window.activity import Activity
from overlapcheck.trace.kinds import CallKind, OpKind, ThreadState


class HostCause(Enum):
    """Where several apply at one moment, the first wins: a collection inside a loader is a collection."""

    COMPILATION = "compiling"
    COLLECTION = "collecting garbage"
    GIL = "waiting for the interpreter's lock"
    LOADING = "loading data"
    RESULT = "waiting for a result"


@dataclass(frozen=True, eq=False)
class Feeder:
    """A thread whose time between calls is what the GPU's next work waits for."""

    pid: int
    tid: int
    calls: Ints
    samples: Samples
    makes_the_calls: bool
    """False where it only drives the thread that does."""


@dataclass(frozen=True, eq=False)
class HostActivity:
    activity: Activity
    gap_ns: Floats
    """By call: the host's own time just before it. Time spent waiting for another thread's calls is not part of it."""

    @cached_property
    def stacks(self) -> Stacks:
        return Stacks(self.activity.trace.frames)

    @cached_property
    def samples(self) -> Samples:
        return as_samples(with_holes_filled(self.activity.trace.samples), self.activity.origin_ns)

    @cached_property
    def collections(self) -> Samples:
        return as_samples(self.activity.trace.collections, self.activity.origin_ns)

    @cached_property
    def feeders(self) -> list[Feeder]:
        """A calling thread with no samples, such as PyTorch's backward thread, is fed by the thread that drives it."""
        calls, table = self.activity.calls, self.activity.trace.calls
        feeds_gpu = np.isin(calls.thread, calls.thread[(calls.op >= 0) | (calls.boundary > 0)])
        real = where((calls.row >= 0) & feeds_gpu)
        _, first, counts = np.unique(calls.thread[real], return_index=True, return_counts=True)
        busiest_first = real[first[np.argsort(-counts, kind="stable")]]
        owners = table.select("pid", pl.col("tid").fill_null(0))[calls.row[busiest_first]].rows()
        threads = dict(zip(calls.thread[busiest_first].tolist(), owners, strict=True))
        known = {*self.activity.trace.samples.select("pid", "tid").unique().rows()}
        known |= {*self._annotations.select("pid", "tid").unique().rows()}
        feeders = []
        for thread, (pid, caller) in threads.items():
            candidates = [(pid, caller), *(other for other in threads.values() if other[0] == pid)]
            tid = next((other[1] for other in candidates if other in known), caller)
            own = (self.samples.pid == pid) & (self.samples.tid == tid)
            feeders.append(Feeder(pid, tid, where(calls.thread == thread), self.samples[own], tid == caller))
        # The marks of a window that no thread owns stand on a thread with no calls.
        alone = where(feeds_gpu & ~np.isin(calls.thread, list(threads)))
        return [*feeders, Feeder(-1, -1, alone, self.samples[self.samples.pid < 0], True)] if len(alone) else feeders

    def time_ns(self, cause: HostCause) -> Floats:
        """By call: the part of its gap that has this cause."""
        return self.within_gaps(self.time_of(cause))

    def time_of(self, cause: HostCause) -> dict[Feeder, Intervals]:
        return {feeder: causes[cause] for feeder, causes in self._causes.items()}

    def was_seen(self, cause: HostCause) -> bool:
        return any(len(time.start) for time in self.time_of(cause).values())

    def within_gaps(self, times: dict[Feeder, Intervals]) -> Floats:
        """By call: how much of its gap lies in its feeder's intervals."""
        start, found = self.activity.calls.start, np.zeros(len(self.gap_ns))
        for feeder, intervals in times.items():
            if len(intervals.start):
                calls = feeder.calls
                found[calls] = intervals.within(start[calls] - self.gap_ns[calls], start[calls])
        return found

    @cached_property
    def other_ns(self) -> Floats:
        """By call: the part of its gap that has no known cause."""
        known = list(filter(self.was_seen, HostCause))
        return np.maximum(self.gap_ns - sum(map(self.time_ns, known)), 0) if known else self.gap_ns

    @cached_property
    def dispatch_limit_ns(self) -> float:
        """Up to here, a gap is what dispatching the next call costs. Where every launch is dear, that is more."""
        calls, usual_limit_ns = self.activity.calls, tuning.replay.DISPATCH_GAP_NS
        launches = self.activity.calls_of(CallKind.LAUNCH) & (calls.instance >= 0)
        if np.count_nonzero(launches) < tuning.host.DISPATCHED_LAUNCHES * len(self.activity.selection.instances):
            return usual_limit_ns
        typical_ns = float(np.median(self.other_ns[launches]))
        limit_ns = min(tuning.host.DISPATCH_SPREAD_RATIO * typical_ns, tuning.host.SLOWEST_DISPATCH_NS)
        if limit_ns <= usual_limit_ns or 2 * typical_ns > limit_ns or self._mostly_blocked(where(launches)):
            return usual_limit_ns
        return limit_ns

    def _mostly_blocked(self, calls: Ints) -> bool:
        return bool(2 * self.blocked_ns[calls].sum() > self.gap_ns[calls].sum())

    @cached_property
    def blocked_ns(self) -> Floats:
        """By call: the part of its gap in which its own thread was seen to sleep or to do I/O."""
        blocked = {
            feeder: feeder.samples[feeder.samples.in_state(ThreadState.SLEEPING, ThreadState.IO)].time
            for feeder in self.feeders
            if feeder.makes_the_calls
        }
        return self.within_gaps(blocked)

    def gaps(self, calls: Ints, cause: HostCause | None = None) -> Iterator[tuple[Feeder, Intervals]]:
        """The time before these calls that has this cause, or with None that has no known one."""
        for feeder, causes in self._causes.items():
            gaps = self._gaps_before(calls[np.isin(calls, feeder.calls)])
            if cause:
                gaps = gaps.shared(causes[cause])
            else:
                for known in causes.values():
                    gaps = gaps.without(known)
            if len(gaps.start):
                yield feeder, gaps

    def time_in(self, feeder: Feeder, test: pl.Expr) -> Intervals:
        """When the thread had such a frame on its stack."""
        return feeder.samples[pick(self.stacks.includes(test), feeder.samples.frame, False)].time

    def time_annotated(self, feeder: Feeder, pattern: str) -> Intervals:
        named = pl.col("name").cast(pl.String).str.contains(pattern)
        return as_samples(self._annotations.filter(named, pid=feeder.pid, tid=feeder.tid), self.activity.origin_ns).time

    @cached_property
    def _annotations(self) -> pl.DataFrame:
        ranges, pattern = self.activity.trace.ranges, f"{signatures.LOADER_RANGE}|{signatures.COMPILER_RANGE}"
        names = ranges["name"].unique().cast(pl.String)
        return ranges.filter(pl.col("name").is_in(names.filter(names.str.contains(pattern)).to_list()))

    @cached_property
    def _causes(self) -> dict[Feeder, dict[HostCause, Intervals]]:
        found = {}
        for feeder in self.feeders:
            claimed = Intervals.none()
            found[feeder] = causes = self._overlapping_causes(feeder)
            for cause in HostCause:
                causes[cause], claimed = causes[cause].without(claimed), claimed.plus(causes[cause])
        return found

    def _overlapping_causes(self, feeder: Feeder) -> dict[HostCause, Intervals]:
        samples = feeder.samples
        # PyTorch compiles the backward pass on its own thread, while the others wait.
        in_compiler = pick(self.stacks.includes(signatures.COMPILER), self.samples.frame, False)
        compiling = self.samples[in_compiler & (self.samples.pid == feeder.pid)].time
        long_gaps = self._gaps_before(feeder.calls[self.gap_ns[feeder.calls] > tuning.host.SAMPLE_PERIOD_NS])
        loading = settled(self.time_in(feeder, signatures.LOADER), long_gaps).plus(self._prepares_uploads(feeder))
        return {
            # A collection stops every Python thread of its process.
            HostCause.COLLECTION: self.collections[self.collections.pid == feeder.pid].time,
            HostCause.GIL: samples[samples.in_state(ThreadState.GIL_WAIT)].time.plus(self._backward_locked_out(feeder)),
            HostCause.COMPILATION: compiling.plus(self.time_annotated(feeder, signatures.COMPILER_RANGE)),
            HostCause.LOADING: loading.plus(self.time_annotated(feeder, signatures.LOADER_RANGE)),
            HostCause.RESULT: self._waits_for_results(feeder),
        }

    def _waits_for_results(self, feeder: Feeder) -> Intervals:
        samples = feeder.samples
        in_a_wait = pick(self.stacks.includes(signatures.JAX_WAITS), samples.frame, False)
        reads = pick(self.stacks.includes(signatures.JAX_READS), samples.frame, False)
        # A line that ends in `block_until_ready()` also launches what it waits for.
        return samples[reads | (in_a_wait & samples.in_state(ThreadState.SLEEPING))].time

    def lock_holders(self, feeder: Feeder) -> Samples:
        """Where another thread of its process held the interpreter's lock."""
        samples = self.samples
        return samples[(samples.pid == feeder.pid) & (samples.tid != feeder.tid) & samples.holds_gil]

    def _backward_locked_out(self, feeder: Feeder) -> Intervals:
        """PyTorch's backward thread needs the lock now and then, but has no Python stack to be sampled by.

        So a gap there that is too long for dispatch is taken for a wait, while a bystander holds the lock.
        """
        holders = self.lock_holders(feeder)
        bystanders = holders[~np.isin(holders.tid, [each.tid for each in self.feeders])]
        if not len(bystanders):
            return Intervals.none()
        in_backward = pick(self.stacks.includes(signatures.BACKWARD), self.samples.frame, False)
        backward = self.samples[in_backward & (self.samples.pid == feeder.pid)].time
        long = feeder.calls[self.gap_ns[feeder.calls] > tuning.host.SLOWEST_DISPATCH_NS]
        return self._gaps_before(long).shared(backward).shared(bystanders.time)

    def _gaps_before(self, calls: Ints) -> Intervals:
        start = self.activity.calls.start[calls]
        return Intervals.union(start - self.gap_ns[calls], start)

    def _prepares_uploads(self, feeder: Feeder) -> Intervals:
        """A loader written by hand: code of the kind that builds batches, in gaps that lead to an upload."""
        may_prepare = self.time_in(feeder, signatures.MAY_PREPARE_A_BATCH)
        if not len(may_prepare.start):
            return may_prepare
        return may_prepare.shared(self._gaps_before(feeder.calls[self._leads_to_upload(feeder.calls)]))

    def _leads_to_upload(self, among: Ints) -> Bools:
        calls = self.activity.calls
        submitting = among[calls.op[among] >= 0]
        following = Neighbours(submitting, calls.thread[submitting]).after(among - 1, calls.thread[among])
        return pick(self.activity.ops_of(OpKind.UPLOAD), pick(calls.op, following), False)
