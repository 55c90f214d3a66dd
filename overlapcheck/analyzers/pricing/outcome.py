"""What the rules' proposals come to: the warnings and their plan, the limit that is left, and the notes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import mask_of
from overlapcheck.analyzers.diagnosis import Finding, Floor, PlanStep
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.pricing.findings import (
    extras_of,
    shortcuts_of,
    spread,
    unpriced,
    warnings_of,
)
from overlapcheck.analyzers.pricing.pricing import Fix, Pricer, choose_warnings, plan_steps, throttled_ns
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
    plan: tuple[PlanStep, ...] = ()
    floor: Floor | None = None
    caveats: tuple[str, ...] = ()


def facts_only(model: Model, proposed: Sequence[Fix], typical: int, path: CriticalPath) -> Outcome:
    """For a trace whose replay cannot be trusted: what needs no price."""
    facts = [fix for fix in _at_limit(proposed, path.bottleneck) if fix.lead.role is Role.FACT]
    return Outcome([unpriced(fix, model, typical) for fix in facts], path, path.bottleneck)


def price(pricer: Pricer, proposed: Sequence[Fix], typical: int, recorded_path: CriticalPath) -> Outcome:
    """`typical` is the instance that the findings take their evidence from."""
    candidates = _by_rule([fix for fix in proposed if fix.lead.role is Role.FIX])
    outside_the_plan = [fix for fix in proposed if fix.lead.role is not Role.FIX]
    warnings, minor = choose_warnings(pricer, candidates, pricer.model.recorded_steps.median_ns)

    path = critical_path(pricer.model, pricer.schedule(warnings)) if warnings else recorded_path
    predicted_ms, floor = pricer.time_ns(warnings) / 1e6, _floor(pricer, warnings)
    limit = _limit(path, floor, predicted_ms)
    predicted_range_ms, caveats = _predicted_range(pricer, warnings)

    shortcuts = shortcuts_of(pricer, minor, typical) if warnings else {}
    minor = _worth_a_note(pricer, [fix for fix in minor if fix not in shortcuts], warnings, candidates)
    extras = _at_limit([*minor, *outside_the_plan], limit)
    findings = [
        *warnings_of(pricer, warnings, typical),
        *shortcuts.values(),
        *extras_of(pricer, extras, warnings, typical, host_bound=limit == "host"),
    ]
    return Outcome(
        findings, path, limit, warnings, predicted_ms, predicted_range_ms, _plan(pricer, warnings), floor, caveats
    )


def _by_rule(fixes: Sequence[Fix]) -> list[Fix]:
    rules = dict.fromkeys(fix.rule for fix in fixes)
    return [Fix(rule, tuple(p for fix in fixes if fix.rule is rule for p in fix.proposals)) for rule in rules]


def _floor(pricer: Pricer, warnings: Sequence[Fix]) -> Floor | None:
    model, edits = pricer.model, pricer.edits(warnings)
    share = model.engines.share
    for edit in edits:
        share = np.where(mask_of(edit.fill_engine, len(share)), 1, share)
    floor = floor_of(model, edited_work(model, edits), share)
    # Where instances overlap, their completions can bunch up, and the median period fall below one instance's work.
    return floor and replace(floor, time_ms=min(floor.time_ms, pricer.time_ns(warnings) / 1e6))


def _limit(path: CriticalPath, floor: Floor | None, predicted_ms: float) -> str:
    if floor and floor.time_ms >= tuning.pricing.SATURATED_SHARE * predicted_ms:
        return floor.resource
    return path.bottleneck


def _predicted_range(pricer: Pricer, warnings: Sequence[Fix]) -> tuple[tuple[float, float] | None, tuple[str, ...]]:
    """From the best to the worst that the assumptions allow, and the caveat that goes with it."""
    pricer.prepare([warnings], (Outlook.BEST, Outlook.WORST))
    throttled = throttled_ns(pricer, warnings)
    best_ns, worst_ns = pricer.time_ns(warnings, Outlook.BEST), throttled or pricer.time_ns(warnings, Outlook.WORST)
    return spread(pricer.time_ns(warnings) / 1e6, [best_ns / 1e6, worst_ns / 1e6]), (_THROTTLING,) if throttled else ()


def _worth_a_note(
    pricer: Pricer, minor: Sequence[Fix], warnings: Sequence[Fix], candidates: Sequence[Fix]
) -> list[Fix]:
    """Where the minor fixes win too little even together, none of them needs a replay of its own."""
    together_ns = max(time_ns(warnings) - time_ns(candidates) for time_ns in (pricer.time_ns, pricer.mean_ns))
    if together_ns < tuning.pricing.NOTE_SHARE * pricer.model.recorded_steps.median_ns:
        return [fix for fix in minor if fix.lead.always_reported]
    return list(minor)


def _at_limit(fixes: Sequence[Fix], limit: str) -> list[Fix]:
    """Leaves out what only matters under another bottleneck."""
    return [fix for fix in fixes if fix.lead.limit in (None, limit)]


def _plan(pricer: Pricer, warnings: Sequence[Fix]) -> tuple[PlanStep, ...]:
    steps = plan_steps(pricer, warnings)
    return tuple(PlanStep(tuple(map(warnings.index, fixes)), time_ns / 1e6) for fixes, time_ns in steps)
