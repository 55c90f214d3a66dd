"""What the rules' proposals come to: the warnings and their plan, the limit that is left, and the notes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import mask_of, no_indices
from overlapcheck.analyzers.diagnosis import Finding, Floor, PlanStep, Severity
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.steps import Steps
from overlapcheck.analyzers.pricing.findings import (
    extras_of,
    remainders_of,
    shortcuts_of,
    spread,
    unpriced,
    warnings_of,
)
from overlapcheck.analyzers.pricing.pricing import (
    Fix,
    Pricer,
    by_edit,
    choose_warnings,
    is_hidden,
    plan_steps,
    throttled,
)
from overlapcheck.analyzers.proposals.proposals import Role
from overlapcheck.analyzers.replay.critical_path import CriticalPath, critical_path, floor_of
from overlapcheck.analyzers.replay.replay import edited_work

_THROTTLING = "With the fixes the GPU hardly rests, and its power limit can slow heavy kernels. The range allows 12%."


@dataclass(frozen=True)
class Outcome:
    findings: list[Finding]
    path: CriticalPath
    limit: str
    """The path and the bottleneck once the fixes are in."""
    warnings: Sequence[Fix] = ()
    predicted_ms: float | None = None
    predicted_range_ms: tuple[float, float] | None = None
    predicted_mean_ms: float | None = None
    predicted_mean_range_ms: tuple[float, float] | None = None
    plan: tuple[PlanStep, ...] = ()
    floor: Floor | None = None
    caveats: tuple[str, ...] = ()
    without_slow_steps_ms: float | None = None
    """The mean step on the user's clock, with the fixes in and the slow steps like the others."""
    led_by_slow_steps: bool = False
    """They are a warning, and the plan does not hide them."""


def facts_only(model: Model, proposed: Sequence[Fix], typical: int, path: CriticalPath) -> Outcome:
    """For a trace whose replay cannot be trusted: what needs no price."""
    facts = [fix for fix in _at_limit(proposed, path.bottleneck) if fix.lead.role is Role.FACT]
    return Outcome([unpriced(fix, model, typical) for fix in facts], path, path.bottleneck)


def price(pricer: Pricer, proposed: Sequence[Fix], typical: int, recorded_path: CriticalPath) -> Outcome:
    """`typical` is the instance that the findings take their evidence from."""
    proposed = _without_parts_of_slow_steps(pricer, proposed)
    candidates = _by_rule([fix for fix in proposed if fix.lead.role is Role.FIX])
    outside_the_plan = [fix for fix in proposed if fix.lead.role not in (Role.FIX, Role.REMAINDER)]
    warnings, minor = choose_warnings(pricer, candidates, pricer.unedited_ns)

    path = critical_path(pricer.model, pricer.schedule(warnings)) if warnings else recorded_path
    expected, floor = pricer.as_recorded.steps(warnings), _floor(pricer, warnings, Outlook.EXPECTED)
    limit = _limit(path, floor, pricer.time_ns(warnings) / 1e6)
    ends, caveats = _best_and_worst(pricer.as_recorded, warnings, _mended_in_passing(pricer.model, warnings, minor))
    if any(callable(proposal.edit) for fix in warnings for proposal in fix.proposals):
        floor = _floor(pricer, warnings, Outlook.BEST)  # no schedule beats it under any of the assumptions

    shortcuts = shortcuts_of(pricer, minor, typical) if warnings else {}
    minor = _worth_a_note(pricer, [fix for fix in minor if fix not in shortcuts], warnings, candidates)
    extras = _at_limit([*minor, *outside_the_plan], limit)
    explained = [*warnings, *(fix for fix in extras if fix.lead.role is Role.CEILING)]
    unexplained = [fix for fix in proposed if fix.lead.role is Role.REMAINDER]
    remainders = list(remainders_of(pricer, unexplained, explained, typical))
    adds_to_the_plan = not any(is_hidden(pricer, fix, warnings) for fix in unexplained)
    findings = [
        *warnings_of(pricer, warnings, typical),
        *shortcuts.values(),
        *extras_of(pricer, extras, warnings, typical, host_bound=limit == "host"),
        *remainders,
    ]
    # A saving that comes from shorter kernels must not reach below the floor that is printed beside it.
    faster_kernels = [fix for fix in extras if fix.lead.role is Role.CEILING and _shortens_ops(pricer, fix)]
    return Outcome(
        findings=findings,
        path=path,
        limit=limit,
        warnings=warnings,
        predicted_ms=_typical_ms(expected, floor),
        predicted_range_ms=spread(_typical_ms(expected, floor), [_typical_ms(steps, floor) for steps in ends]),
        predicted_mean_ms=expected.mean_ns / 1e6,
        predicted_mean_range_ms=spread(expected.mean_ns / 1e6, [steps.mean_ns / 1e6 for steps in ends]),
        plan=_plan(pricer, warnings, floor),
        floor=_floor(pricer, [*warnings, *faster_kernels], Outlook.BEST) if faster_kernels else floor,
        caveats=caveats,
        without_slow_steps_ms=pricer.time_ns([*warnings, *unexplained]) / 1e6 if remainders else None,
        led_by_slow_steps=adds_to_the_plan and any(found.severity is Severity.WARNING for found in remainders),
    )


def _without_parts_of_slow_steps(pricer: Pricer, proposed: Sequence[Fix]) -> Sequence[Fix]:
    """A checkpoint's copies are no finding of their own, unless fixing them leaves little of its slow steps."""
    model, slow_steps = pricer.model, [fix for fix in proposed if fix.lead.role is Role.REMAINDER]
    parts = [
        fix
        for fix in proposed
        if fix.lead.role is Role.FIX
        and not fix.rule.seen_on_host
        and not fix.rule.last_resort  # its calls may lie in one step, while its graph takes in all of them
        and len(fix.lead.calls)
        and not model.usual[model.calls.instance[fix.lead.calls]].any()
    ]
    if not slow_steps or not parts:
        return proposed
    by_parts_ns, in_all_ns = (pricer.time_ns([]) - pricer.time_ns(fixes) for fixes in (parts, slow_steps))
    still_slow = in_all_ns - by_parts_ns >= tuning.pricing.REMAINDER_WARNING_SHARE * pricer.time_ns([])
    return [fix for fix in proposed if fix not in parts] if still_slow else proposed


def _typical_ms(steps: Steps, floor: Floor | None) -> float:
    """The median step. Overlapping steps can finish in bunches, whose median is no rate: the mean then stands in."""
    bunched = floor is not None and steps.median_ns / 1e6 < floor.time_ms
    return (steps.mean_ns if bunched else steps.median_ns) / 1e6


def _by_rule(fixes: Sequence[Fix]) -> list[Fix]:
    rules = dict.fromkeys(fix.rule for fix in fixes)
    return [Fix(rule, tuple(p for fix in fixes if fix.rule is rule for p in fix.proposals)) for rule in rules]


def _floor(pricer: Pricer, warnings: Sequence[Fix], outlook: Outlook) -> Floor | None:
    model, edits = pricer.model, pricer.edits(warnings, outlook)
    share = model.engines.share
    for edit in edits:
        share = np.where(mask_of(edit.fill_engine, len(share)), 1, share)
    return floor_of(
        model, edited_work(model, edits), share, np.concatenate([no_indices(), *(edit.drop for edit in edits)])
    )


def _shortens_ops(pricer: Pricer, fix: Fix) -> bool:
    return any((pricer.model.nodes.op[nodes] >= 0).any() for edit in pricer.edits([fix]) for nodes, _ in edit.scale)


def _limit(path: CriticalPath, floor: Floor | None, predicted_ms: float) -> str:
    if floor and floor.time_ms >= tuning.pricing.SATURATED_SHARE * predicted_ms:
        return floor.resource
    return path.bottleneck


def _mended_in_passing(model: Model, warnings: Sequence[Fix], minor: Sequence[Fix]) -> list[Fix]:
    """The minor fixes that are the very edit of a warning, as `non_blocking=True` both pins and lifts a wait."""
    if not any(fix.lead.remedy.change for fix in warnings):
        return []
    edits = by_edit(model, [*warnings, *minor])
    return [fix for edit in edits if edit[0] in warnings for fix in edit if fix in minor]


def _best_and_worst(
    pricer: Pricer, warnings: Sequence[Fix], besides: Sequence[Fix]
) -> tuple[list[Steps], tuple[str, ...]]:
    """The ends of what the assumptions allow, and the caveat that goes with them."""
    pricer.prepare([warnings], (Outlook.WORST,) if besides else (Outlook.BEST, Outlook.WORST))
    best, slowed = pricer.steps([*warnings, *besides], Outlook.BEST), throttled(pricer, warnings)
    if slowed is None:
        return [best, pricer.steps(warnings, Outlook.WORST)], ()
    return [best, slowed], (_THROTTLING,)


def _worth_a_note(
    pricer: Pricer, minor: Sequence[Fix], warnings: Sequence[Fix], candidates: Sequence[Fix]
) -> list[Fix]:
    """Where the minor fixes win too little even together, none of them needs a replay of its own."""
    if pricer.time_ns(warnings) - pricer.time_ns(candidates) < tuning.pricing.NOTE_SHARE * pricer.time_ns([]):
        return [fix for fix in minor if fix.lead.always_reported]
    return list(minor)


def _at_limit(fixes: Sequence[Fix], limit: str) -> list[Fix]:
    """Leaves out what only matters under another bottleneck."""
    return [fix for fix in fixes if fix.lead.limit in (None, limit)]


def _plan(pricer: Pricer, warnings: Sequence[Fix], floor: Floor | None) -> tuple[PlanStep, ...]:
    plan, done = [], []
    for fixes, unrecorded_ns in plan_steps(pricer, warnings):
        done += fixes
        steps, fix_ids = pricer.as_recorded.steps(done), tuple(map(warnings.index, fixes))
        unrecorded_ms = unrecorded_ns / 1e6 if pricer.cost else None
        plan.append(PlanStep(fix_ids, _typical_ms(steps, floor), steps.mean_ns / 1e6, unrecorded_ms))
    return tuple(plan)
