"""The GPU idles while the host works outside CUDA.

Python or C++ code, a sleep and I/O all leave the GPU with nothing to do, and no arrangement of streams changes that.
The time between two ranges counts too. Where the host was sampled, gaps are grouped by the function that ran in them,
and the finding lists its lines. Otherwise they are grouped by their length and the calls around them, and gaps that
keep ending in a module load mean that kernels are being compiled at run time.

`data-loading`, `gc-pause`, `gil-contention` and `compilation` take the gaps whose cause is known. Ignoring `host-gap`
ignores those rules too.

**Fix.** Make the named lines cheaper, do their work ahead of time, or move it to another thread or process.

**Prediction.** The saving is a ceiling: each gap shrinks to what dispatching a call can take. It stays
out of the predicted time. It is a warning only where the host is the limit once the other fixes are in, and the
profiler's own cost does not account for the saving.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice.staging import staged_by_cupy
from overlapcheck.analyzers.base.arrays import Bools, Floats, dense, inverse, pick, where
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.host import signatures
from overlapcheck.analyzers.host.lines import function_ids
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.places import by_place, locations, place_ids
from overlapcheck.analyzers.proposals.host_time import HostTime, frequency, typical_length
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import Boundary
from overlapcheck.trace.kinds import CallKind, Library, OpKind, ThreadState

_UNSAMPLED = (
    "Make the host code before this call cheaper, do it ahead, or move it to another thread or process. "
    "`overlapcheck run` samples the host, and names that code's line."
)
_BY_STATE: dict[ThreadState | None, tuple[str, Remedy]] = {
    ThreadState.RUNNING: (
        "runs",
        Remedy("Make these lines cheaper, or run them for the next step on another thread or process meanwhile."),
    ),
    ThreadState.SLEEPING: (
        "sleeps or waits in",
        Remedy("Take the sleep out of the loop, or start what it waits for a step earlier."),
    ),
    ThreadState.IO: (
        "reads or writes in",
        Remedy("Let another thread do this I/O: read a step ahead, and write behind the loop."),
    ),
}
_PYTORCHS_OWN = (
    (
        signatures.BACKWARD,
        (
            "dispatches the backward pass in",
            Remedy("This is autograd's own cost. A larger batch, `torch.compile` or a CUDA graph makes less of it."),
        ),
    ),
    (
        signatures.OPTIMIZER,
        ("steps the optimizer in", Remedy("Give the optimizer `fused=True`, so that one call updates all parameters.")),
    ),
)
_JAX_STAGING = Remedy(
    "JAX copies each NumPy argument into pinned memory first. Pass the next batch to `jax.device_put` a step ahead, "
    "and read results such as the loss only every few steps, so that this overlaps the GPU's work."
)
_COMPILING = Remedy("Keep shapes fixed (pad or bucket them), or warm up and cache the kernels for every shape.")


def propose(model: Model) -> Iterator[Proposal]:
    calls, gap_ns = model.calls, model.host.other_ns
    ending = model.calls_in_window((gap_ns >= model.host.dispatch_limit_ns) & model.usual[calls.instance])
    ending = np.setdiff1d(ending, staged_by_cupy(model)[1])  # `pageable-copy` reports those
    gaps = HostTime(model, dict(model.host.gaps(ending)))
    if not len(model.trace.calls) or gaps.total_ns <= tuning.rules.HOST_GAPS_SHARE * model.recorded_ns:
        return
    is_sampled = 2 * gaps.profile().total_ns > gaps.total_ns
    main, *rest = (
        _by_function(gaps) if is_sampled else _by_neighbouring_calls(model, np.intersect1d(ending, gaps.calls))
    )
    least_ns = tuning.rules.OWN_FINDING_GAP_SHARE * gaps.total_ns
    large = [group for group in rest[: tuning.rules.FURTHER_GAP_PLACES] if group.time.total_ns >= least_ns]

    # Small groups would each be a finding too many, so they count with the largest.
    with_main = reduce(HostTime.without, (group.time for group in large), gaps)
    others_ns = with_main.total_ns - main.time.total_ns
    noticeable = others_ns > tuning.rules.OTHER_GAPS_RATIO * main.time.total_ns
    yield _proposal(main, with_main, f" Other gaps add {duration(others_ns / model.instances)}." if noticeable else "")
    yield from (_proposal(group, group.time, "") for group in large)


@dataclass(frozen=True, eq=False)
class _Group:
    """Gaps in which the same thing ran."""

    time: HostTime
    describe: Callable[[HostTime], tuple[str, Remedy]]


def _proposal(group: _Group, priced: HostTime, remark: str) -> Proposal:
    host = priced.model.host
    beyond_dispatch_ns = host.other_ns[priced.calls] - host.dispatch_limit_ns
    edit = Edit(cut_host=((priced.calls, priced.call_ns * beyond_dispatch_ns / host.other_ns[priced.calls]),))
    message, remedy = group.describe(group.time)
    return replace(group.time.proposal(message + remark, remedy, edit, group.time.profile()), role=Role.CEILING)


def _by_function(gaps: HostTime) -> list[_Group]:
    """The few functions that were seen running longest."""
    functions = function_ids(gaps.model.host)
    time_ns = np.bincount(functions + 1, gaps.profile().time_ns)[1:]
    longest = np.argsort(-time_ns, kind="stable")[: 1 + tuning.rules.FURTHER_GAP_PLACES]

    def running(function: int) -> HostTime:
        return gaps.only(lambda feeder: feeder.samples[pick(functions, feeder.samples.frame) == function].time)

    return [_Group(running(function), _seen) for function in longest if time_ns[function]] or [_Group(gaps, _unseen)]


def _seen(time: HostTime) -> tuple[str, Remedy]:
    doing, remedy = _BY_STATE.get(time.usual_state(), _BY_STATE[ThreadState.RUNNING])
    profile = time.profile()
    if own := next((each for frames, each in _PYTORCHS_OWN if profile.share_below_the_user(frames) > 0.5), None):
        doing, remedy = own
    if _precedes_jax_upload(time):
        doing, remedy = "stages an upload in", _JAX_STAGING
    function = next((line.function for line in profile.lines()), None)
    inside = f" `{function}`" if function and function != "<module>" else " this code"
    return f"The GPU waits while the host {doing}{inside}: {time.extent()}.", remedy


def _precedes_jax_upload(time: HostTime) -> bool:
    """Most of the time ends in a large upload, which another of JAX's threads submits."""
    model, ops = time.model, time.model.ops
    if model.trace.info.library != Library.JAX:
        return False
    working = where(~model.activity.ops_of(OpKind.HOST_FUNCTION))
    done_by = np.maximum.accumulate(ops.end[working])
    following = pick(working, np.searchsorted(done_by, model.calls.start[time.calls]).clip(max=len(working) - 1))
    is_staged = model.activity.ops_of(OpKind.UPLOAD) & (ops.bytes >= tuning.rules.CUPY_STAGED_BYTES)
    return bool(2 * time.call_ns[pick(is_staged, following, False)].sum() > time.call_ns.sum())


def _by_neighbouring_calls(model: Model, ending: CallIds) -> list[_Group]:
    """Without samples, gaps between the same calls and of like length most likely hold the same code."""
    calls, gap_ns = model.calls, model.host.other_ns
    before = calls.previous[ending]
    sides = [place_ids(model.trace, pick(calls.site, side)) for side in (before, ending)]
    kinds = [
        np.where(place < 0, pick(calls.kind, side), -1) for place, side in zip(sides, (before, ending), strict=True)
    ]
    place = dense(sides[1], *(np.where(sides[1] < 0, key, -1) for key in (sides[0], *kinds)))
    place[_leads_to_module_load(model, ending)] = -1
    groups = [_of_typical_length(group, gap_ns[group]) for group in by_place(model, ending, gap_ns[ending], place)]
    groups.sort(key=lambda group: -gap_ns[group].sum())
    return [_Group(HostTime(model, dict(model.host.gaps(group))), _unseen) for group in groups]


def _of_typical_length(calls: CallIds, gap_ns: Floats) -> CallIds:
    is_like: Bools = gap_ns * tuning.host.LIKE_GAPS_RATIO >= typical_length(gap_ns)
    return calls[is_like]


def _unseen(time: HostTime) -> tuple[str, Remedy]:
    model, ending = time.model, time.calls
    preceding = model.calls.real_before(ending)
    start = locations(model, preceding[preceding >= 0])
    between = " between two steps" if (model.calls.boundary[ending] == Boundary.BEGIN).all() else ""
    after = f", after {start[0]}" if start and str(start[0]) else ""
    length, often = duration(time.total_ns / time.stretches), frequency(time.stretches, model.instances)
    message = f"The host works outside CUDA for {length}{between}{after}, {often}."
    loads = _leads_to_module_load(model, ending)
    if loads.mean() > 0.5 and len(ending) >= tuning.rules.REPEATED_COMPILATIONS:
        return f"{message} Each gap ends in a module load: kernels are compiled at run time.", _COMPILING
    stages = " Before an upload, it can be `asarray` copying an array that is not pinned."
    return message, Remedy(_UNSAMPLED + (stages if model.trace.info.library == Library.CUPY else ""))


def _leads_to_module_load(model: Model, ending: CallIds) -> Bools:
    """A module load comes before the next submission."""
    calls = model.calls
    following, is_load = inverse(calls.previous, len(calls)), model.activity.calls_of(CallKind.MODULE_LOAD)
    loads, call = np.zeros(len(ending), np.bool_), ending
    for _ in range(tuning.rules.MODULE_LOAD_CALLS):
        loads |= pick(is_load, call, False)
        call = np.where(pick(calls.op, call, 0) < 0, pick(following, call), -1)
    return loads


RULE = Rule(__name__, __doc__, Group.OTHER, propose=propose, lifts=Lifts.NOTHING)
