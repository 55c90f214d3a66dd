"""The cost of each call outweighs the transfer that it starts.

Every copy and launch costs the host several microseconds, in which the link could have moved hundreds of kilobytes.
With chunks below that size the GPU waits for the host, and more streams only add calls.

**Fix.** Use fewer, larger chunks. About eight are enough to overlap, each of a megabyte or more.

**Prediction.** Neighbouring chunks merge into eight, or fewer of a megabyte. That drops their calls and the host time
between them. Merged copies run at the link's rate. A merged kernel fills the GPU, so it is faster than its parts by a
factor that depends on how little of the GPU each part used; the range covers that doubt.
"""

from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice.scene import scene_of
from overlapcheck.analyzers.base.arrays import Ints, changes, dense, group_order, mask_of, pick, run_ids, where
from overlapcheck.analyzers.base.phrases import duration, size
from overlapcheck.analyzers.model.engines import device_property
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, per_step
from overlapcheck.analyzers.replay.dispatch import dispatch_gaps, without_dispatch
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import TRANSFERS
from overlapcheck.trace.kinds import OpKind

_ADVISED_BYTES = 1 << 20
_MERGE = (
    "Use fewer, larger copies: at most eight, each of a megabyte or more. Give every small array its own part of one "
    "pinned buffer, and refill that buffer only after a wait covers its copy."
)


def propose(model: Model) -> Iterator[Proposal]:
    ops, calls = model.ops, model.calls
    members, run = _runs_of_tiny_chunks(model)
    if not len(members):
        return
    # Like operations of a run merge into the first of each group, which takes the whole group's work.
    names = model.activity.op_column("name")
    alike = dense(run, ops.stream[members], ops.kind[members], names[members])
    order = group_order(alike)
    members, alike, run = members[order], alike[order], run[order]
    first, count = where(changes(alike)), np.bincount(alike)
    across_streams = dense(run[first], ops.kind[members[first]], names[members[first]])
    streams = np.bincount(across_streams)[across_streams]
    moved = np.bincount(run, ops.bytes[members] * model.activity.ops_of(*TRANSFERS)[members])[run[first]]
    chunks = np.minimum(moved // _ADVISED_BYTES, tuning.rules.ADVISED_CHUNKS).astype(np.int32)
    groups = np.maximum(chunks // streams, 1)
    leads = changes(alike, (np.arange(len(members)) - first[alike]) * groups[alike] // count[alike])
    group, node = run_ids(leads), model.nodes.of_op[members]
    gone = np.unique(ops.call[members[~leads]])
    copies = members[model.activity.ops_of(*TRANSFERS)[members]]
    link = model.engines.links[int(ops.device[copies[0]])].upload
    shorten, free_calls = without_dispatch(model, np.union1d(gone, _markers_between(model, gone)))
    lags = model.edges_into(
        node[~leads], Edge.SUBMIT, Edge.STREAM, Edge.BARRIER, Edge.DATA, Edge.QUEUE, Edge.COPY_ORDER
    )
    is_kernel = model.activity.ops_of(OpKind.KERNEL)[members]
    is_pinned = model.activity.ops_of(*TRANSFERS)[members] & ~ops.pageable[members]
    sms_used = np.fmin(
        model.activity.op_column("blocks")[members] / device_property(model.activity, "sm_count")[members], 1
    )
    used = model.engines.slots[members], model.engines.share[members], np.where(sms_used > 0, sms_used, 1)

    def edit(outlook: Outlook) -> Edit:
        own = np.maximum(model.work[node], 1)
        working = np.maximum(own - tuning.rules.KERNEL_START_UP_NS, tuning.rules.KERNEL_WORK_SHARE * own)
        part = np.where(is_kernel, working * used[outlook], own)
        part = np.where(is_pinned, np.minimum(ops.bytes[members] / link.gb_s[outlook], own), part)
        merged = np.maximum(np.bincount(group, part)[group], own)
        return Edit(
            shorten=(*shorten, (lags, 0.0)),
            scale=(*free_calls, (node, np.where(leads, merged / own, 0))),
            fill_engine=members[leads],
            go_first=members[~leads],
        )

    cost_ns = float(np.median((calls.end - calls.start + dispatch_gaps(model))[ops.call[copies]]))
    typical = float(np.median(ops.bytes[copies]))
    uploads = model.activity.ops_of(OpKind.UPLOAD)[copies].any()
    yield Proposal(
        f"{per_step(model, ops.call[copies]):,} copies of {size(typical)} each cost the host {duration(cost_ns)}, "
        f"and need the link for only {duration(typical / link.gb_s.expected)}.",
        Remedy(_MERGE, scene_of(model, ops.call[copies]).example("merged-chunks") if uploads else None),
        np.unique(ops.call[copies]),
        np.sort(members),
        edit,
        assumptions=("The chunks are independent and can be contiguous, and a merged kernel fills the GPU.",),
    )


def _runs_of_tiny_chunks(model: Model) -> tuple[Ints, Ints]:
    """The operations in long, unbroken runs of small copies and the few kernels between them, and each one's run."""
    ops, calls = model.ops, model.calls
    copy = model.activity.ops_of(*TRANSFERS)
    if np.count_nonzero(copy) < tuning.rules.TINY_COPIES:
        return where(copy)[:0], where(copy)[:0]
    order = model.flow.in_order[((ops.instance >= 0) & (ops.call >= 0))[model.flow.in_order]]
    order = order[group_order(calls.thread[ops.call[order]])]
    call, gap = ops.call[order], dispatch_gaps(model)
    rate = max(link.upload.gb_s.expected for link in model.engines.links.values())
    cost_ns = model.holds.typical_cost_ns + float(np.median(gap[call[copy[order]]])) if copy[order].any() else 0
    tiny = copy[order] & (ops.bytes[order] / rate < min(cost_ns, tuning.replay.DISPATCH_GAP_NS))
    steered = np.cumsum(model.waits.feedback)[call]
    since_tiny = np.arange(len(order)) - np.maximum.accumulate(np.where(tiny, np.arange(len(order)), -np.inf))
    fits = (
        (since_tiny <= tuning.rules.BETWEEN_TINY_COPIES_OPS)
        & (tiny | (model.engines.work[order] < max(tuning.rules.SHORT_OP_RATIO * cost_ns, tuning.rules.SHORT_OP_NS)))
        & (tiny | ~copy[order])
    )
    run = run_ids(changes(calls.thread[call], ops.instance[order], steered, fits))
    reads = tiny & model.activity.ops_of(OpKind.DOWNLOAD)[order] & (ops.bytes[order] <= tuning.model.SCALAR_BYTES)
    long_enough = np.bincount(run, tiny & ~reads)[run] >= tuning.rules.TINY_COPIES
    return order[fits & long_enough], run[fits & long_enough]


def _markers_between(model: Model, gone: Ints) -> Ints:
    """Event calls and waits that follow a merged-away submission go with it."""
    calls = model.calls
    submitting = np.maximum.accumulate(np.where(calls.op >= 0, np.arange(len(calls)), -1)).astype(np.int32)
    follows = pick(mask_of(gone, len(calls)), submitting, False) & (pick(calls.thread, submitting) == calls.thread)
    return where(follows & (calls.op < 0) & (calls.boundary == 0) & ((model.nodes.marker >= 0) | model.waits.early))


RULE = Rule(__name__, __doc__, Group.SLOWER, propose=propose, lifts=Lifts.NOTHING)
