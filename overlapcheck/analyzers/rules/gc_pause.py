"""The GPU waits while Python collects garbage.

A full collection visits every container in the process, and stops all its Python threads meanwhile. With PyTorch
imported that takes 50 ms or more, and a dataset held in lists or dictionaries adds to it. It runs when the program
calls `gc.collect()`, and by itself when enough objects have outlived the younger collections.

**Fix.** Take `gc.collect()` out of the loop: tensors are freed by their reference counts. For automatic collections,
call `gc.collect()` and then `gc.freeze()` once after set-up, so that later ones skip everything made so far.

**Prediction.** Collections that the program asks for go, as do full or long ones. Short collections of young objects
stay. This needs a recording by `overlapcheck run`.
"""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import pick
from overlapcheck.analyzers.host.activity import HostCause
from overlapcheck.analyzers.host.lines import Profile
from overlapcheck.analyzers.host.samples import Samples
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.host_time import HostTime
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy
from overlapcheck.analyzers.rules import Lifts, Rule, host_gap

_OLDEST_GENERATION = 2
_ASKS = pl.col("code").str.contains(r"\bgc\.collect\(|(^|[^.\w])collect\(")
_DROP = Remedy("Take `gc.collect()` out of the loop. Tensors are freed by their reference counts without it.")
_FREEZE = Remedy(
    "Call `gc.collect()` and then `gc.freeze()` once, just before the loop. Later collections skip what exists then."
)


def propose(model: Model) -> Iterator[Proposal]:
    collecting = HostTime.of(model, HostCause.COLLECTION)
    if not collecting.total_ns:
        return
    collections = model.host.collections
    is_asked = pick(model.host.stacks.matches(_ASKS), collections.frame, False)
    is_full = model.activity.trace.collections["generation"].eq_missing(_OLDEST_GENERATION).to_numpy()
    is_long = collections.end - collections.start >= tuning.host.LONG_COLLECTION_NS
    asked, automatic = collections[is_asked], collections[~is_asked & (is_full | is_long)]

    pauses = _during(collecting, asked)
    if pauses.total_ns:
        message = f"The GPU waits while `gc.collect()` runs: {pauses.extent()}."
        yield pauses.proposal(message, _DROP, pauses.removal, _profile(pauses, asked))

    pauses = _during(collecting, automatic)
    if pauses.total_ns:
        message = (
            f"The GPU waits while Python collects garbage: {pauses.extent()}. "
            "The line is only where a collection happened to begin."
        )
        proposal = pauses.proposal(message, _FREEZE, pauses.removal, _profile(pauses, automatic))
        yield replace(proposal, assumptions=("The objects that make a collection slow exist before the loop.",))


def _during(collecting: HostTime, collections: Samples) -> HostTime:
    return collecting.only(lambda feeder: collections[collections.pid == feeder.pid].time)


def _profile(pauses: HostTime, collections: Samples) -> Profile:
    parts = ((collections[collections.pid == feeder.pid], time) for feeder, time in pauses.during.items())
    return Profile.of(pauses.model.host, parts)


RULE = Rule(
    __name__, __doc__, Group.OTHER, propose=propose, lifts=Lifts.NOTHING, part_of=host_gap.RULE, seen_on_host=True
)
