"""The host waits before it has submitted independent work.

While the host waits for a stream or an event, it submits nothing, so the other engines run dry and every stream still
forms one line. Reading a single value waits too: `.item()`, `float(x)`, `if x > 0`, printing a tensor, and indexing
with a boolean mask, which must learn the size of its result.

**Fix.** Submit everything first, and wait once where the results are used. If the host needs each result, wait for the
previous chunk or step after submitting the current one. Keep a loss or a residual on the GPU, and read it every few
steps.

**Prediction.** The waits go and the data flow stays: kernels keep their order unless they are the same kernels on
separate streams. A wait at the end of a marked step is kept, unless it only reads a value, or host work follows that
could run beside the GPU's.

**Waits that stay.** One whose download decides the next upload is never reported. That is so where the Python source
computes the upload from the download, where the two share host memory that nothing refills, and where both are tiny.
One whose data is then sent to another rank, or gives the size of a tensor or a collective, gets a note that says what
would remove the need. So does one that only looks like that, and a wait for an older chunk in a ring of buffers.
"""

from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers.advice.copies import host_time_after
from overlapcheck.analyzers.advice.needs import REASONS, needs, remedy_for_need
from overlapcheck.analyzers.advice.scene import Framework, scene_of
from overlapcheck.analyzers.advice.waits import before_host_work, liftable, reads_values, wait_remedy
from overlapcheck.analyzers.base.arrays import Bools, Ints, where
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.places import by_place, place_ids
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role, how_often
from overlapcheck.analyzers.proposals.wait_edits import (
    completes_value_read,
    covers_several_streams,
    held_up,
    independence,
    lift,
    value_reads,
)
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import WAITS
from overlapcheck.trace.kinds import CallKind

_ONE_STEP_LATE = "The next step needs nothing that the host computes from this one, and you want throughput."


def propose(model: Model) -> Iterator[Proposal]:
    value_read = completes_value_read(model) | (value_reads(model) & model.activity.calls_of(CallKind.COPY_ASYNC))
    plain = model.activity.calls_of(*WAITS) & ~covers_several_streams(model) & ~model.waits.completes_copy
    closing = before_host_work(model)
    early = where((liftable(model) & (plain | value_read)) | closing)
    for calls in by_place(model, early, place=_places(model, early, closing[early])):
        counted = _one_for_each(model, calls)
        what = "reads a value back from the GPU" if reads_values(model, counted) else "waits for the GPU"
        message = f"The host {what} before it submits the next work, {how_often(model, counted)}."
        assumptions = independence(model, calls)
        if closing[calls].any():
            after_ns = float(np.median(host_time_after(model, calls[closing[calls]])))
            message += f" The step ends in this wait, and the GPU then idles through {duration(after_ns)} of host work."
            assumptions = (_ONE_STEP_LATE,)
        remedy = wait_remedy(model, counted)
        # `generate()` has no option that removes its waits, so the plan cannot count on them.
        role = Role.OPTION if scene_of(model, counted).framework is Framework.GENERATE else Role.FIX
        ops, edit = held_up(model, counted), lift(model, calls)
        yield Proposal(message, remedy, counted, ops, edit, role, assumptions=assumptions)
    yield from _needed_waits(model)
    guards = where(model.waits.guards_ring)
    if len(guards):
        yield Proposal(
            f"The host waits for an older chunk before it submits the next, {how_often(model, guards)}.",
            Remedy("Keep the wait, which protects a buffer, and add buffers so that more chunks are in flight."),
            guards,
            held_up(model, guards),
            lift(model, guards),
            Role.OPTION,
        )


def _places(model: Model, calls: Ints, closing: Bools) -> Ints:
    """The waits that end a step must all go for it to overlap the next, so they count at the longest one's place."""
    places = place_ids(model.trace, model.calls.site[calls])
    if closing.any():
        places[closing] = places[np.argmax(closing * (model.calls.end - model.calls.start + 1)[calls])]
    return places


def _one_for_each(model: Model, calls: Ints) -> Ints:
    """A copy that holds the host and the wait after it are one wait to the user."""
    explicit = calls[model.activity.calls_of(*WAITS)[calls]]
    return explicit if len(explicit) else calls


def _needed_waits(model: Model) -> Iterator[Proposal]:
    """A note for each reason, priced at the most that designing the need away could win."""
    for need, reason in REASONS.items():
        calls = where(model.waits.early & (needs(model) == need))
        if len(calls):
            counted = _one_for_each(model, calls)
            yield Proposal(
                f"The host waits for the GPU {how_often(model, counted)}, and {reason}.",
                remedy_for_need(need, scene_of(model, counted)),
                counted,
                held_up(model, counted),
                lift(model, calls),
                Role.CEILING,
                warns=False,
            )


RULE = Rule(__name__, __doc__, Group.EARLY_SYNCS, propose=propose, lifts=Lifts.HOST_WAITS)
