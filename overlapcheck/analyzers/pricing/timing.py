"""Diagnoses a run's timing: why the GPU waited, what to change, and what that wins."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from overlapcheck.analyzers.base.arrays import mask_of
from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Floor, PlanStep, Window
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model, Steps, build_model
from overlapcheck.analyzers.pricing.findings import (
    collect,
    extras_of,
    ranked,
    shortcuts_of,
    spread,
    unpriced,
    warnings_of,
)
from overlapcheck.analyzers.pricing.pricing import NOTE_SHARE, Fix, Pricer, choose_warnings, plan_steps, throttled_ns
from overlapcheck.analyzers.pricing.timeline import build_timeline, spans_ns
from overlapcheck.analyzers.pricing.verdicts import (
    conclude,
    describe_limit,
    distortions,
    no_activity,
    reason_not_to_clear,
    reason_to_abstain,
    trace_caveats,
)
from overlapcheck.analyzers.proposals.proposals import Role
from overlapcheck.analyzers.replay.critical_path import CriticalPath, critical_path, floor_of
from overlapcheck.analyzers.replay.replay import edited_work
from overlapcheck.analyzers.replay.usage import measure_usage
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.activity import gather_activity
from overlapcheck.analyzers.window.windows import Selection, select_window
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace

Review = Callable[[Model, list[Fix]], list[Fix]]
_SATURATED = 0.85
_THROTTLING = "With the fixes the GPU hardly rests, and its power limit can slow heavy kernels. The range allows 12%."


def diagnose_timing(trace: Trace, settings: Settings, review: Review | None = None) -> Diagnosis:
    """`review` may reword or withdraw the rules' proposals before they are priced."""
    if not (trace.ops["kind"] != OpKind.MIGRATION).any():
        return _without_work(trace, settings, None, no_activity(trace))
    activity = gather_activity(trace, select_window(trace, settings))
    if not (activity.ops.instance >= 0).any():
        reason = "no GPU work was submitted inside the window. Choose another with --range or --whole."
        return _without_work(trace, settings, activity.selection, reason)
    return _diagnose_model(build_model(activity, settings), settings, review)


def _without_work(trace: Trace, settings: Settings, selection: Selection | None, reason: str) -> Diagnosis:
    findings = ranked(unpriced(fix) for fix in collect(settings, None, "inspect", trace, selection))
    window = Window(settings.range, selection.description if selection else "no window", (), (), None, None)
    verdict, headline = conclude(findings, reason, window, "", None)
    return Diagnosis(trace, verdict, headline, None, window, findings=findings, caveats=tuple(trace_caveats(trace)))


@dataclass(frozen=True)
class _Outcome:
    """What the rules' proposals come to."""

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


def _diagnose_model(model: Model, settings: Settings, review: Review | None) -> Diagnosis:
    trace, pricer = model.trace, Pricer(model)
    steps = model.recorded_steps
    with ThreadPoolExecutor(1) as pool:
        measuring = pool.submit(measure_usage, model, steps)
        path = critical_path(model, pricer.schedule([]), as_recorded=True)
        window = _window(model, steps, pricer.time_ns([]))
        proposed = collect(settings, model, "propose", model)
    usage = measuring.result()
    proposed = review(model, proposed) if review else proposed
    abstention = reason_to_abstain(model, usage.devices, steps.median_ns, pricer.time_ns([]))
    if abstention:
        facts = [fix for fix in _at_limit(proposed, path.bottleneck) if fix.proposals[0].role is Role.FACT]
        outcome = _Outcome([unpriced(fix, model, _typical(steps)) for fix in facts], path, path.bottleneck)
    else:
        outcome = _price(pricer, proposed, steps, path)
        if not outcome.warnings and (abstention := reason_not_to_clear(model)):
            outcome = replace(outcome, predicted_ms=None)
    inspected = collect(settings, None, "inspect", trace, model.activity.selection)
    findings = ranked([*map(unpriced, inspected), *outcome.findings])
    window = replace(window, predicted_ms=outcome.predicted_ms, predicted_range_ms=outcome.predicted_range_ms)
    limit = None if abstention else outcome.limit
    healthy = describe_limit(model, outcome.limit, outcome.path, findings)
    verdict, headline = conclude(findings, abstention, window, healthy, limit)
    return Diagnosis(
        trace=trace,
        verdict=verdict,
        headline=headline,
        bottleneck=limit,
        window=window,
        devices=usage.devices,
        findings=findings,
        plan=outcome.plan,
        floor=outcome.floor,
        critical_path_ms={resource: ns / 1e6 for resource, ns in path.mean_ns.items()},
        caveats=(*outcome.caveats, *distortions(model, path), *trace_caveats(trace)),
        timeline=build_timeline(model, pricer, outcome.warnings, usage, path),
    )


def _price(pricer: Pricer, proposed: Sequence[Fix], steps: Steps, recorded_path: CriticalPath) -> _Outcome:
    candidates = _by_rule([fix for fix in proposed if fix.proposals[0].role is Role.FIX])
    warnings, minor = choose_warnings(pricer, candidates, steps.median_ns)
    path = critical_path(pricer.model, pricer.schedule(warnings)) if warnings else recorded_path
    predicted_ms, floor = pricer.time_ns(warnings) / 1e6, _floor(pricer, warnings)
    # An engine that is nearly always busy is the limit, even where the host only just keeps up with it.
    limit = floor.resource if floor and floor.time_ms >= _SATURATED * predicted_ms else path.bottleneck
    shortcuts = shortcuts_of(pricer, minor, _typical(steps)) if warnings else {}
    minor = [fix for fix in minor if fix not in shortcuts]
    if (
        max(time(warnings) - time(candidates) for time in (pricer.time_ns, pricer.mean_ns))
        < NOTE_SHARE * steps.median_ns
    ):
        minor = [fix for fix in minor if fix.proposals[0].stands]  # all together, they are not worth a note
    extras = _at_limit([*minor, *(fix for fix in proposed if fix.proposals[0].role is not Role.FIX)], limit)
    pricer.prepare([*warnings, fix] for fix in extras if fix.proposals[0].role is not Role.FACT)
    without_each = ([other for other in warnings if other != fix] for fix in warnings)
    pricer.prepare([warnings, *without_each], (Outlook.BEST, Outlook.WORST))
    throttled = throttled_ns(pricer, warnings)
    ends_ns = pricer.time_ns(warnings, Outlook.BEST), throttled or pricer.time_ns(warnings, Outlook.WORST)
    return _Outcome(
        findings=[
            *warnings_of(pricer, warnings, _typical(steps)),
            *shortcuts.values(),
            *extras_of(pricer, extras, warnings, _typical(steps), limit == "host"),
        ],
        path=path,
        limit=limit,
        warnings=warnings,
        predicted_ms=predicted_ms,
        predicted_range_ms=spread(predicted_ms, [ns / 1e6 for ns in ends_ns]),
        plan=tuple(PlanStep(tuple(map(warnings.index, step)), ns / 1e6) for step, ns in plan_steps(pricer, warnings)),
        floor=floor,
        caveats=(_THROTTLING,) if throttled else (),
    )


def _at_limit(fixes: Sequence[Fix], limit: str) -> list[Fix]:
    """Leaves out what only matters under another bottleneck."""
    return [fix for fix in fixes if fix.proposals[0].limit in (None, limit)]


def _window(model: Model, steps: Steps, replayed_ns: float) -> Window:
    selection, calls = model.activity.selection, model.calls
    submitting = model.calls_in_window(calls.op >= 0)
    own_ns = np.where(model.holds.any, model.work[model.nodes.entry], calls.end - calls.start)[submitting]
    submission_ns = np.bincount(calls.instance[submitting], own_ns, model.instances)
    return Window(
        range=selection.range,
        description=selection.description,
        instance_ms=tuple((steps.time_ns / 1e6).tolist()),
        spans_ns=spans_ns(model, steps),
        typical=_typical(steps),
        measured_ms=steps.median_ns / 1e6,
        replayed_ms=replayed_ns / 1e6,
        submission_ms=float(np.median(submission_ns)) / 1e6 if len(submitting) else None,
    )


def _typical(steps: Steps) -> int:
    """The earliest instance near the median, but for the first: later on, the host may have run far ahead."""
    distance = np.abs(steps.time_ns - steps.median_ns)
    near = np.flatnonzero(distance <= max(0.01 * steps.median_ns, distance.min()))
    return int(near[1] if near[0] == 0 and len(near) > 1 else near[0])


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
