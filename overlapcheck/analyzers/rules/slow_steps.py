"""A few steps hold much of the time.

A checkpoint, an evaluation or a log in every Nth step leaves the median step as it is, and can still make the loop
several times slower. A step is slow above twice the median, counting the time since the step before. The finding names
the line that adds most to the slow steps. There is no such finding where others explain that time.

**Fix.** Do that work less often, or beside the loop: copy what it needs to pinned memory without waiting, and let
another thread write it. The HTML report opens the slowest step.

**Prediction.** The saving is a ceiling: at each place, a slow step takes what the other steps take there. It comes on
top of the plan, and stays out of the predicted time. It is a warning from a tenth of the time that the other fixes
leave. One slow step alone must hold a quarter of the window.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, dense, largest_by, pick, where
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.base.phrases import counted, duration
from overlapcheck.analyzers.diagnosis import Finding, Severity
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.places import by_place, place_ids
from overlapcheck.analyzers.proposals.examples import example
from overlapcheck.analyzers.proposals.host_time import HostTime, placed
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.trace.kinds import OpKind

_SAVING = "If it saves or logs, do that less often, or copy the data once and let another thread write it."
_ON_HOST = Remedy("Find what the host does only in these steps. Do it less often, or on another thread or process.")
_ON_GPU = Remedy("If it evaluates, do that less often or on less data. If the input is larger, even out the batches.")
_ON_OTHER_RANK = Remedy("A collective lasts until the last rank arrives. Look at the same steps on the other ranks.")


@dataclass(frozen=True, eq=False)
class _Excess:
    """By call or operation: the factor that takes it down to what usual steps spend at its place."""

    factor: Floats
    time_ns: Floats
    only_in_slow_steps: Bools


def propose(model: Model) -> Iterator[Proposal]:
    calls, ops, nodes, steps = model.calls, model.ops, model.nodes, model.recorded_steps
    usual_ns = float(np.median(steps.elapsed_ns))
    slow = where(~model.usual & (steps.elapsed_ns - usual_ns > tuning.rules.SLOW_STEP_EXCESS_NS))
    slow = slow[~_profilers_own(model, slow, usual_ns)]
    if not len(slow) or not len(model.trace.calls):
        return
    is_slow = np.isin(np.arange(model.instances), slow)
    place = dense(place_ids(model.trace, calls.site), calls.kind, calls.boundary)
    gap_ns = model.host.gap_ns
    call_ns = model.work[nodes.entry] + np.where(nodes.exit != nodes.entry, model.work[nodes.exit], 0)
    gaps, in_calls = (_excess(model, is_slow, calls.instance, place, time_ns) for time_ns in (gap_ns, call_ns))
    kernel = dense(model.activity.op_column("name"), ops.kind)
    on_gpu = _excess(model, is_slow, ops.instance, kernel, model.work[nodes.of_op])

    what, remedy = _describe(model, gaps.time_ns.sum() + in_calls.time_ns.sum(), on_gpu, len(slow))
    long_calls, long_ops = (where(excess.factor < 1) for excess in (in_calls, on_gpu))
    if remedy is not _ON_OTHER_RANK:  # no change to this rank shortens its wait for another
        long_ops = long_ops[~model.activity.ops_of(OpKind.COMMUNICATION)[long_ops]]
    returns = long_calls[nodes.exit[long_calls] != nodes.entry[long_calls]]
    edit = replace(
        _with_usual_gaps(model, gaps, _excess(model, is_slow, calls.instance, place, model.host.other_ns)),
        scale=(
            (nodes.entry[long_calls], in_calls.factor[long_calls]),
            (nodes.exit[returns], in_calls.factor[returns]),
            (nodes.of_op[long_ops], on_gpu.factor[long_ops]),
        ),
    )
    at_fault = _at_fault(model, gaps, in_calls, on_gpu)
    if not len(at_fault):
        return
    share = steps.elapsed_ns[slow].sum() / steps.elapsed_ns.sum()
    slow_ns, others_ns = (steps.elapsed_ns[mask].mean() for mask in (is_slow, ~is_slow))
    excess_share = len(slow) * (slow_ns - others_ns) / steps.elapsed_ns.sum()
    proposal = Proposal(
        f"{len(slow):,} of {counted(model.instances, 'step')}{_rhythm(model, slow)} "
        f"{'holds' if len(slow) == 1 else 'hold'} {share:.0%} of the time: "
        f"{duration(slow_ns)} against {duration(others_ns)}. {what}",
        remedy,
        at_fault,
        long_ops,
        edit,
        Role.REMAINDER,
        Severity.WARNING if len(slow) > 1 or excess_share >= tuning.rules.LONE_SLOW_STEP_SHARE else Severity.NOTE,
    )
    # Where the host was seen, its line is surer than the call next to the gap.
    profile = HostTime(model, dict(model.host.gaps(where(gaps.factor < 0.5)))).profile()
    is_seen = 2 * profile.total_ns > gaps.time_ns.sum() + in_calls.time_ns.sum() + on_gpu.time_ns.sum()
    yield placed(proposal, profile) if is_seen else replace(proposal, host_frames=profile.lines())


def _with_usual_gaps(model: Model, gaps: _Excess, unexplained: _Excess) -> Edit:
    """A limit, so that what another fix takes out of a gap does not come off twice.

    Long work with no known cause is cut as well: it can share its gap with usual work that another fix removes.
    """
    factor = gaps.factor[model.nodes.call[model.edges.target[model.host_gap_edges]]]
    long = model.host_gap_edges[factor < 1]
    chores = where(unexplained.time_ns >= tuning.host.SLOWEST_DISPATCH_NS)
    return Edit(
        shorten=((long, model.timed.lag[long] * factor[factor < 1]),), cut_host=((chores, unexplained.time_ns[chores]),)
    )


def blames_another_rank(finding: Finding) -> bool:
    return finding.fix == _ON_OTHER_RANK.full_text


def _profilers_own(model: Model, slow: Ints, usual_ns: float) -> Bools:
    """By slow step: the profiler's own work, such as flushing its buffers, accounts for most of the excess."""
    steps, overheads = model.recorded_steps, model.trace.overheads
    start, end = (
        (overheads[name] - model.activity.origin_ns).to_numpy().astype(np.float64) for name in ("start_ns", "end_ns")
    )
    own_ns = Intervals.union(start, end).within(steps.elapsed_from[slow], (steps.elapsed_from + steps.elapsed_ns)[slow])
    return own_ns > 0.5 * (steps.elapsed_ns[slow] - usual_ns)


def _excess(model: Model, is_slow: Bools, instance: Ints, place: Ints, time_ns: Floats) -> _Excess:
    in_usual, in_slow = pick(model.usual, instance, False), where(pick(is_slow, instance, False))
    places = int(place.max()) + 1
    usual_ns = np.bincount(place[in_usual], time_ns[in_usual], places) / np.count_nonzero(model.usual)
    group = dense(instance[in_slow], place[in_slow])
    factor = np.ones(len(place))
    level_ns = _level_ns(group, time_ns[in_slow], usual_ns[place[in_slow]])
    factor[in_slow] = np.minimum(level_ns / np.maximum(time_ns[in_slow], 1), 1)
    return _Excess(factor, time_ns * (1 - factor), np.bincount(place[in_usual], minlength=places)[place] == 0)


def _level_ns(group: Ints, time_ns: Floats, total_ns: Floats) -> Floats:
    """For each time: the limit under which its group's times add up to `total_ns`. The longest give way first."""
    order = np.lexsort((time_ns, group))
    group_sorted, ascending_ns = group[order], time_ns[order]
    first, past_last = (np.searchsorted(group_sorted, group_sorted, side) for side in ("left", "right"))
    before_ns = np.cumsum(ascending_ns) - ascending_ns
    left_for_the_rest_ns = total_ns[order] - (before_ns - before_ns[first])
    shared_evenly_ns = left_for_the_rest_ns / (past_last - np.arange(len(order)))
    return largest_by(group_sorted, shared_evenly_ns, len(group))[group]


def _at_fault(model: Model, gaps: _Excess, in_calls: _Excess, on_gpu: _Excess) -> CallIds:
    """The calls at the place that adds most. A gap belongs to the call after it, unless the one before it says more."""
    calls = model.calls
    ending = where(gaps.time_ns > 0)
    before = calls.real_before(ending)
    says_more = pick(gaps.only_in_slow_steps, before, False) & ~gaps.only_in_slow_steps[ending]
    blamed = np.r_[np.where(says_more | (calls.row[ending] < 0), before, ending), model.ops.call]
    blamed_ns = np.r_[gaps.time_ns[ending], on_gpu.time_ns]
    added_ns = in_calls.time_ns + np.bincount(blamed[blamed >= 0], blamed_ns[blamed >= 0], len(calls))
    candidates = model.calls_in_window((added_ns > 0) & (calls.row >= 0))
    return by_place(model, candidates, added_ns[candidates])[0] if len(candidates) else candidates


def _describe(model: Model, host_ns: float, on_gpu: _Excess, count: int) -> tuple[str, Remedy]:
    computing_ns = on_gpu.time_ns[model.activity.ops_of(OpKind.KERNEL, OpKind.GRAPH)].sum()
    waiting_ns = on_gpu.time_ns[model.activity.ops_of(OpKind.COMMUNICATION)].sum()
    if waiting_ns > max(host_ns, computing_ns):
        return f"Each spends {duration(waiting_ns / count)} more in collectives.", _ON_OTHER_RANK
    extra = where(on_gpu.only_in_slow_steps & (on_gpu.factor < 1))
    if computing_ns > host_ns:
        return f"Each adds {duration(computing_ns / count)} of kernels.", _ON_GPU
    added = f"Each adds {duration(host_ns / count)} on the host"
    downloads = model.activity.ops_of(OpKind.DOWNLOAD)
    if downloads[extra].any() or on_gpu.time_ns[downloads].sum() > 0.5 * model.engines.work[downloads].sum():
        remedy = Remedy(_SAVING, example("background-checkpoint", model.trace.info.library))
        return f"{added}, and downloads that the other steps do not make.", remedy
    return f"{added}, here.", _ON_HOST


def _rhythm(model: Model, slow: Ints) -> str:
    distances = np.diff(slow)
    regular = len(np.unique(model.tracks)) == 1 and len(distances) > 1 and (distances == distances[0]).all()
    return f" (one in every {distances[0]})" if regular and distances[0] > 1 else ""


RULE = Rule(__name__, __doc__, Group.OTHER, propose=propose, lifts=Lifts.NOTHING, expects_like_steps=True)
