"""The GPU idles while the host works outside CUDA.

Loading data, Python code and run-time compilation all leave the GPU with nothing to do, and no arrangement of streams
changes that. Gaps are grouped by the calls and lines around them. Gaps that keep ending in a module load mean that
kernels are being compiled at run time, usually because a shape changes. The time between two ranges counts too.

**Fix.** Profile the host code between the two places. Move it to another thread or process, do it ahead of time, or
make it cheaper. For compilation, keep shapes fixed or cache the kernels.

**Prediction.** The saving is a ceiling: each gap shrinks to the 100 µs that dispatching a call can take. It stays
out of the predicted time. It is a warning only where the host is the limit once the other fixes are in, and the
profiler's own cost does not account for the saving.
"""

from collections.abc import Iterator

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Ints, dense, inverse, pick
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.model.places import by_place, locations, place_ids
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role, how_often, remedy_for
from overlapcheck.analyzers.proposals.wait_edits import held_up
from overlapcheck.analyzers.replay.dispatch import dispatch_gaps
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import Boundary
from overlapcheck.trace.kinds import CallKind, Library

_TEXT = "Profile the host code before this call. Make it cheaper, do it ahead, or move it to another thread or process."
_AHEAD = "upcoming = executor.submit(prepare, i + 1)  # while the GPU runs chunk i"
REMEDIES = {
    Library.PYCUDA: Remedy(_TEXT, _AHEAD),
    Library.CUPY: Remedy(f"{_TEXT} Before an upload, it can be `asarray` copying an array that is not pinned.", _AHEAD),
    Library.PYTORCH: Remedy(
        _TEXT, "DataLoader(dataset, num_workers=8, persistent_workers=True)  # if it is data loading"
    ),
    Library.CUDA: Remedy(_TEXT, "auto upcoming = std::async(std::launch::async, prepare, i + 1);"),
}
_COMPILING = Remedy("Keep shapes fixed (pad or bucket them), or warm up and cache the kernels for every shape.")


def propose(model: Model) -> Iterator[Proposal]:
    calls, nodes = model.calls, model.nodes
    edges = np.flatnonzero(
        (model.timed.lag >= tuning.replay.DISPATCH_GAP_NS) & np.isin(model.edges.kind, (Edge.THREAD, Edge.HANDOFF))
    )
    edges = edges[nodes.op[model.edges.target[edges]] < 0]
    after = nodes.call[model.edges.target[edges]]
    gap_ns = np.zeros(len(calls))
    gap_ns[after] = np.minimum(model.timed.lag[edges], dispatch_gaps(model)[after])
    follows = pick(model.activity.selection.instances["follows"].to_numpy(), calls.instance, False)
    before_window = (calls.boundary == Boundary.BEGIN) & ~follows
    long = gap_ns >= tuning.replay.DISPATCH_GAP_NS
    ending = model.calls_in_window(long & ~before_window & model.usual[calls.instance])
    if not len(model.trace.calls) or gap_ns[ending].sum() < tuning.rules.HOST_GAPS_SHARE * model.recorded_ns:
        return
    before = calls.previous[ending]
    loads = _leads_to_module_load(model, ending)
    sides = [place_ids(model.trace, pick(calls.site, side)) for side in (before, ending)]
    kinds = [
        np.where(place < 0, pick(calls.kind, side), -1) for place, side in zip(sides, (before, ending), strict=True)
    ]
    place = np.where(loads, -1, dense(sides[1], *(np.where(sides[1] < 0, key, -1) for key in (sides[0], *kinds))))
    main, *rest = by_place(model, ending, gap_ns[ending], place)
    least_ns = tuning.rules.OWN_FINDING_GAP_SHARE * gap_ns[ending].sum()
    large = [group for group in rest[: tuning.rules.FURTHER_GAP_PLACES] if gap_ns[group].sum() >= least_ns]
    for group in (main, *large):
        # Small groups would each be a finding too many, so they count with the largest.
        priced = np.setdiff1d(ending, np.concatenate([main[:0], *large])) if group is main else group
        compiling = np.isin(group, ending[loads]).mean() > 0.5 and len(group) >= tuning.rules.REPEATED_COMPILATIONS
        preceding = model.calls.real_before(group)
        start = locations(model, preceding[preceding >= 0])
        between = f", after {start[0]}" if start and str(start[0]) else ""
        between = (" between two steps" if (calls.boundary[group] == Boundary.BEGIN).all() else "") + between
        why = " Each gap ends in a module load: kernels are compiled at run time." if compiling else ""
        others_ns = gap_ns[priced].sum() - gap_ns[group].sum()
        if others_ns > tuning.rules.OTHER_GAPS_RATIO * gap_ns[group].sum():
            why += f" Other gaps add {duration(others_ns / model.instances)}."
        length = duration(float(np.mean(gap_ns[group])))
        real = group[calls.row[group] >= 0]
        yield Proposal(
            f"The host works outside CUDA for {length}{between}, {how_often(model, group)}.{why}",
            _COMPILING if compiling else remedy_for(model.trace, REMEDIES),
            real if len(real) else preceding[preceding >= 0],
            held_up(model, group - 1),
            Edit(
                shorten=(
                    (model.edges_into(nodes.entry[priced], Edge.THREAD, Edge.HANDOFF), tuning.replay.DISPATCH_GAP_NS),
                )
            ),
            Role.CEILING,
        )


def _leads_to_module_load(model: Model, ending: Ints) -> Bools:
    """A module load comes before the next submission."""
    calls = model.calls
    following, is_load = inverse(calls.previous, len(calls)), model.activity.calls_of(CallKind.MODULE_LOAD)
    loads, call = np.zeros(len(ending), np.bool_), ending
    for _ in range(tuning.rules.MODULE_LOAD_CALLS):
        loads |= pick(is_load, call, False)
        call = np.where(pick(calls.op, call, 0) < 0, pick(following, call), -1)
    return loads


RULE = Rule(__name__, __doc__, Group.OTHER, propose=propose, lifts=Lifts.NOTHING)
