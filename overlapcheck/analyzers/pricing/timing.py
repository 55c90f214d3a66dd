"""Diagnoses a run's timing: why the GPU waited, what to change, and what that wins."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.diagnosis import Diagnosis, StepKind, Window
from overlapcheck.analyzers.host.timeline import sample_table
from overlapcheck.analyzers.model.model import Model, build_model
from overlapcheck.analyzers.model.steps import Steps
from overlapcheck.analyzers.pricing.findings import (
    ranked,
    unpriced,
)
from overlapcheck.analyzers.pricing.hooks import inspected_fixes, proposed_fixes
from overlapcheck.analyzers.pricing.long_window import LongWindow, find_long_window
from overlapcheck.analyzers.pricing.outcome import facts_only, price
from overlapcheck.analyzers.pricing.pricing import Fix, Pricer
from overlapcheck.analyzers.pricing.timeline import build_timeline, spans_ns
from overlapcheck.analyzers.pricing.unrecorded import recording_caveats, with_unrecorded_times
from overlapcheck.analyzers.pricing.verdicts import (
    abstain,
    conclude,
    describe_limit,
    distortions,
    no_activity,
    reason_not_to_clear,
    reason_to_abstain,
    trace_caveats,
)
from overlapcheck.analyzers.replay.critical_path import critical_path
from overlapcheck.analyzers.replay.recorder import recorder_cost
from overlapcheck.analyzers.replay.usage import measure_usage
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.activity import gather_activity
from overlapcheck.analyzers.window.windows import Selection, select_window
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace

Review = Callable[[Model, list[Fix]], list[Fix]]


def diagnose_timing(trace: Trace, settings: Settings, review: Review | None = None) -> Diagnosis:
    """`review` may reword or withdraw the rules' proposals before they are priced."""
    if not (trace.ops["kind"] != OpKind.MIGRATION).any():
        return _without_work(trace, settings, None, no_activity(trace))
    selection = select_window(trace, settings)
    others = tuple(_in_brief(_diagnose_steps(trace, kind, settings, review)) for kind in selection.other_kinds)
    diagnosis = _diagnose_steps(trace, selection, settings, review)
    return replace(diagnosis, window=replace(diagnosis.window, other_kinds=others))


def _in_brief(diagnosis: Diagnosis) -> StepKind:
    window = diagnosis.window
    findings = tuple(replace(finding, fix_id=None) for finding in diagnosis.findings)
    return StepKind(
        window.kind,
        window.range,
        window.description,
        window.elapsed_ms,
        window.mean_ms or 0,
        diagnosis.verdict,
        diagnosis.headline,
        findings,
        window.name,
    )


def _diagnose_steps(trace: Trace, selection: Selection, settings: Settings, review: Review | None) -> Diagnosis:
    long = find_long_window(trace, selection, settings)
    activity = gather_activity(trace, long.stretch if long else selection)
    if not ((activity.ops.instance >= 0) & ~activity.ops.between).any():
        reason = "no GPU work was submitted inside the window. Choose another with --range or --whole."
        return _without_work(trace, settings, activity.selection, reason)
    diagnosis = _diagnose_model(build_model(activity, settings), settings, review, long)
    return long.widen(diagnosis) if long else diagnosis


def _without_work(trace: Trace, settings: Settings, selection: Selection | None, reason: str) -> Diagnosis:
    findings = ranked(unpriced(fix) for fix in inspected_fixes(trace, selection, settings))
    window = Window(settings.range, selection.description if selection else "no window", (), (), None, None)
    window = replace(window, kind=selection.kind) if selection else window
    verdict, headline = abstain(findings, reason)
    return Diagnosis(trace, verdict, headline, None, window, findings=findings, caveats=tuple(trace_caveats(trace)))


def _diagnose_model(model: Model, settings: Settings, review: Review | None, long: LongWindow | None) -> Diagnosis:
    trace, pricer = model.trace, Pricer(model, recorder_cost(model))
    steps, recorded = model.recorded_steps, pricer.as_recorded
    with ThreadPoolExecutor(1) as pool:
        measuring = pool.submit(measure_usage, model, steps)
        path = critical_path(model, recorded.schedule([]), as_recorded=True)
        window = _window(model, steps, recorded.steps([]).median_ns)
        proposed = proposed_fixes(model, settings)
    usage = measuring.result()
    proposed = review(model, proposed) if review else proposed
    abstention = reason_to_abstain(model, usage.devices, recorded.steps([]))
    if abstention:
        outcome = facts_only(model, proposed, _typical(steps), path)
    else:
        outcome = price(pricer, proposed, _typical(steps), path)
        if not outcome.warnings and (abstention := reason_not_to_clear(model)):
            outcome = replace(outcome, predicted_ms=None, predicted_mean_ms=None)
    inspected = inspected_fixes(trace, model.activity.selection, settings)
    findings = ranked([*map(unpriced, inspected), *outcome.findings])
    window = replace(
        window,
        predicted_ms=outcome.predicted_ms,
        predicted_range_ms=outcome.predicted_range_ms,
        predicted_mean_ms=outcome.predicted_mean_ms,
        predicted_mean_range_ms=outcome.predicted_mean_range_ms,
        predicted_without_slow_steps_ms=outcome.without_slow_steps_ms,
    )
    window = with_unrecorded_times(window, pricer, outcome)
    window = long.widen_window(window) if long else window
    if abstention:
        verdict, headline = abstain(findings, abstention)
    else:
        limit = describe_limit(model, outcome.limit, outcome.path, findings)
        verdict, headline = conclude(findings, window, limit, outcome.led_by_slow_steps)
    return Diagnosis(
        trace=trace,
        verdict=verdict,
        headline=headline,
        bottleneck=None if abstention else outcome.limit,
        window=window,
        devices=usage.devices,
        findings=findings,
        plan=outcome.plan,
        floor=outcome.floor,
        critical_path_ms={resource: ns / 1e6 for resource, ns in path.mean_ns.items()},
        caveats=(*outcome.caveats, *recording_caveats(window, pricer.cost), *distortions(model), *trace_caveats(trace)),
        timeline=build_timeline(model, pricer, outcome.warnings, usage, path),
        host_samples=sample_table(model.host, steps.covered()) if len(trace.samples) else None,
    )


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
        elapsed_ms=tuple((steps.elapsed_ns / 1e6).tolist()),
        mean_ms=steps.mean_ns / 1e6,
        step=selection.step,
        margins=selection.margins,
        kind=selection.kind,
        name=selection.name,
    )


def _typical(steps: Steps) -> int:
    """The earliest instance near the median, but for the first: later on, the host may have run far ahead."""
    distance = np.abs(steps.time_ns - steps.median_ns)
    near = np.flatnonzero(distance <= max(tuning.pricing.TYPICAL_STEP_SHARE * steps.median_ns, distance.min()))
    return int(near[1] if near[0] == 0 and len(near) > 1 else near[0])
