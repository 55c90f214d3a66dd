"""The thread that launches work waits for the interpreter's lock.

One Python thread runs at a time. A library gives up the lock (the GIL) around each CUDA call or operator, and while
another thread is busy in Python it gets it back only after the switch interval of 5 ms. So a thread that parses, logs
or augments data in the background can cost milliseconds for every launch.

**Fix.** Run that thread's work in another process, or in code that releases the lock.

**Prediction.** The time spent waiting for the lock goes. This needs a recording by `overlapcheck run`.
"""

from collections.abc import Iterator
from dataclasses import replace

from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.host.activity import Feeder, HostCause
from overlapcheck.analyzers.host.lines import Profile
from overlapcheck.analyzers.host.samples import Samples
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.host_time import HostTime
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy
from overlapcheck.analyzers.rules import Lifts, Rule, host_gap

_REMEDY = Remedy(
    "Run that thread's work in another process, with `multiprocessing` or a `ProcessPoolExecutor`. "
    "If the thread only polls, let it sleep or block between looks."
)


def propose(model: Model) -> Iterator[Proposal]:
    waiting = HostTime.of(model, HostCause.GIL)
    if not waiting.total_ns:
        return
    holders = Profile.of(model.host, ((_holders(model, feeder), time) for feeder, time in waiting.during.items()))
    per_step = duration(waiting.total_ns / model.instances) + (" a step" if model.instances > 1 else "")
    who = "another thread holds it at this line" if holders.total_ns else "another thread holds it"
    message = f"The thread that launches work waits {per_step} for the interpreter's lock, while {who}."
    proposal = waiting.proposal(message, _REMEDY, waiting.removal(), holders)
    yield replace(proposal, assumptions=("A core is free for the other process, and the loop does not wait for it.",))


def _holders(model: Model, feeder: Feeder) -> Samples:
    samples = model.host.samples
    return samples[(samples.pid == feeder.pid) & (samples.tid != feeder.tid) & samples.holds_gil]


RULE = Rule(__name__, __doc__, Group.OTHER, propose=propose, lifts=Lifts.NOTHING, part_of=host_gap.RULE)
