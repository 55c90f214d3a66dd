"""Host memory is not pinned.

The GPU can only reach page-locked host memory. The driver moves any other memory piece by piece through a staging
buffer, several times slower, and holds the calling thread meanwhile. An "async" copy of pageable memory therefore
overlaps with nothing that the same thread submits after it. CuPy's `asarray` does the staging itself, which
shows as host time before a pinned upload.

**Fix.** Allocate the host buffers pinned, once, and reuse them. Pinning is slow, so it pays only for a buffer that is
copied many times. A PyTorch DataLoader pins its batches with `pin_memory=True`, and PyTorch pins the result of a
download with `non_blocking=True`. Data that is copied once must be produced or used in place, in a ring of pinned
buffers. Small copies that the program waits for anyway are waits, not pinning problems.

**Prediction.** The copies take their size divided by the pinned rate, and stop holding the host. The rate comes from
the trace's own pinned copies, else from a measurement of the machine (`run` makes one, and `doctor --calibrate` stores
one), else from the GPU's model; the range covers the doubt. Staging no longer empties the core's cache. A loader that
pins also frees its workers' batches off the main thread, and two buffers take longer to fill than one that stays in the
cache. Where no host buffer is copied twice, the saving is only a ceiling: the host may still have to move every byte.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice.copies import copy_remedy, each_used_once, host_time_saved_ns, upload_remedy
from overlapcheck.analyzers.advice.staging import staged_by_cupy
from overlapcheck.analyzers.base.arrays import Floats, Ints, pick
from overlapcheck.analyzers.base.phrases import counted, duration, size
from overlapcheck.analyzers.diagnosis import Confidence
from overlapcheck.analyzers.model.links import Direction, Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.places import by_place
from overlapcheck.analyzers.proposals.cooling import Refills
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Role
from overlapcheck.analyzers.proposals.wait_edits import tiny_blocking_uploads, value_reads
from overlapcheck.analyzers.replay.dispatch import dispatch_gaps
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import TRANSFERS
from overlapcheck.trace.kinds import OpKind

_IN_PLACE = "The host can produce or use the data in the pinned buffers, with no copy of its own."


def propose(model: Model) -> Iterator[Proposal]:
    ops = model.ops
    is_wait = pick(value_reads(model), ops.call, False) | tiny_blocking_uploads(model)
    for direction in TRANSFERS:
        copies = model.ops_in_window(ops.pageable & ~is_wait & model.activity.ops_of(direction))
        call = ops.call[copies]
        for calls in by_place(model, np.unique(call[call >= 0])):
            yield _pin(model, calls, copies[np.isin(call, calls)])
        if (call < 0).any():
            yield _pin(model, call[:0], copies[call < 0])
    yield from _staged_by_cupy(model)


def _staged_by_cupy(model: Model) -> Iterator[Proposal]:
    ops, gaps = model.ops, dispatch_gaps(model)
    uploads, after_gap = staged_by_cupy(model)
    if not len(uploads):
        return
    edges = model.edges_into(model.nodes.entry[after_gap], Edge.THREAD)
    moved = float(ops.bytes[uploads].mean())

    def edit(outlook: Outlook) -> Edit:
        unstaged_ns = model.timed.lag[edges] - moved / tuning.rules.HOST_COPY_GB_S[outlook]
        return Edit(shorten=((edges, np.maximum(unstaged_ns, tuning.rules.CUPY_DISPATCH_NS)),))

    proposal = Proposal(
        f"CuPy first copies each pageable array of {size(moved)} to a pinned buffer, "
        f"which takes the host up to {duration(float(np.median(gaps[after_gap])))}.",
        upload_remedy(model, uploads, staged=True),
        ops.call[uploads],
        uploads,
        edit,
        assumptions=("The array is not pinned already, and the host time before its upload is that copy.",),
    )
    yield _as_ceiling(proposal) if each_used_once(model, uploads, staged=True) else proposal


def _as_ceiling(proposal: Proposal) -> Proposal:
    assumptions = (_IN_PLACE, *proposal.assumptions)
    return replace(proposal, role=Role.CEILING, warns=True, confidence=Confidence.LIKELY, assumptions=assumptions)


def _directions(model: Model, copies: Ints) -> Iterator[tuple[Direction, Ints]]:
    upload = model.activity.ops_of(OpKind.UPLOAD)[copies]
    for device, link in model.engines.links.items():
        for direction, mine in ((link.upload, upload), (link.download, ~upload)):
            if (mine & (model.ops.device[copies] == device)).any():
                yield direction, copies[mine & (model.ops.device[copies] == device)]


def _pin(model: Model, calls: Ints, copies: Ints) -> Proposal:
    ops, nodes = model.ops, model.nodes
    returns = nodes.exit[calls[nodes.exit[calls] != nodes.entry[calls]]]
    staging = model.edges_into(returns, Edge.STAGING)
    lags = model.edges_into(nodes.of_op[copies], Edge.SUBMIT, Edge.STREAM, Edge.BARRIER)

    uploads = copies[model.activity.ops_of(OpKind.UPLOAD)[copies] & (ops.call[copies] >= 0)]
    saved_ns = host_time_saved_ns(model, uploads) if len(uploads) else None
    refills = Refills.after(model, copies)

    def down_to(at: Ints, most_ns: Floats | float) -> tuple[Ints, Floats]:
        return at, np.minimum(most_ns / np.maximum(model.work[at], 1), 1)

    def edit(outlook: Outlook) -> Edit:
        faster = [
            down_to(nodes.of_op[mine], direction.pinned_ns(ops.bytes[mine], outlook))
            for direction, mine in _directions(model, copies)
        ]
        cheaper = [
            down_to(nodes.entry[calls], model.holds.typical_cost_ns),
            down_to(returns, tuning.rules.ASYNC_RETURN_NS),
        ]
        remedys_own = ((ops.call[uploads], saved_ns(outlook)),) if saved_ns else ()
        return Edit(
            drop=staging,
            shorten=((lags, model.starts.launch_lag_ns),),
            scale=(*faster, *cheaper),
            cut_host=(*remedys_own, (refills.calls, refills.time_ns(outlook))),
            fill_engine=copies,
            pin=copies,
        )

    noun = "upload" if model.activity.ops_of(OpKind.UPLOAD)[copies[0]] else "download"
    count = max(round(len(copies) / len(np.unique(ops.instance[copies]))), 1)
    directions = [direction for direction, _ in _directions(model, copies)]
    rate = ops.bytes[copies].sum() / max((ops.end - ops.start)[copies].sum(), 1)
    effect = f"{rate:.1f} GB/s where pinned memory reaches {directions[0].gb_s.expected:.0f}"
    if ops.bytes[copies].mean() < tuning.rules.TELLING_RATE_BYTES:
        effect = "each goes through the driver's staging buffer"
    effect += ", and the host is held meanwhile" if model.holds.staged[calls].any() else ""
    # Time that a call spends behind kernels is won only if the host has no use for the data yet, which is a guess.
    held_ns = (model.calls.end - model.calls.start)[calls].sum()
    mostly_copying = noun == "upload" or (ops.end - ops.start)[copies].sum() > 0.5 * held_ns
    large = ops.bytes[copies].mean() >= tuning.rules.TELLING_RATE_BYTES
    proposal = Proposal(
        f"Pageable host memory in {counted(count, noun)} of "
        f"{size(ops.bytes[copies].mean())}{' a step' if model.instances > 1 else ''}: {effect}.",
        copy_remedy(model, copies),
        calls,
        copies,
        edit,
        count=count,
        confidence=Confidence.PROVEN if large and mostly_copying else Confidence.LIKELY,
        assumptions=tuple(dict.fromkeys(d.assumption for d in directions if d.assumption)),
    )
    return _as_ceiling(proposal) if each_used_once(model, copies) else proposal


RULE = Rule(__name__, __doc__, Group.PINNED, propose=propose, lifts=Lifts.NOTHING)
