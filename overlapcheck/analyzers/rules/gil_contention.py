"""The thread that launches work waits for the interpreter's lock.

One Python thread runs at a time. A library gives up the lock (the GIL) around each CUDA call or operator, and while
another thread is busy in Python it gets it back only after the switch interval of 5 ms. So a thread that parses, logs
or augments data in the background can cost milliseconds for every launch.

**Fix.** Run that thread's work in another process, or in code that releases the lock.

**Prediction.** The time spent waiting for the lock goes. Waits behind another thread's blocking launch, allocation or
free belong to `launch-blocking` and `implicit-sync`. This needs a recording by `overlapcheck run`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import no_indices
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.host import signatures
from overlapcheck.analyzers.host.activity import HostCause
from overlapcheck.analyzers.host.lines import Profile
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.host_time import HostTime
from overlapcheck.analyzers.proposals.lock_edits import locked_out_by
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule, host_gap, implicit_sync, launch_blocking

_REMEDY = Remedy(
    "Run that thread's work in another process, with `multiprocessing` or a `ProcessPoolExecutor`. "
    "If the thread only polls, let it sleep or block between looks."
)
_PINNING = Remedy(
    "This is the `DataLoader`'s pinning thread, which takes the lock for each tensor. "
    "Return fewer tensors for each batch, or drop `pin_memory=True` where batches are small."
)


def propose(model: Model) -> Iterator[Proposal]:
    waiting = HostTime.of(model, HostCause.GIL)
    if waiting.total_ns:
        mended = [found.calls for rule in (launch_blocking, implicit_sync) for found in rule.propose(model)]
        waiting = waiting.without(locked_out_by(model, np.concatenate([no_indices(), *mended])))
    if not waiting.total_ns:
        return
    holders = Profile.of(
        model.host, ((model.host.lock_holders(feeder), time) for feeder, time in waiting.during.items())
    )
    per_step = duration(waiting.total_ns / model.instances) + (" a step" if model.instances > 1 else "")
    who = "another thread holds it at this line" if holders.total_ns else "another thread holds it"
    message = f"The thread that launches work waits {per_step} for the interpreter's lock, while {who}."
    if holders.share(signatures.PINNING_THREAD) > 0.5:
        yield replace(waiting.proposal(message, _PINNING, waiting.removal, holders), role=Role.CEILING)
        return
    proposal = waiting.proposal(message, _REMEDY, partial(_uncontended, waiting), holders)
    yield replace(proposal, assumptions=("A core is free for the other process, and the loop does not wait for it.",))


def _uncontended(waiting: HostTime, outlook: Outlook) -> Edit:
    """A thread that has just been given the lock back counts as running, though it has yet to wake up.

    Unlike a thread that pauses for other work of its own, it often finds its core's caches as it left them.
    """
    long = waiting.calls[waiting.call_ns > tuning.host.SLOWEST_DISPATCH_NS]
    handover_ns = np.minimum(waiting.model.host.other_ns[long], tuning.host.GIL_HANDOVER_NS[outlook])
    warmer = waiting.cooling.undone(outlook, only_as_seen=True)
    return replace(warmer, cut_host=((waiting.calls, waiting.call_ns), (long, handover_ns)))


RULE = Rule(
    __name__, __doc__, Group.OTHER, propose=propose, lifts=Lifts.NOTHING, part_of=host_gap.RULE, seen_on_host=True
)
