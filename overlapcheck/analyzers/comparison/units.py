"""Finds the same work in two runs. A fix can change what one step holds, or leave no loop at all."""

import math
import re
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.diagnosis import Diagnosis, Margins
from overlapcheck.trace.kinds import OpKind

_LINE_NUMBER = re.compile(r"(?<=\.py):\d+$")  # an edit moves the loop
_FOUND_BY_SHAPE = ("loop at ", "repeating ")


class Unit(StrEnum):
    STEP = "step"
    WORK = "work"
    """The work of one step of the first run, which the second cuts into other steps."""
    WORKING_PART = "working part"
    WINDOW = "window"
    """Neither run has a loop."""


@dataclass(frozen=True)
class Extent:
    """What one run's window covers. A sweep keeps this much of each of its traces."""

    name: str = ""
    """Of the window's kind of step."""
    is_named: bool = True
    """The program or the user says what a step is, so it is the same step whatever it holds."""
    kinds: Mapping[str, tuple[int, float]] = field(default_factory=dict)
    """For each kind of step, by its name: how many there are, and their total time in milliseconds."""
    instances: int = 1
    work: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """In one instance: the bytes in each direction, and each kernel's launches and threads."""
    margins: Margins | None = None

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> "Extent":
        window, kinds = diagnosis.window, dict[str, tuple[int, float]]()
        own = (window.name, window.elapsed_ms or window.instance_ms)
        for name, times_ms in (own, *((kind.name, kind.elapsed_ms) for kind in window.other_kinds)):
            count, total_ms = kinds.get(kind_name(name), (0, 0.0))
            kinds[kind_name(name)] = count + len(times_ms), total_ms + sum(times_ms)
        is_loop = window.range is not None or window.instances > 1
        is_named = is_loop and not window.name.startswith(_FOUND_BY_SHAPE)
        return cls(kind_name(window.name), is_named, kinds, window.instances, _work(diagnosis), window.margins)

    @property
    def has_loop(self) -> bool:
        return self.is_named or self.instances > 1

    @property
    def steps(self) -> int:
        return self.kinds[self.name][0] if self.kinds else self.instances


@dataclass(frozen=True)
class Basis:
    """What is compared, and how long each run takes for it."""

    unit: Unit
    before_ms: float
    after_ms: float
    before_instances: float = 1
    after_instances: float = 1
    """How many instances of each window make the unit."""
    doubt: str | None = None
    """Why the two times may not be of the same work."""
    work_ratio: float | None = None
    """Where step is held against step although each now holds this many times the work."""

    def noise_scale(self, instances: float) -> float:
        """A whole working part adds up many steps, whose differences partly cancel."""
        return math.sqrt(instances) if self.unit is Unit.WORKING_PART else instances


def kind_name(name: str) -> str:
    return _LINE_NUMBER.sub("", name)


def match_units(before: Extent, after: Extent) -> Basis | None:
    """None where a run has no time. Twice the work in as many steps is a slowdown. In half as many, it is not."""
    if not all(side.kinds and side.kinds[side.name][1] for side in (before, after)):
        return None
    if not before.has_loop and not after.has_loop:
        return Basis(Unit.WINDOW, before.kinds[before.name][1], after.kinds[after.name][1])
    if not before.has_loop or not after.has_loop:
        return working_parts(before, after)
    ratios = _work_ratios(before, after)
    changed = [ratio for ratio in ratios if not _is_same(ratio)]
    work_ratio = statistics.median(changed) if ratios and changed == ratios else None
    if before.is_named and before.name == after.name:
        return Basis(Unit.STEP, *_step_times_ms(before, after), work_ratio=work_ratio)
    ratio = min([1.0, *changed], key=lambda ratio: _steps_unexplained(before, after, ratio))
    if ratio != 1 and _same_total(before, after, ratio):
        before_ms, after_ms = _step_times_ms(before, after)
        return Basis(Unit.WORK, before_ms, after_ms / ratio, after_instances=1 / ratio)
    if _same_total(before, after, 1) or (ratios and len(changed) <= len(ratios) / 2):
        return Basis(Unit.STEP, *_step_times_ms(before, after), work_ratio=work_ratio)
    return working_parts(before, after)


def working_parts(before: Extent, after: Extent) -> Basis | None:
    """Without a loop nothing tells work from tear-down, so both runs then count up to their last CUDA call."""
    if before.margins is None or after.margins is None:
        return None
    to_the_end = not (before.has_loop and after.has_loop)
    before_ms, after_ms = (side.working_ms + to_the_end * side.teardown_ms for side in (before.margins, after.margins))
    ratios = _work_ratios(before, after, copies=False)
    doubt = None
    if ratios and not any(_same_total(before, after, ratio) for ratio in ratios):
        doubt = "The runs have different steps and do different amounts of work."
    elif before.has_loop != after.has_loop:
        # A loop's cold first pass counts as start-up. A run with no loop has those costs in its working part.
        sign = 1 if before.has_loop else -1
        if 0 < sign * (after_ms - before_ms) < sign * (before.margins.startup_ms - after.margins.startup_ms):
            doubt = "One run has no loop, so its start-up cannot be told from its work, and may be all the difference."
    return Basis(Unit.WORKING_PART, before_ms, after_ms, before.steps, after.steps, doubt)


def _step_times_ms(before: Extent, after: Extent) -> tuple[float, float]:
    """A step with its share of the steps of other kinds, so that a slower evaluation counts too."""
    before_ms, after_ms = (sum(ms for _, ms in side.kinds.values()) / side.steps for side in (before, after))
    if _same_total(before, after, 1):
        return before_ms, after_ms
    # One evaluation at the end weighs more in a shorter run, so both get the first run's mix.
    for name in before.kinds.keys() & after.kinds.keys() - {before.name, after.name}:
        count, total_ms = after.kinds[name]
        after_ms += total_ms / count * before.kinds[name][0] / before.steps - total_ms / after.steps
    return before_ms, after_ms


def _steps_unexplained(before: Extent, after: Extent, ratio: float) -> float:
    """How far the totals differ if a step now holds `ratio` times the work, in the larger of the two steps."""
    return min(abs(before.steps + cold - ratio * (after.steps + cold)) for cold in (0, 1)) / max(ratio, 1)


def _same_total(before: Extent, after: Extent, ratio: float) -> bool:
    fewer = min(before.steps, after.steps)
    allowed = max(min(tuning.comparison.STEPS_LEFT_OUT_STEPS, fewer / 2), tuning.comparison.SAME_WORK_SHARE * fewer)
    return _steps_unexplained(before, after, ratio) <= (allowed if fewer > 1 else tuning.comparison.SAME_WORK_SHARE)


def _is_same(ratio: float) -> bool:
    return math.isclose(ratio, 1, rel_tol=tuning.comparison.SAME_WORK_SHARE)


def _work_ratios(before: Extent, after: Extent, copies: bool = True) -> list[float]:
    """A step's work after over before, by each measure that both have. Any one fix leaves some of them as they were."""
    ratios: dict[str, list[float]] = {}
    for measure, name in before.work.keys() & after.work.keys():
        if copies or name:
            ratios.setdefault(measure, []).append(after.work[measure, name] / before.work[measure, name])
    return [statistics.median(ratios[measure]) for measure in sorted(ratios)]


def _work(diagnosis: Diagnosis) -> dict[tuple[str, str], float]:
    if diagnosis.timeline is None:
        return {}
    ops = diagnosis.trace.ops[diagnosis.timeline.ops.filter(pl.col("instance") >= 0)["op"]]
    totals = {(str(kind), ""): ops.filter(kind=kind)["bytes"].sum() for kind in (OpKind.UPLOAD, OpKind.DOWNLOAD)}
    threads = (pl.col("blocks").cast(pl.Float64) * pl.col("block_threads")).sum()
    for name, launches, threads_run in ops.filter(kind=OpKind.KERNEL).group_by("name").agg(pl.len(), threads).rows():
        totals["launches", name], totals["threads", name] = launches, threads_run
    return {key: float(total) / diagnosis.window.instances for key, total in totals.items() if total}
