"""Leaves out the steps that belong to start-up or tear-down. A slow step that comes again belongs to the loop."""

from functools import cache, partial

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Ints, mask_of
from overlapcheck.analyzers.window.selection import Selection
from overlapcheck.analyzers.window.work import Work
from overlapcheck.trace.kinds import CallKind, OpKind
from overlapcheck.trace.model import Trace

_PREPARING = [CallKind.MODULE_LOAD, CallKind.ALLOC, CallKind.HOST_ALLOC, CallKind.CAPTURED]


def steady_part(trace: Trace, work: Work, steps: Selection, named: bool) -> Selection:
    """Of a range that the user has `named`, only steps that are far slower are left out."""
    times_ns, ops = work.times_ns(steps), work.load(steps).ops
    # Only a slow first or last step is worth a look at the calls.
    prepares, lingering_ns = (
        cache(partial(preparing_steps, trace, work, steps)),
        cache(partial(_lingering_ns, trace, steps)),
    )
    cold, last = np.zeros((2, len(steps)), np.bool_)
    for track in steps.instances.with_row_index("instance").partition_by(list(steps.owners)):
        own = track["instance"].to_numpy()
        if len(own) < tuning.window.FEWEST_STEPS:
            continue
        usual_ns = np.median(times_ns[own])
        any_slow = times_ns[own[: tuning.window.MOST_COLD_STEPS]].max() > tuning.window.SLOW_STEP_RATIO * usual_ns
        preparing = prepares()[own] if any_slow else np.zeros(len(own), np.bool_)
        first_run = _cold_run(times_ns[own], track["follows"].to_numpy())
        cold[own[: first_run or _cold_steps(times_ns[own], preparing, named, steps.inferred)]] = True
        margin_ns = tuning.window.COLD_EXCESS_SHARE * usual_ns
        cut_short = 2 * ops[own[-1]] < ops[own[:-1]].min()
        slow_last = times_ns[own[-1]] > usual_ns + margin_ns
        last[own[-1]] = not named and (cut_short or (slow_last and _lingers(lingering_ns()[own], margin_ns)))
    if (count := round(np.count_nonzero(cold) * steps.repeats / len(steps))) and steps.deliberate:
        steps = steps.remarked("after a slower first one" if count == 1 else f"after {count} slower first ones")
    return steps.only(~cold & ~last)


def _cold_run(times_ns: Ints, follows: Bools) -> int:
    """Where other steps cut these into runs, as requests do tokens: the length of a first run that alone is slow."""
    first, *later = np.split(times_ns, np.flatnonzero(~follows)[1:])
    is_cold = len(later) > 1 and np.median(first) > tuning.window.SLOW_STEP_RATIO * max(map(np.median, later))
    return len(first) if is_cold else 0


def _cold_steps(times_ns: Ints, prepares: Bools, named: bool, inferred: bool) -> int:
    """How many steps at the start are start-up. An inferred loop's first pass has no sure beginning."""
    usual_ns = np.median(times_ns)
    early = min(tuning.window.MOST_COLD_STEPS, (len(times_ns) - 1) // 2)
    slow = times_ns[:early] > tuning.window.SLOW_STEP_RATIO * usual_ns
    comes_again = 2 * (times_ns[early:].max() - usual_ns) >= times_ns[:early] - usual_ns
    cold = slow & ~comes_again & (prepares[:early] | np.logical_and.accumulate(slow))
    if cold.any():
        return int(np.flatnonzero(cold)[-1]) + 1
    if inferred and len(times_ns) > tuning.window.FEWEST_STEPS:
        return 1
    return int(not named and not slow[0] and times_ns[0] > (1 + tuning.window.COLD_EXCESS_SHARE) * usual_ns)


def preparing_steps(trace: Trace, work: Work, steps: Selection) -> Bools:
    """By step: whether it loads code, allocates, captures a graph, or runs a kernel for the first time."""
    first_runs = trace.ops.select(pl.struct("pid", "name").is_first_distinct() & (pl.col("kind") == OpKind.KERNEL))
    rows = (
        trace.calls.filter(pl.col("kind").is_in(_PREPARING)),
        work.table.filter(first_runs.to_series().gather(work.table["op"])),
    )
    return mask_of(np.concatenate([steps.instance_of(table) for table in rows]), len(steps))


def _lingers(lingering_ns: Ints, margin_ns: float) -> bool:
    """The last step alone goes on long after its last submission: a profiler stops, or the final model is saved."""
    return bool(lingering_ns[-1] > 2 * lingering_ns[:-1].max() + margin_ns)


def _lingering_ns(trace: Trace, steps: Selection) -> Ints:
    """From the start of each instance's last submission to its end."""
    calls = trace.calls.select("pid", "start_ns")[trace.ops["call"].drop_nulls().unique().sort()]
    ends = steps.instances.with_row_index("instance").sort("end_ns").select("instance", "pid", "end_ns")
    found = ends.join_asof(calls, left_on="end_ns", right_on="start_ns", by="pid", check_sortedness=False)
    return found.sort("instance").select(pl.col("end_ns") - pl.col("start_ns")).to_series().fill_null(0).to_numpy()
