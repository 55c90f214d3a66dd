"""Finds the steps of a program that marks none: which of its loops is the program's, and at which depth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.window.loops import Loop, find_loops
from overlapcheck.analyzers.window.selection import Selection
from overlapcheck.analyzers.window.sequence import CallSequence
from overlapcheck.analyzers.window.work import COMPUTING, Work
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace


@dataclass(frozen=True, eq=False)
class Repetition:
    kinds: list[Selection]
    """The loop's passes, and after them what it does between runs of graph launches."""
    only_computes: bool
    """A pass is like a model's layer: it moves no data, waits for nothing, trains nothing and has no layers itself."""
    is_program: bool
    """It has the variety of a real step, and is not part of start-up."""


def repeating_sequence(trace: Trace, work: Work) -> Repetition | None:
    """The passes of each process's main loop, or None where no process has one."""
    found = [_steps(CallSequence.of(trace, submitted)) for submitted in work.table.partition_by("pid")]
    loops = [loop for loop in found if loop is not None]
    if not loops:
        return None
    name = "optimizer step" if all(map(_trains, loops)) else "repeating call sequence"
    if all(map(_replays_a_graph, loops)):
        kinds = [_passes("graph launch", loops, True), _passes("calls between the graph launches", loops, False)]
    else:
        kinds = [_passes(name, loops, None)]
    kinds = [kind for kind in kinds if len(kind)]
    return Repetition(kinds, all(map(_only_computes, loops)), all(map(_is_program, loops)))


def _passes(name: str, loops: Sequence[Loop], regular: bool | None) -> Selection:
    spans = []
    for loop in loops:
        kept = slice(None) if regular is None else loop.regular == regular
        spans.append(loop.sequence.spans(loop.bounds[:-1][kept], loop.bounds[1:][kept]))
    return Selection(None, name, pl.concat(spans).sort("start_ns"), deliberate=False, inferred=True)


def _steps(sequence: CallSequence) -> Loop | None:
    loops = find_loops(sequence)
    main = _main_loop(loops)
    if main is None:
        return None
    inside = [loop for loop in loops if _is_inside(loop, main)]
    if training := [loop for loop in inside if _trains(loop)]:
        innermost = min(loop.period for loop in training)
        main = next(loop for loop in (main, *training) if loop.period < 2 * innermost)
    elif replays := [loop for loop in inside if _replays_a_graph(loop) and loop.fills(loop.begin, loop.end)]:
        return replays[0]
    elif not _trains(main):
        main = _without_chores(main, inside)
    return _one_chunk_a_pass(main)


def _main_loop(loops: Sequence[Loop]) -> Loop | None:
    """The outermost loop that fills the run, or else the run after start-up, or else the largest of several."""
    varied = [loop for loop in loops if not _is_one_call_repeated(loop)]
    last = [loop for loop in varied if not loop.fills() and max(loop.shares(loop.begin)) > 0.5]
    last = [loop for loop in last if not _keeps_loading(loop)]
    filling = [loop for loop in varied if loop.fills()]
    filling += [loop for loop in loops if min(loop.shares()) >= tuning.window.LOOP_CALL_SHARE]
    if filling:  # autotuning is a loop too, and can outweigh a short run
        later = (loop for loop in last if loop.begin >= filling[0].end and _autotunes_before(loop))
        return next(later, None) or _longest_like(filling[0], loops)
    if after_start_up := [loop for loop in last if _pauses_before(loop) or _autotunes_before(loop)]:
        return _longest_like(after_start_up[0], loops)
    rich = [loop for loop in loops if _is_rich(loop) and loop.fills(loop.begin, loop.end)]
    largest = max((max(loop.shares()) for loop in rich), default=0)
    enough = max(tuning.window.NEAR_BEST_SHARE * largest, tuning.window.LEAST_KIND_SHARE)
    return next((loop for loop in rich if max(loop.shares()) >= enough), None)


def _longest_like(loop: Loop, loops: Sequence[Loop]) -> Loop:
    """A token that only a part of the passes have marks only that part."""
    tokens, tolerance = loop.sequence.token, tuning.window.PASS_LENGTH_SHARE * loop.period
    as_long = [other for other in loops if abs(other.period - loop.period) <= tolerance]
    alike = [other for other in as_long if np.isin(tokens[other.typical], tokens[loop.typical]).mean() > 0.5]
    begin, end = min(other.begin for other in alike), max(other.end for other in alike)
    # The first passes are left out anyway, and where the last one ends depends on the token.
    whole = (
        other for other in (loop, *alike) if other.begin - begin <= 2 * loop.period and end - other.end < loop.period
    )
    return next(whole, max(alike, key=lambda other: other.end - other.begin))


def _is_one_call_repeated(loop: Loop) -> bool:
    """A library call is often two kernels, so it takes a third call, or a wait, to make a step."""
    return loop.period <= 2 and not (loop.sequence.waits | loop.sequence.launches_graph)[loop.typical].any()


def _is_rich(loop: Loop) -> bool:
    return len(np.unique(loop.sequence.token[loop.typical])) >= tuning.window.RICH_PASS_CALLS


def _pauses_before(loop: Loop) -> bool:
    """Long pauses between submissions take most of the time before the loop: the program loads or compiles."""
    gaps_ns = np.diff(loop.sequence.start_ns[: loop.begin + 1])
    busy_ns = loop.sequence.busy_before_ns[loop.begin]
    return bool(2 * (gaps_ns[gaps_ns > tuning.window.START_UP_PAUSE_NS].sum() - busy_ns) > gaps_ns.sum())


def _autotunes_before(loop: Loop) -> bool:
    """New code keeps coming until the loop starts. A loop of the program's own brings its code in its first passes."""
    parts = np.array_split(loop.sequence.loads_code[: loop.begin], tuning.window.AUTOTUNING_PARTS)
    return 2 * sum(bool(part.any()) for part in parts) > len(parts)


def _is_inside(loop: Loop, outer: Loop) -> bool:
    spans_it = loop.begin < outer.begin + outer.period and loop.end > outer.end - outer.period
    return spans_it and 2 * loop.period <= outer.period + 1


def _trains(loop: Loop) -> bool:
    """Every regular pass runs an optimizer's kernels, among others."""
    optimizer, typical = loop.sequence.launches_optimizer, loop.typical
    return 0 < optimizer[typical].mean() < 0.5 and bool(loop.passes_with(optimizer)[loop.regular].all())


def _replays_a_graph(loop: Loop) -> bool:
    """One graph, launched again and again, is a whole step: nothing is left for the host to do between two."""
    return loop.period == 1 and bool(loop.sequence.launches_graph[loop.typical].all())


def _only_computes(loop: Loop) -> bool:
    sequence = loop.sequence
    meets_host = sequence.waits | sequence.launches_graph | sequence.submits(OpKind.UPLOAD, OpKind.DOWNLOAD)
    has_layers = loop.period >= tuning.window.FEWEST_STEPS * len(np.unique(sequence.token[loop.typical]))
    return not (meets_host[loop.typical].any() or has_layers or _trains(loop))


def _is_program(loop: Loop) -> bool:
    return _is_rich(loop) and not _only_computes(loop) and not _keeps_loading(loop)


def _keeps_loading(loop: Loop) -> bool:
    return bool(loop.passes_with(loop.sequence.loads_code)[1:].mean() > 0.5)


def _without_chores(outer: Loop, inside: Sequence[Loop]) -> Loop:
    """Goes inward for as long as a loop adds only a chore, such as logging or saving, to every Nth inner pass."""
    for inner in inside:
        if _is_inside(inner, outer) and inner.fills(inner.begin, inner.end):
            if not _adds_only_chores(outer, inner):
                break
            outer = _after_cold_pass(inner, outer)
    return outer


def _after_cold_pass(inner: Loop, outer: Loop) -> Loop:
    """The first request of a server meets every shape for the first time, so all of its tokens can be start-up."""
    times_ns = np.diff(outer.sequence.start_ns[np.minimum(outer.bounds, len(outer.sequence) - 1)])
    is_cold = times_ns[0] > tuning.window.SLOW_STEP_RATIO * times_ns[1:].max()
    first = int(np.searchsorted(inner.bounds, outer.bounds[int(is_cold)]))
    is_late = outer.begin - inner.begin >= inner.period  # the outer loop's first pass was irregular, and so left out
    return replace(inner, bounds=inner.bounds[first:], regular=inner.regular[first:]) if is_cold or is_late else inner


def _adds_only_chores(outer: Loop, inner: Loop) -> bool:
    sequence, whole, part = outer.sequence, outer.typical, inner.typical
    added = ~np.isin(sequence.token[whole], sequence.token[part])
    computes, uploads = sequence.submits(*COMPUTING), sequence.submits(OpKind.UPLOAD)
    if not computes[part].any() or added[computes[whole]].mean() > tuning.window.CHORE_KERNEL_SHARE:
        return False
    if added.any() and sequence.waits[whole][added].all():  # chunks, and then the wait that ends their step
        return False
    if not added.any() or sequence.waits[part].any() or uploads[part].any():
        return True
    return _is_rich(inner) and not uploads[whole].any()  # where the input enters, the step begins


def _one_chunk_a_pass(loop: Loop) -> Loop:
    """Splits passes that are the same chunk on each of several streams in turn."""
    tokens = loop.sequence.tokens_on_any_stream(loop.typical)
    lengths = np.flatnonzero(tokens[1 : len(tokens) // 2 + 1] == tokens[0]) + 1
    chunk = next((int(n) for n in lengths[len(tokens) % lengths == 0] if (tokens[n:] == tokens[:-n]).all()), None)
    if chunk is None or chunk <= 2:
        return loop
    first = loop.bounds[:-1]
    chunks = np.where(np.diff(loop.bounds) == len(tokens), len(tokens) // chunk, 1)
    place = np.arange(chunks.sum()) - np.repeat(chunks.cumsum() - chunks, chunks)
    bounds = np.r_[np.repeat(first, chunks) + place * chunk, loop.end]
    return replace(loop, bounds=bounds, regular=np.repeat(chunks > 1, chunks), period=chunk)
