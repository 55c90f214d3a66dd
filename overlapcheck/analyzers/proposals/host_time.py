"""What the rules about the host's own time share: its stretches within the window, their words, and their proposal."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Floats, Neighbours, dense, where
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.base.phrases import duration, times
from overlapcheck.analyzers.host.activity import Feeder, HostCause
from overlapcheck.analyzers.host.lines import Profile
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.cooling import Cooling
from overlapcheck.analyzers.proposals.proposals import Proposal, Remedy
from overlapcheck.analyzers.proposals.wait_edits import held_up
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.trace.kinds import ThreadState


@dataclass(frozen=True, eq=False)
class HostTime:
    """Stretches of the window in which a thread that feeds the GPU did one kind of thing between its calls."""

    model: Model
    during: dict[Feeder, Intervals]

    @staticmethod
    def of(model: Model, cause: HostCause) -> "HostTime":
        if not model.host.was_seen(cause):
            return HostTime(model, {})
        return HostTime(model, dict(model.host.gaps(where(model.calls.instance >= 0), cause)))

    def only(self, chosen: Callable[[Feeder], Intervals]) -> "HostTime":
        return HostTime(self.model, {feeder: time.shared(chosen(feeder)) for feeder, time in self.during.items()})

    def without(self, other: "HostTime") -> "HostTime":
        rest = {
            feeder: time.without(other.during.get(feeder, Intervals.none())) for feeder, time in self.during.items()
        }
        return HostTime(self.model, rest)

    @property
    def total_ns(self) -> float:
        return sum(time.total_ns for time in self.during.values())

    @cached_property
    def calls(self) -> CallIds:
        """Those that the stretches hold up."""
        return where(self._by_call_ns > 0)

    @property
    def call_ns(self) -> Floats:
        """For each of `calls`: how much of the stretches comes just before it."""
        return self._by_call_ns[self.calls]

    @cached_property
    def _by_call_ns(self) -> Floats:
        return self.model.host.within_gaps(self.during)

    @property
    def steps(self) -> int:
        """How many of the window's steps have such a stretch."""
        return len(np.unique(self.model.calls.instance[self.calls]))

    @property
    def stretches(self) -> int:
        return len(self.longest_held)

    @cached_property
    def longest_held(self) -> CallIds:
        """One of `calls` for each stretch. A stretch is all that comes between two submissions of a thread."""
        calls = self.model.calls
        submitting = where(calls.op >= 0)
        thread = calls.thread[self.calls]
        stretch = dense(thread, Neighbours(submitting, calls.thread[submitting]).after(self.calls - 1, thread))
        lengths = np.bincount(stretch, self.call_ns).astype(np.float64)
        by_length = np.argsort(-self.call_ns, kind="stable")
        _, longest_of_each = np.unique(stretch[by_length], return_index=True)
        is_counted = lengths * tuning.host.SLIVER_RATIO >= typical_length(lengths)
        return np.sort(self.calls[by_length[longest_of_each]][is_counted])

    def usual_state(self) -> ThreadState | None:
        """What the thread was doing for most of the time, where the samples tell and it made the calls itself."""
        for state in ThreadState:
            own = ((feeder.samples, time) for feeder, time in self.during.items() if feeder.makes_the_calls)
            if 2 * sum(samples[samples.in_state(state)].time.shared_ns(time) for samples, time in own) > self.total_ns:
                return state
        return None

    def extent(self) -> str:
        """Such as "14 ms, 4 times a step"."""
        return f"{duration(self.total_ns / self.stretches)}, {frequency(self.stretches, self.model.instances)}"

    def profile(self) -> Profile:
        """Of the feeding threads themselves."""
        return Profile.of(self.model.host, ((feeder.samples, time) for feeder, time in self.during.items()))

    def removal(self, outlook: Outlook, left_ns: float = 0) -> Edit:
        """The stretches go, but for `left_ns` of each. The code after a long one then finds its caches warm."""
        left = self.longest_held, np.minimum(self._by_call_ns[self.longest_held], left_ns)
        warmer = self.cooling.undone(outlook)
        return replace(warmer, cut_host=((self.calls, self.call_ns),), add_host=(left,) if left_ns else ())

    @cached_property
    def cooling(self) -> Cooling:
        return Cooling.after(self.model, self.calls[self.call_ns > tuning.host.COOLING_PAUSE_NS])

    def proposal(
        self, message: str, remedy: Remedy, edit: Edit | Callable[[Outlook], Edit], profile: Profile
    ) -> Proposal:
        """`profile` names the place. Where it is empty, the calls that were held up do."""
        calls, ops = real_calls(self.model, self.longest_held), held_up(self.model, self.longest_held - 1)
        count = max(round(self.stretches / self.model.instances), 1)
        return placed(Proposal(message, remedy, calls, ops, edit, count=count), profile)


def with_host_frames(proposal: Proposal, model: Model, calls: CallIds) -> Proposal:
    """Adds the lines that the host ran before these calls, where it was sampled."""
    if not len(model.host.samples):
        return proposal
    return replace(proposal, host_frames=HostTime(model, dict(model.host.gaps(calls))).profile().lines())


def placed(proposal: Proposal, profile: Profile) -> Proposal:
    """At the line that the host was seen to run, where it was sampled."""
    return replace(proposal, location=profile.location(), host_frames=profile.lines())


def real_calls(model: Model, calls: CallIds) -> CallIds:
    """A step's boundary is no call of the program's, so where there are only those, the calls before them."""
    real, preceding = calls[model.calls.row[calls] >= 0], model.calls.real_before(calls)
    return real if len(real) else preceding[preceding >= 0]


def typical_length(lengths_ns: Floats) -> float:
    """The length that the middle of all this time falls in."""
    ascending = np.sort(lengths_ns)
    return float(ascending[np.searchsorted(np.cumsum(ascending), ascending.sum() / 2)]) if len(ascending) else 0.0


def frequency(count: int, steps: int) -> str:
    if steps == 1:
        return times(count)
    return f"{times(round(count / steps))} a step" if 2 * count > steps else f"{times(count)} in {steps:,} steps"
