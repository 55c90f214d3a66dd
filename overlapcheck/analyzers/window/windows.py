"""Chooses the part of a trace to judge, and cuts it into instances."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.phrases import counted, duration
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.about import margins_of, one_step
from overlapcheck.analyzers.window.kinds import split_by_kernels
from overlapcheck.analyzers.window.ranges import Mark, Ranges, neighbours, repeating, single
from overlapcheck.analyzers.window.repetition import Repetition, repeating_sequence
from overlapcheck.analyzers.window.selection import Selection, last_end_ns, stretch, unlinked, whole_trace
from overlapcheck.analyzers.window.steady import preparing_steps, steady_part
from overlapcheck.analyzers.window.work import Work
from overlapcheck.errors import OverlapcheckError
from overlapcheck.trace.kinds import ASKED_STEP_DOMAIN, STEP_DOMAIN
from overlapcheck.trace.model import Trace

__all__ = ["Selection", "select_window", "whole_trace"]


def select_window(trace: Trace, settings: Settings) -> Selection:
    if settings.whole and settings.range is not None:
        raise OverlapcheckError("--range and --whole each choose the window. Give only one of them.")
    if settings.whole:
        return _of_kind([whole_trace(trace)], settings.kind)
    ranges, all_work = Ranges(trace), Work.of(trace)
    preparation = ranges.preparation()
    work = _without(all_work, preparation)
    marks = ranges.marks(work)
    breaks = [preparation] if preparation else []
    if settings.range is None:
        found = _find_steps(trace, ranges, marks, work)
    else:
        found = ranges.matching(settings.range)
        breaks += [mark.selection for mark in _steps_beside(found, marks, work)]
        breaks += [steps for steps in map(partial(_background, trace, work), found) if steps]
    kinds = _settled(trace, all_work, found, breaks, named=settings.range is not None)
    margins = margins_of(trace, all_work, kinds)
    return _of_kind([replace(kind, margins=margins, step=one_step(trace, kind)) for kind in kinds], settings.kind)


def _of_kind(kinds: Sequence[Selection], number: int) -> Selection:
    if not 1 <= number <= len(kinds):
        raise OverlapcheckError(f"There is no --kind {number}: the window has {counted(len(kinds), 'kind')} of step.")
    numbered = [replace(kind, kind=place) for place, kind in enumerate(kinds, 1)]
    return replace(numbered.pop(number - 1), other_kinds=tuple(numbered))


def _without(work: Work, preparation: Selection | None) -> Work:
    """The work outside these ranges, and after the first of them."""
    if preparation is None:
        return work
    outside = Work(work.table.filter(preparation.instance_of(work.table) < 0))
    return next(rest for rest in (outside.between(int(preparation.start_ns[0])), outside, work) if len(rest))


def _find_steps(trace: Trace, ranges: Ranges, marks: Sequence[Mark], work: Work) -> list[Selection]:
    """What the user says comes before what the recorder saw, and that before what the calls suggest."""
    if asked := ranges.observed(ASKED_STEP_DOMAIN):
        return asked
    outer, once, seen = repeating(marks, work), single(marks), ranges.observed(STEP_DOMAIN)
    if once and once.by_framework and not (outer and (outer.by_framework or outer.named_as_loop_step)):
        return [once.selection]
    if outer and not (seen and (outer.by_library or outer.is_epoch)):
        return _marked_steps(outer, marks, work)
    if work.share(*seen) >= 0.5 or any(kind.repeats > 1 for kind in seen):
        return seen
    optimizer = ranges.optimizer_steps()
    if optimizer and optimizer.repeats > 1:
        return [optimizer]
    loop = repeating_sequence(trace, work)
    if once and (loop is None or _are_its_layers(loop, once)):
        return [once.selection]
    if loop:
        return [*loop.kinds, *_loops_beside(trace, work, loop.kinds[0])]
    first_ns = int(work.table["start_ns"][0])
    return [stretch(trace, first_ns, last_end_ns(trace.ops), "first submission to last GPU operation")]


def _are_its_layers(loop: Repetition, mark: Mark) -> bool:
    return mark.named_as_step and loop.only_computes


def _loops_beside(trace: Trace, work: Work, steps: Selection) -> list[Selection]:
    """An evaluation after the training, for example. An earlier loop of the same kernels only warms up."""
    first_ns, last_ns = int(steps.start_ns[0]), int(steps.end_ns.max())
    before, after = work.between(None, first_ns - 1), work.between(last_ns + 1)
    names_before, names = (
        trace.ops["name"].gather(part.table["op"]) for part in (before, work.between(first_ns, last_ns))
    )
    shared = names_before.is_in(names.unique().implode()).sum()
    warms_up = shared >= len(before) * tuning.window.LOOP_CALL_SHARE
    found = []
    for rest in [after] if warms_up else [before, after]:
        if rest.busy_ns >= tuning.window.LEAST_KIND_SHARE * work.busy_ns:
            loop = repeating_sequence(trace, rest)
            found += loop.kinds if loop and loop.is_program else []
    return found


def _marked_steps(main: Mark, marks: Sequence[Mark], work: Work) -> list[Selection]:
    """Ranges that take turns with the main one, as forward and backward do, are parts of its step."""
    beside = _steps_beside([main.selection], marks, work)
    parts = [mark for mark in beside if _takes_turns(mark.selection, main.selection)]
    others = [mark.selection for mark in beside if mark not in parts]
    steps = min((main, *parts), key=lambda mark: mark.selection.start_ns[0]).selection
    during = work.between(int(steps.start_ns[0]), int(steps.end_ns.max()))
    between = 1 - during.share(steps, *others)
    if steps.repeats > 2 and between > tuning.window.WORK_BETWEEN_SHARE:
        steps = _each_up_to_the_next(steps, others)
    return [steps, *others]


def _steps_beside(chosen: Sequence[Selection], marks: Sequence[Mark], work: Work) -> list[Mark]:
    """Ranges outside the chosen ones that compute enough to be steps themselves, unlike loading or saving."""
    kernels = np.median(np.concatenate([work.load(kind).kernels for kind in chosen]))
    first_ns, last_ns = min(kind.start_ns[0] for kind in chosen), max(kind.end_ns.max() for kind in chosen)
    return [
        mark
        for mark in neighbours(chosen, marks)
        if np.median(mark.load.kernels) > tuning.window.LEAST_KIND_SHARE * kernels
        and (mark.named_as_step or mark.selection.repeats > 1 or first_ns < mark.selection.start_ns[0] < last_ns)
    ]


def _background(trace: Trace, work: Work, steps: Selection) -> Selection | None:
    """A break before each range, where the ranges time one urgent part while most kernels go to other streams."""
    if 2 * work.load(steps).busy_ns.sum() > work.busy_ns:
        return None
    table = work.table.with_columns(stream=trace.ops["stream"].gather(work.table["op"]))
    inside, owned = steps.instance_of(table) >= 0, steps.linked().instance_of(table) >= 0
    beside = table.filter(owned, "computes").join(
        table.filter(inside).select("pid", "stream").unique(), ["pid", "stream"], "anti"
    )
    if beside["busy_ns"].sum() / max(len(steps) - 1, 1) <= table.filter(inside)["busy_ns"].sum() / len(steps):
        return None
    return replace(steps, instances=steps.instances.with_columns(end_ns="start_ns"))


def _takes_turns(these: Selection, those: Selection) -> bool:
    """Most instances of each have one of the other since their predecessor."""
    turns = len(np.unique(np.searchsorted(those.start_ns, these.start_ns)))
    return 2 * turns > max(these.repeats, those.repeats)


def _each_up_to_the_next(steps: Selection, others: Sequence[Selection]) -> Selection:
    """Each instance goes on until a step of any kind starts. The last has no known end."""
    every = pl.concat(kind.instances.with_columns(mine=kind is steps) for kind in (steps, *others)).sort("start_ns")
    every = every.with_columns(end_ns=steps.on_track(pl.col("start_ns").shift(-1)) - 1)
    return replace(steps, instances=unlinked(every.filter("mine").drop_nulls("end_ns"))).remarked("each up to the next")


def _settled(
    trace: Trace, work: Work, found: Sequence[Selection], breaks: Sequence[Selection], named: bool
) -> list[Selection]:
    """The steady part of each kind of step, the kind that takes the most time first."""
    if not found[0].owners:
        return list(found)
    kinds = [kind for steps in found for kind in split_by_kernels(trace, work, steps)]
    kinds = [_linked(kind, [other for other in kinds if other is not kind], breaks) for kind in kinds]
    kinds = [steady_part(trace, work, kind, named) for kind in kinds]
    times_ns = {kind: work.times_ns(kind).sum() for kind in kinds}
    main, *others = sorted(kinds, key=lambda kind: (kind.repeats == 1, -times_ns[kind]))

    def is_start_up(kind: Selection) -> bool:
        if kind.name != main.name or kind.end_ns.max() > main.start_ns[0]:
            return False
        small = times_ns[kind] < tuning.window.LEAST_KIND_SHARE * times_ns[main]
        return bool(small or preparing_steps(trace, work, kind).mean() > 0.5)

    others = [kind for kind in others if not is_start_up(kind)]
    return [_told_apart(kind, [main, *others], work) for kind in (main, *others)]


def _told_apart(kind: Selection, kinds: Sequence[Selection], work: Work) -> Selection:
    if sum(other.name == kind.name for other in kinds) == 1:
        return kind
    load = work.load(kind)
    size = f"{counted(round(np.median(load.kernels)), 'kernel')} and {duration(np.median(load.busy_ns))} on the GPU"
    return kind.remarked(f"those with {size}")


def _linked(steps: Selection, others: Sequence[Selection], breaks: Sequence[Selection]) -> Selection:
    """Gives each moment between two steps to the later one. Across a break, it goes to neither."""
    steps = steps.linked()
    instances = steps.instances.with_columns(previous_ns=steps.on_track(pl.col("end_ns").shift()))
    for kind in (*breaks, *others):
        ends = kind.instances.select("pid", other_ns="end_ns").sort("other_ns")
        instances = instances.join_asof(ends, left_on="start_ns", right_on="other_ns", by="pid", check_sortedness=False)
        resumes = (pl.col("other_ns") > pl.col("previous_ns")).fill_null(pl.col("other_ns").is_not_null())
        instances = instances.with_columns(
            follows=pl.col("follows") & ~resumes,
            previous_ns=pl.when(resumes).then("other_ns" if kind in others else "start_ns").otherwise("previous_ns"),
        ).drop("other_ns")
    after_previous = pl.min_horizontal(pl.col("previous_ns") + 1, "start_ns")
    instances = instances.with_columns(start_ns=pl.when("follows").then("start_ns").otherwise(after_previous))
    return replace(steps, instances=instances.drop("previous_ns").sort("start_ns", maintain_order=True))
