"""A collective runs with no kernel beside it, although compute could hide it.

Communication uses few SMs, so it costs little while other kernels run. It is exposed where gradients are reduced only
after the backward pass, where one bucket holds most of them, where every micro-batch reduces them, where parameters
are gathered only when they are needed, and where a collective shares the compute stream.

**Fix.** The finding names what fits: reducing during the backward pass, a smaller bucket, `no_sync` during
accumulation, FSDP's prefetch, or an asynchronous call on a stream of its own.

**Prediction.** The collectives run beside the compute next to them, as far as that lasts, but for the last, which has
nothing left to hide behind. One rank's trace cannot tell a transfer from a wait for another rank, so there the finding
is a note. On [a job](many-ranks.md) only the transfer counts, and a fix to the reduction of gradients is a warning.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Neighbours, changes, dense, mask_of, pick, where
from overlapcheck.analyzers.base.ids import OpIds
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.base.phrases import duration, size
from overlapcheck.analyzers.model.collectives import collective_calls, one_row_each
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role, how_often
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules._rule import Lifts, Rule
from overlapcheck.trace.kinds import Collective, Library, OpKind

_REDUCTIONS = (Collective.ALL_REDUCE, Collective.REDUCE_SCATTER)
_BUCKETS = 4
"""What the advice splits a bucket into."""
_NO_SYNC = (
    "Reduce the gradients once for each optimizer step: run all but the last micro-batch under `model.no_sync()`."
)
_DURING_BACKWARD = (
    "Reduce each gradient as soon as it is ready: wrap the model in `DistributedDataParallel`, or start the reduction "
    "with `async_op=True` from a gradient hook and wait for it before the optimizer's step."
)
_SMALLER_BUCKETS = "Lower DDP's `bucket_cap_mb` to {}, so that reducing starts while the backward pass still runs."
_PREFETCH = (
    "Gather the next layer's parameters while this one computes. In FSDP, shard each layer by itself, and use "
    "`set_modules_to_forward_prefetch`, or `forward_prefetch=True` in the older API."
)
_ASYNCHRONOUS = "Start it earlier with `async_op=True`, launch work that does not need its result, and then `wait()`."
_OWN_STREAM = "Give it a stream of its own, joined by events, and launch work that does not need its result meanwhile."
_LESS_DATA = "Send less, as with 16-bit gradients, or give each rank more work for each step."
_ARE_GRADIENTS = "These collectives reduce gradients, which nothing reads before the optimizer's step."
_INDEPENDENT = "The step has compute that does not need the collective's result."


@dataclass(frozen=True, eq=False)
class _Series:
    """The window's collectives of one kind from one thread, in order of submission. The arrays are by collective."""

    kind: str
    ops: OpIds
    bytes: Floats
    exposed_ns: Floats


@dataclass(frozen=True)
class _Hiding:
    why: str
    remedy: str
    left: Floats | float | None = None
    """The part of each collective's time that stays exposed. None where nothing could hide it."""
    of_gradients: bool = False


def propose(model: Model) -> Iterator[Proposal]:
    if not model.activity.ops_of(OpKind.COMMUNICATION).any():
        return
    found = sorted(_series(model), key=lambda series: -series.exposed_ns.sum())
    least_ns = tuning.jobs.EXPOSED_SHARE * model.recorded_ns
    if sum(series.exposed_ns.sum() for series in found) >= least_ns:
        for series in [found[0], *(other for other in found[1:] if other.exposed_ns.sum() >= least_ns)]:
            yield _proposal(model, series, _hiding(model, series))


def _series(model: Model) -> Iterator[_Series]:
    ops = model.ops
    computes = model.activity.ops_of(OpKind.KERNEL, OpKind.GRAPH)
    kernels = one_row_each(collective_calls(model.activity))
    every, kinds = kernels["op"].to_numpy(), kernels["kind"].fill_null("collective")
    exposed_ns = ops.end[every] - ops.start[every]
    for process in np.unique(ops.process[every]):
        compute, own = computes & (ops.process == process), ops.process[every] == process
        exposed_ns[own] -= Intervals.union(ops.start[compute], ops.end[compute]).within(
            ops.start[every[own]], ops.end[every[own]]
        )
    group = dense(kinds.rank("dense").to_numpy(), pick(model.calls.thread, ops.call[every]))
    group[(ops.instance[every] < 0) | (ops.call[every] < 0)] = -1
    sizes = kernels["bytes"].fill_null(0).cast(float).to_numpy()
    for number in np.unique(group[group >= 0]):
        rows = where(group == number)
        yield _Series(kinds[int(rows[0])], every[rows], sizes[rows], exposed_ns[rows])


def _hiding(model: Model, series: _Series) -> _Hiding:
    pytorch = model.trace.info.library is Library.PYTORCH
    if pytorch and series.kind in _REDUCTIONS and (found := _hiding_gradients(model, series)):
        return found
    ops = model.ops
    computes = model.activity.ops_of(OpKind.KERNEL, OpKind.GRAPH) & (ops.process == ops.process[series.ops[0]])
    left = _left_beside(model, series, model.ops_in_window(computes))
    if mask_of(ops.stream[computes], len(model.activity.streams.id))[ops.stream[series.ops]].mean() > 0.5:
        return _Hiding("runs on a stream that computes", _ASYNCHRONOUS if pytorch else _OWN_STREAM, left)
    if series.exposed_ns.sum() < 0.5 * (ops.end - ops.start)[series.ops].sum() or _from_backward(model, series):
        return _Hiding("outlasts the compute beside it", _LESS_DATA)
    if pytorch and series.kind == Collective.ALL_GATHER:
        return _Hiding("is waited for as soon as it starts", _PREFETCH, left)
    return _Hiding("is waited for as soon as it starts", _ASYNCHRONOUS if pytorch else _OWN_STREAM, left)


def _hiding_gradients(model: Model, series: _Series) -> _Hiding | None:
    """PyTorch runs the backward pass on a thread of its own, which tells its kernels and its collectives apart."""
    ops, backward = model.ops, _backward_kernels(model, series)
    if not len(backward):
        return None
    instance, begins_pass = ops.instance[series.ops], _begins_a_pass(model, series, backward)
    if not _from_backward(model, series):
        last_kernel = Neighbours(ops.call[backward], ops.instance[backward]).after(ops.call[series.ops], instance) < 0
        # A loss or a norm is reduced there too, and is tiny.
        if last_kernel.all() and (series.bytes.max() > tuning.model.SCALAR_BYTES or not series.bytes.any()):
            left = _left_beside(model, series, backward)
            return _Hiding("starts only after the backward pass", _DURING_BACKWARD, left, of_gradients=True)
        return None
    if series.kind != Collective.ALL_REDUCE or np.isin(ops.stream[series.ops], ops.stream[backward]).any():
        return None  # FSDP has no buckets, and DDP does not reduce on the compute stream
    passes = np.cumsum(begins_pass)
    last_pass = np.zeros(model.instances, np.int64)
    last_pass[instance] = passes
    if (passes < last_pass[instance]).mean() >= 0.5 and _one_optimizer_step_each(model):
        kept = (passes == last_pass[instance]).astype(np.float64)
        return _Hiding("follows every micro-batch's backward pass", _NO_SYNC, kept, of_gradients=True)
    if series.bytes.max() > tuning.jobs.SMALLEST_BUCKET_BYTES and (
        series.bytes.max() * begins_pass.sum() > 0.5 * series.bytes.sum()
    ):
        cap_mb = max(int(series.bytes.max()) // _BUCKETS >> 20, 1)
        hidden_already = 1 - series.exposed_ns / _taken(model, series)
        at_best = np.maximum(_left_beside(model, series, backward, _BUCKETS), hidden_already)
        return _Hiding(
            "holds most gradients in one bucket", _SMALLER_BUCKETS.format(cap_mb), at_best, of_gradients=True
        )
    return None


def _taken(model: Model, series: _Series) -> Floats:
    return np.maximum((model.ops.end - model.ops.start)[series.ops], 1)


def _loop_threads(model: Model) -> Bools:
    """By thread: the steps are its own."""
    calls = model.calls
    return mask_of(calls.thread[model.nodes.call[model.boundaries[0]]], int(calls.thread.max()) + 1)


def _from_backward(model: Model, series: _Series) -> bool:
    owned = _loop_threads(model)[model.calls.thread[model.ops.call[series.ops[0]]]]
    return model.trace.info.library is Library.PYTORCH and not owned


def _backward_kernels(model: Model, series: _Series) -> OpIds:
    ops = model.ops
    elsewhere = ~pick(_loop_threads(model)[model.calls.thread], ops.call, True)
    own = ops.process == ops.process[series.ops[0]]
    return model.ops_in_window(model.activity.ops_of(OpKind.KERNEL) & elsewhere & own)


def _begins_a_pass(model: Model, series: _Series, backward: OpIds) -> Bools:
    """The loop's own thread has launched a kernel since the collective before, so another forward pass lay between."""
    ops = model.ops
    forward = model.activity.ops_of(OpKind.KERNEL) & ~mask_of(backward, len(ops)) & (ops.call >= 0)
    forward &= ops.process == ops.process[series.ops[0]]
    return changes(np.searchsorted(np.sort(ops.call[forward]), ops.call[series.ops]), ops.instance[series.ops])


def _one_optimizer_step_each(model: Model) -> bool:
    """A range around several whole steps also has several backward passes, and needs each of its reductions."""
    ranges, window = model.trace.ranges, model.activity.selection.instances
    steps = ranges.filter(ranges["name"].cast(str).str.contains(r"(?i)^optimizer\.step"))
    inside = steps["start_ns"].is_between(window["start_ns"].min(), window["end_ns"].max(), "left").sum()
    return bool(0.5 * model.instances < inside < 2 * model.instances - 1)


def _left_beside(model: Model, series: _Series, compute: OpIds, pieces: int = 1) -> float:
    """Of a step's pieces of communication, the first needs some compute and the last outlasts all of it."""
    pieces *= max(len(series.ops) // len(np.unique(model.ops.instance[series.ops])), 1)
    hideable = 1 - 1 / max(pieces, 2)
    return float(1 - hideable * min(model.engines.work[compute].sum() / _taken(model, series).sum(), 1))


def _proposal(model: Model, series: _Series, hiding: _Hiding) -> Proposal:
    calls, exposed_ns = model.ops.call[series.ops], series.exposed_ns.sum()
    what = series.kind + (f" of {size(float(np.median(series.bytes)))}" if series.bytes.all() else "")
    return Proposal(
        f"The {what} {hiding.why}, {how_often(model, calls)}. No kernel hides "
        f"{duration(exposed_ns / model.instances)} of it, which includes any wait for a late rank.",
        Remedy(hiding.remedy),
        calls,
        series.ops,
        None if hiding.left is None else Edit(scale=((model.nodes.of_op[series.ops], hiding.left),)),
        Role.FACT if hiding.left is None else Role.OPTION if hiding.of_gradients else Role.CEILING,
        assumptions=() if hiding.left is None else (_ARE_GRADIENTS if hiding.of_gradients else _INDEPENDENT,),
        always_reported=True,
    )


RULE = Rule(__name__, __doc__, Group.OTHER, propose=propose, lifts=Lifts.NOTHING, across_ranks=True)
