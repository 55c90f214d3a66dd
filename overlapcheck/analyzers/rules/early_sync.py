"""The host waits before it has submitted independent work.

While the host waits for a stream or an event, it submits nothing, so the other engines run dry and every stream still
forms one line. Reading a single value waits too: `.item()`, `float(x)`, `if x > 0`, printing a tensor, and indexing
with a boolean mask, which must learn the size of its result.

**Fix.** Submit everything first, and wait once where the results are used. If the host needs each result, wait for the
previous chunk or step after submitting the current one. Keep a loss or a residual on the GPU, and read it every few
steps. JAX's waits make no CUDA call, so they are found only in a recording that sampled the host.

**Prediction.** The waits go and the data flow stays: kernels keep their order unless they are the same kernels on
separate streams. A wait at the end of a marked step is kept, unless it only reads a value, or host work follows that
could run beside the GPU's.

**Waits that stay.** One whose download decides the next upload is never reported. That is so where the Python source
computes the upload from the download, where the two share host memory that nothing refills, and where both are tiny.
One whose data is then sent to another rank, or gives the size of a tensor or a collective, gets a note that says what
would remove the need. So does one that only looks like that, and a wait for an older chunk in a ring of buffers.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice.copies import host_time_after
from overlapcheck.analyzers.advice.needs import REASONS, needs, remedy_for_need
from overlapcheck.analyzers.advice.scene import in_librarys_model, scene_of
from overlapcheck.analyzers.advice.waits import (
    before_host_work,
    can_be_removed,
    liftable,
    reads_values,
    sampled_wait_remedy,
    wait_remedy,
)
from overlapcheck.analyzers.base.arrays import Bools, Ints, pick, where
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.host import signatures
from overlapcheck.analyzers.host.activity import HostCause
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.places import by_place, place_ids
from overlapcheck.analyzers.proposals.host_time import HostTime
from overlapcheck.analyzers.proposals.ignores import silenced_sites
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role, how_often
from overlapcheck.analyzers.proposals.wait_edits import (
    completes_value_read,
    covers_several_streams,
    held_up,
    independence,
    lift,
    value_reads,
)
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import WAITS
from overlapcheck.trace.kinds import CallKind, OpKind

_USED_LATER = "What is submitted next does not depend on the result, so the host can use it later."
_ONE_STEP_LATE = "The next step needs nothing that the host computes from this one, and you want throughput."


def propose(model: Model) -> Iterator[Proposal]:
    value_read = completes_value_read(model) | (value_reads(model) & model.activity.calls_of(CallKind.COPY_ASYNC))
    plain = model.activity.calls_of(*WAITS) & ~covers_several_streams(model) & ~model.waits.completes_copy
    closing = before_host_work(model, np.isin(model.calls.site, silenced_sites(model.trace, RULE.name)))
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
        role = Role.FIX if can_be_removed(scene_of(model, counted)) else Role.OPTION
        ops, edit = held_up(model, counted), lift(model, calls)
        yield Proposal(message, remedy, counted, ops, edit, role, assumptions=assumptions)
    yield from _sampled_waits(model)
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
    """The waits that end a step must all go for it to overlap the next, so they count at the longest one's place.

    Under one line such as `trainer.train()`, the model's own waits have another remedy than the framework's.
    """
    sites = model.calls.site[calls]
    places = 2 * (place_ids(model.trace, sites) + 1) + pick(in_librarys_model(model.trace), sites, False)
    if closing.any():
        places[closing] = places[np.argmax(closing * (model.calls.end - model.calls.start + 1)[calls])]
    return places


def _one_for_each(model: Model, calls: Ints) -> Ints:
    """A copy that holds the host and the wait after it are one wait to the user."""
    explicit = calls[model.activity.calls_of(*WAITS)[calls]]
    return explicit if len(explicit) else calls


def _sampled_waits(model: Model) -> Iterator[Proposal]:
    """Waits that make no CUDA call, as JAX's. One that ends its step is kept, unless it reads a value."""
    waiting, calls = HostTime.of(model, HostCause.RESULT), model.calls
    if not waiting.total_ns:
        return
    reading = waiting.only(lambda feeder: model.host.time_in(feeder, signatures.JAX_READS))
    reads = 2 * reading.total_ns > waiting.total_ns
    mid_step = waiting.calls[calls.boundary[waiting.calls] == 0]
    waiting = reading if reads else HostTime(model, dict(model.host.gaps(mid_step, HostCause.RESULT)))
    if not waiting.total_ns:
        return
    what = "reads values back from the GPU" if reads else "waits for the GPU"
    message = (
        f"The host {what} before it submits the next work, "
        f"for {duration(waiting.total_ns / model.instances)}{' a step' if model.instances > 1 else ''}."
    )
    fetching = _fetching_at_once(model, waiting.calls)

    def edit(outlook: Outlook) -> Edit:
        doubt_ns = tuning.host.SAMPLED_WAIT_DOUBT_NS[outlook]
        cut_ns = waiting.call_ns + doubt_ns * (waiting.call_ns > abs(doubt_ns))
        return replace(fetching, cut_host=((waiting.calls, cut_ns),))

    proposal = waiting.proposal(message, sampled_wait_remedy(model, reads), edit, waiting.profile())
    yield replace(proposal, assumptions=(_USED_LATER,))


def _fetching_at_once(model: Model, held: Ints) -> Edit:
    """JAX's own threads download each result once it is ready. They move with it, and the host goes on without them."""
    calls, edges = model.calls, model.edges
    downloads = pick(model.activity.ops_of(OpKind.DOWNLOAD), calls.op, False)
    fetches = np.isin(calls.thread, np.setdiff1d(calls.thread[downloads], calls.thread[held]))
    handoffs = where(edges.kind == Edge.HANDOFF)
    waker, woken = (model.nodes.call[side[handoffs]] for side in (edges.source, edges.target))
    return Edit(drop=handoffs[fetches[waker] & ~fetches[woken]], scale_host=((where(fetches), 0.0),))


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
