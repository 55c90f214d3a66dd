"""Back-to-back launches are slower than their kernels.

A launch costs the host 5 to 20 µs, or hundreds in a slow framework. When the kernels are shorter than that, each is
done before the next arrives. Streams cannot help, because there is never a second kernel to run.

**Fix.** Fuse the kernels, or capture the sequence in a CUDA graph and launch that. The finding lists the waits,
uploads and allocations that block capture. Under `generate()`, `Trainer`, Lightning, `torch.compile` or JAX, it names
their own option.

**Prediction.** Each unbroken run of short launches becomes one graph launch: the host time between them goes, and the
kernels follow each other about a microsecond apart. Where such runs are most of the step, or a PyTorch model keeps the
GPU waiting for its launches, the graph takes in all its kernels, and the way into the model where samples show it. A
framework's option compiles only the model, so there the launches of its own loop stay, and each pass gains the compiled
wrapper's cost. Graph launches and launches after long host gaps never count. Where a step is a single launch, the run
spans the steps, and the saving is a ceiling. A graph can hide other faults of the host. Those stay in the plan, before
it, since they are easier to mend.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.advice.graphs import compiles_only_the_model, graph_remedy, has_its_graph, in_model
from overlapcheck.analyzers.base.arrays import (
    Bools,
    Floats,
    Ints,
    dense,
    group_order,
    is_any,
    mask_of,
    no_indices,
    pick,
    previous_in_group,
    run_ids,
    where,
)
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.base.tables import numbers
from overlapcheck.analyzers.diagnosis import Cause
from overlapcheck.analyzers.host import signatures
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.proposals.host_time import HostTime, with_host_frames
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Remedy, Role, per_step
from overlapcheck.analyzers.replay.dispatch import dispatch_gaps, without_dispatch
from overlapcheck.analyzers.replay.replay import Edit
from overlapcheck.analyzers.rules import Lifts, Rule
from overlapcheck.analyzers.window.activity import TRANSFERS
from overlapcheck.trace.kinds import CallKind, Library

_BATCHING = Remedy("Give each launch more work, such as a batch of inputs, or capture many steps in one CUDA graph.")
_IN_A_GRAPH = (
    CallKind.LAUNCH,
    CallKind.MEMSET,
    CallKind.COPY_ASYNC,
    CallKind.EVENT_RECORD,
    CallKind.STREAM_WAIT,
    CallKind.OTHER,
)


def propose(model: Model) -> Iterator[Proposal]:
    calls, nodes = model.calls, model.nodes
    one_launch_a_step = model.instances > 1 and len(model.calls_in_window(calls.op >= 0)) == model.instances
    captured = _captured_calls(model, across_steps=one_launch_a_step)
    captured = captured if len(captured) else _starved_in_a_model(model)
    is_launch = _launches(model)
    launches = captured[is_launch[captured]]
    if not len(launches):
        return
    role, added = Role.OPTION if has_its_graph(model) else Role.FIX, no_indices()
    by_compiling = role is Role.FIX and compiles_only_the_model(model)
    whole_step = (by_compiling or _is_whole_step(model, launches)) and not one_launch_a_step
    if whole_step:
        captured = where(mask_of(np.r_[captured, _between_kernels(model)], len(calls)))
    if by_compiling:
        captured, added = _within_the_model(model, captured)
        launches = np.intersect1d(launches, captured)
        if not len(launches):
            return
    kernels = calls.op[launches]
    shorten, scale = without_dispatch(model, captured)
    in_graph = calls.op[captured[calls.op[captured] >= 0]]
    callbacks = in_graph[~is_launch[model.ops.call[in_graph]]]
    scale += ((nodes.of_op[callbacks], 0.0),)
    if whole_step:
        shorten = ((model.edges_into(nodes.entry[captured], Edge.THREAD, Edge.HANDOFF), 0.0),)
    lags = model.edges_into(nodes.of_op[in_graph], Edge.SUBMIT, Edge.STREAM, Edge.BARRIER, Edge.DATA)

    replays, entering_ns = _ways_into_the_model(model, captured if whole_step and not by_compiling else no_indices())

    def edit(outlook: Outlook) -> Edit:
        new_work = (added, tuning.rules.COMPILED_CALL_NS[outlook]), (replays, tuning.rules.REPLAY_CALL_NS[outlook])
        return Edit(
            shorten=(*shorten, (lags, tuning.rules.GRAPH_LAG_NS[outlook])),
            scale=scale,
            cut_host=((replays, entering_ns),),
            add_host=new_work,
        )

    if one_launch_a_step:
        gpu = duration(float(np.mean(model.engines.work[kernels])))
        message = (
            f"A step is one launch. The host needs {duration(model.recorded_steps.mean_ns)} for it, the GPU {gpu}."
        )
        yield Proposal(message, _BATCHING, launches, kernels, edit, Role.CEILING)
        return
    period_ns = float(np.mean(_period_ns(model)[launches]))
    proposal = Proposal(
        f"The host needs {duration(period_ns)} for each of {per_step(model, launches):,} launches, and the GPU only "
        f"{duration(float(np.mean(model.engines.work[kernels])))} to run each.",
        graph_remedy(model, launches),
        launches,
        kernels,
        edit,
        role,
        assumptions=(
            "The sequence is the same every time, and the host does nothing between launches that must stay.",
        ),
    )
    yield with_host_frames(proposal, model, captured)


def _within_the_model(model: Model, captured: CallIds) -> tuple[CallIds, CallIds]:
    """The calls that compiling the model removes, and the first call of each pass, before which its wrapper runs."""
    calls, inside = model.calls, in_model(model)
    launches = model.calls_in_window(calls.op >= 0)
    previous = pick(launches, previous_in_group(calls.process[launches]))
    continues = pick(inside, previous, False) & (pick(calls.instance, previous) == calls.instance[launches])
    # The backward pass starts on the thread of the forward pass, and moves to a thread of its own.
    continues &= pick(calls.thread, previous) == calls.thread[launches]
    first = launches[inside[launches] & ~continues]
    return np.setdiff1d(captured[inside[captured]], first), first


def _ways_into_the_model(model: Model, captured: CallIds) -> tuple[CallIds, Floats]:
    """The launches that become the graph's, and how long the thread was seen inside the model before each.

    That time shares its gap with the loop's own work, so only samples tell them apart.
    """
    calls, host = model.calls, model.host
    first = np.setdiff1d(previous_in_group(calls.process)[captured], np.r_[captured, -1])
    first = first[(_launches(model) & in_model(model))[first]]
    if len(first) and len(host.samples):
        before = HostTime(model, dict(host.gaps(first)))
        inside_ns = host.within_gaps(before.only(lambda feeder: host.time_in(feeder, signatures.TORCH_MODULE)).during)
        # More than dispatch takes is a module that computes on the host, in one step or in all.
        most_ns, inside_ns = tuning.host.SLOWEST_DISPATCH_NS, inside_ns[first]
        dispatch_ns = np.where(inside_ns < most_ns + tuning.host.SAMPLE_PERIOD_NS, inside_ns, 0)
        if 0 < dispatch_ns.mean() < most_ns:
            return first, dispatch_ns
    return no_indices(), np.zeros(0)


def _capturable(model: Model) -> Bools:
    """By call. JAX learns of each result through a host function, and needs only one for a compiled function."""
    own = (CallKind.HOST_FUNCTION,) if model.trace.info.library == Library.JAX else ()
    return model.activity.calls_of(*_IN_A_GRAPH, *own)


def _launches(model: Model) -> Bools:
    """By call."""
    return np.asarray((model.calls.op >= 0) & ~model.activity.calls_of(CallKind.HOST_FUNCTION))


def _period_ns(model: Model) -> Floats:
    """By call: its own length, and the gap before it."""
    return model.calls.end - model.calls.start + dispatch_gaps(model)


def _is_whole_step(model: Model, launches: CallIds) -> bool:
    """The short launches are most of it, or it is a PyTorch model's, which nobody captures in part."""
    return 2 * len(launches) > len(model.calls_in_window(_launches(model))) or _runs_a_pytorch_model(model)


def _runs_a_pytorch_model(model: Model) -> bool:
    submissions = len(model.calls_in_window(_launches(model)))
    return (
        model.trace.info.library == Library.PYTORCH and submissions >= tuning.host.DISPATCHED_LAUNCHES * model.instances
    )


def _starved_in_a_model(model: Model) -> CallIds:
    """Long kernels between the short ones can break every run, while the GPU still waits for launch after launch."""
    if not _runs_a_pytorch_model(model):
        return no_indices()
    candidates = _between_kernels(model)
    follows_dispatch = model.host.gap_ns < model.host.dispatch_limit_ns
    launches = candidates[(_launches(model) & follows_dispatch)[candidates]]
    kernels = model.calls.op[launches]
    gpu_waited = is_any(model.starts.cause[kernels], Cause.HOST_SUBMIT)
    shorter_than_its_launch = model.engines.work[kernels] < _period_ns(model)[launches]
    starved = launches[gpu_waited & shorter_than_its_launch]
    return starved if len(starved) >= tuning.rules.GRAPH_LAUNCHES * model.instances else no_indices()


def _between_kernels(model: Model) -> CallIds:
    """What a graph of the whole step takes in besides: each call that only leads from one kernel to the next.

    That includes long kernels' launches, and the hand-over to and from a backward thread.
    """
    calls, host = model.calls, model.host
    is_copy = pick(model.activity.ops_of(*TRANSFERS), calls.op, False)
    fits = _capturable(model) & (calls.instance >= 0) & (calls.boundary == 0)
    fits &= ~is_copy & ~model.holds.launch_blocking
    only_dispatch = (host.gap_ns < tuning.host.SLOWEST_DISPATCH_NS) & (2 * host.other_ns >= host.gap_ns)
    previous = previous_in_group(calls.process)
    return where(fits & only_dispatch & pick(fits, previous, False) & ~_prepares_input(model, previous))


def _prepares_input(model: Model, previous: CallIds) -> Bools:
    """By call: the user's loop starts over before it, and usually takes longer there than dispatch does."""
    names = model.trace.sites.select(pl.col("file", "line").rank("dense").cast(pl.Int32))
    file, line = (numbers(column, 0) for column in names)
    site, previous_site = model.calls.site, pick(model.calls.site, previous)
    starts_over = (pick(file, site) == pick(file, previous_site)) & (pick(line, site) < pick(line, previous_site))
    calls = where(starts_over)
    place = dense(site[calls], previous_site[calls])
    usual_ns = np.bincount(place, model.host.other_ns[calls]) / np.maximum(np.bincount(place), 1)
    return mask_of(calls[usual_ns[place] >= model.host.dispatch_limit_ns], len(site))


def _captured_calls(model: Model, across_steps: bool) -> Ints:
    """The calls of runs in which the GPU keeps waiting for the next launch, but for the first launch of each."""
    calls, activity = model.calls, model.activity
    order = group_order(calls.thread)
    op, gap = calls.op[order], np.minimum(dispatch_gaps(model)[order], model.host.dispatch_limit_ns)
    period, work = (calls.end - calls.start)[order] + gap, pick(model.engines.work, op, 0)
    fits = _capturable(model)[order] & (calls.instance[order] >= 0)
    fits &= across_steps | (calls.boundary[order] == 0)
    short = work < np.maximum(tuning.rules.SHORT_OP_RATIO * period, tuning.rules.SHORT_OP_NS)
    fits &= ~pick(activity.ops_of(*TRANSFERS), op, False) & short
    fits &= ~model.holds.launch_blocking[order]
    begins = ~fits | ~np.r_[False, fits[:-1]] | (gap >= model.host.dispatch_limit_ns)
    run, launch = run_ids(begins), fits & _launches(model)[order]
    launches = np.bincount(run, launch)
    starved = np.bincount(run, launch & pick(is_any(model.starts.cause, Cause.HOST_SUBMIT), op, False))
    bound = (np.bincount(run, period * ~begins) > np.bincount(run, work * ~begins)) & (2 * starved >= launches)
    most_of_window = launches[bound & (launches > 1)].sum() > 0.5 * np.count_nonzero(model.ops.instance >= 0)
    bound &= launches >= (2 if most_of_window else tuning.rules.GRAPH_LAUNCHES)
    return np.sort(order[fits & ~begins & bound[run]])


RULE = Rule(__name__, __doc__, Group.SLOWER, propose=propose, lifts=Lifts.NOTHING, last_resort=True)
