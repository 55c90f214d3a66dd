"""Turns proposals into findings: their place, their evidence, and their price."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.phrases import duration
from overlapcheck.analyzers.diagnosis import Confidence, Evidence, Finding, Location, Severity, SharedEdit
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.places import locations
from overlapcheck.analyzers.pricing.pricing import Fix, Pricer, by_edit, priced_beside
from overlapcheck.analyzers.proposals.proposals import Group, Proposal, Role, per_step

_MOST_EVIDENCE = 200
_ADDS_LITTLE = ", but adds little to the others. "


def places_of(proposals: Sequence[Proposal], model: Model | None) -> list[Location]:
    places: dict[tuple[str, str | None], Location] = {}
    for proposal in proposals:
        found = [proposal.location] if proposal.location else locations(model, proposal.calls) if model else []
        for place in found:
            places.setdefault((str(place), place.library_line), place)
    return list(places.values()) or [Location()]


def unpriced(fix: Fix, model: Model | None = None, typical: int = 0) -> Finding:
    first, places = fix.lead, places_of(fix.proposals, model)
    counts = (p.count or (per_step(model, p.calls) if model else 1) for p in fix.proposals)
    proven = all(proposal.confidence == Confidence.PROVEN for proposal in fix.proposals)
    suggestion, lines = first.remedy.suggestion, [(place.file, place.line) for place in places]
    return Finding(
        rule=fix.rule.name,
        group=_group(fix, model).value,
        severity=first.severity,
        confidence=Confidence.PROVEN if proven else Confidence.LIKELY,
        message=first.message,
        fix=first.remedy.full_text,
        example=first.remedy.example.code if first.remedy.example else None,
        suggestion=suggestion if suggestion and (suggestion.file, suggestion.line) in lines else None,
        location=places[0],
        also_at=tuple(place for place in places[1:] if place.file or not places[0].file),
        count=max(sum(counts), 1),
        assumptions=tuple(dict.fromkeys(text for proposal in fix.proposals for text in proposal.assumptions)),
        evidence=first.evidence or (_evidence(model, fix.proposals, typical) if model else Evidence()),
        participants=first.participants,
        host_frames=first.host_frames,
    )


def _group(fix: Fix, model: Model | None) -> Group:
    """A program with one stream cannot have been slowed by more."""
    if fix.rule.group is not Group.SLOWER or model is None:
        return fix.rule.group
    return Group.SLOWER if model.computes_on_several_streams else Group.OVERHEAD


def warnings_of(pricer: Pricer, warnings: Sequence[Fix], typical: int) -> Iterator[Finding]:
    without_each = ([other for other in warnings if other != fix] for fix in warnings)
    pricer.prepare(without_each, (Outlook.BEST, Outlook.WORST))
    edits = by_edit(pricer.model, warnings)
    for number, fix in enumerate(warnings):
        beside = priced_beside(pricer, fix, warnings)
        saving, *ends = (
            max(pricer.saving_ns(fix, beside, outlook), 0) / 1e6
            for outlook in (Outlook.EXPECTED, Outlook.BEST, Outlook.WORST)
        )
        less_ns, more_ns = _doubt_about_dispatch_ns(pricer, fix, beside)
        least, most = min(saving, *ends), max(saving, *ends)
        ends = [max(least - less_ns / 1e6, 0), most, min(most + more_ns / 1e6, pricer.unedited_ns / 1e6)]
        edit = next(edit for edit in edits if fix in edit)
        finding = replace(
            unpriced(fix, pricer.model, typical),
            alone_ms=max(pricer.time_ns([]) - pricer.time_ns(edit), 0) / 1e6,
            shared_edit=_shared_edit(pricer, edit, warnings) if len(edit) > 1 else None,
        )
        yield replace(
            finding, severity=Severity.WARNING, saving_ms=saving, saving_range_ms=spread(saving, ends), fix_id=number
        )


def _doubt_about_dispatch_ns(pricer: Pricer, fix: Fix, beside: Sequence[Fix]) -> tuple[float, float]:
    """How much less and more a fix may save, as far as it removes dispatch that a profiler has slowed."""
    cost, step_ns = pricer.cost, pricer.model.recorded_steps.mean_ns
    cost_ns = step_ns - pricer.unedited_ns
    if cost is None or cost_ns < tuning.pricing.RECORDING_COST_SHARE * step_ns:
        return 0, 0
    inflated_ns = max(pricer.as_recorded.saving_ns(fix, beside) - pricer.saving_ns(fix, beside), 0)
    removed_share = min(inflated_ns / cost_ns, 1)
    doubt_ns = cost.doubt_share * cost_ns + tuning.recorder.HOST_VARIATION_SHARE * cost.dispatch_left_ns
    return removed_share * doubt_ns, min(removed_share * doubt_ns, inflated_ns)


def _shared_edit(pricer: Pricer, edit: Sequence[Fix], warnings: Sequence[Fix]) -> SharedEdit:
    saving_ns = pricer.time_ns([fix for fix in warnings if fix not in edit]) - pricer.time_ns(warnings)
    return SharedEdit(tuple(map(warnings.index, edit)), max(saving_ns, 0) / 1e6)


def extras_of(
    pricer: Pricer, fixes: Sequence[Fix], warnings: Sequence[Fix], typical: int, host_bound: bool
) -> Iterator[Finding]:
    """What is outside the prediction, priced on top of the warnings' fixes."""
    window_ns = pricer.time_ns([])
    pricer.prepare([*warnings, fix] for fix in fixes if fix.lead.role is not Role.FACT)
    for fix in fixes:
        role = fix.lead.role
        saving_ns = 0 if role is Role.FACT else pricer.saving_ns(fix, warnings)
        if saving_ns >= (tuning.pricing.NOTE_SHARE if role is Role.FIX else tuning.pricing.WARNING_SHARE) * window_ns:
            ceiling, warns = role is Role.CEILING, host_bound if fix.lead.warns is None else fix.lead.warns
            profilers_ns = 0 if pricer.cost else pricer.model.overhead_ns
            real = saving_ns - profilers_ns >= tuning.pricing.WARNING_SHARE * window_ns
            yield replace(
                unpriced(fix, pricer.model, typical),
                severity=Severity.WARNING if ceiling and warns and real else Severity.NOTE,
                saving_ms=saving_ns / 1e6,
                saving_is_ceiling=ceiling,
            )
        elif role is Role.FACT or fix.lead.always_reported:
            yield unpriced(fix, pricer.model, typical)


def remainders_of(pricer: Pricer, fixes: Sequence[Fix], explained: Sequence[Fix], typical: int) -> Iterator[Finding]:
    """Those that leave enough to win once every other finding's edit is in, but for a last resort that would hide it.

    Like any ceiling, one is priced on top of the plan alone: nobody is promised the other ceilings.
    """
    window_ns, planned = pricer.time_ns([]), [fix for fix in explained if fix.lead.role is Role.FIX]
    for fix in fixes:
        unexplained_ns = pricer.saving_ns(fix, priced_beside(pricer, fix, explained))
        if unexplained_ns >= tuning.pricing.WARNING_SHARE * window_ns:
            large = unexplained_ns >= tuning.pricing.REMAINDER_WARNING_SHARE * pricer.time_ns(planned)
            severity = fix.lead.severity if large else Severity.NOTE
            saving_ns = max(pricer.saving_ns(fix, priced_beside(pricer, fix, planned)), 0)
            finding = unpriced(fix, pricer.model, typical)
            yield replace(finding, severity=severity, saving_ms=saving_ns / 1e6, saving_is_ceiling=True)


def shortcuts_of(pricer: Pricer, minor: Sequence[Fix], typical: int) -> dict[Fix, Finding]:
    """Fixes that the warnings' fixes make needless, but that win much alone: proven ones, and the host's own causes."""
    found = {}
    for fix in minor:
        if fix.rule.seen_on_host or all(proposal.confidence == Confidence.PROVEN for proposal in fix.proposals):
            alone_ns, window_ns = pricer.saving_ns(fix, []), pricer.time_ns([])
            least_share = tuning.pricing.WARNING_SHARE if fix.rule.seen_on_host else tuning.pricing.SHORTCUT_SHARE
            if alone_ns >= least_share * window_ns:
                finding = unpriced(fix, pricer.model, typical)
                saving = f"{duration(alone_ns)} ({alone_ns / window_ns:.0%})"
                message = f"This fix alone saves {saving}{_ADDS_LITTLE}{finding.message}"
                found[fix] = replace(finding, severity=Severity.NOTE, message=message, alone_ms=alone_ns / 1e6)
    return found


def without_own_prices(finding: Finding) -> Finding:
    """For a job, to which a rank's savings by itself mean nothing."""
    message = finding.message.partition(_ADDS_LITTLE)[2] or finding.message
    return replace(finding, message=message, alone_ms=None, shared_edit=None)


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    order = [Severity.ERROR, Severity.WARNING, Severity.NOTE]
    return tuple(sorted(findings, key=lambda finding: (order.index(finding.severity), -(finding.saving_ms or 0))))


def spread(expected: float, ends: Sequence[float]) -> tuple[float, float] | None:
    """The range that the assumptions allow, where it is wide enough to matter."""
    low, high = min(expected, *ends), max(expected, *ends)
    return (low, high) if high - low > tuning.pricing.SHOWN_RANGE_SHARE * expected else None


def _evidence(model: Model, proposals: Sequence[Proposal], typical: int) -> Evidence:
    calls = np.concatenate([proposal.calls for proposal in proposals])
    ops = np.concatenate([proposal.ops for proposal in proposals])
    present = model.calls.instance[calls] if len(calls) else model.ops.instance[ops]
    if not len(present):
        return Evidence()
    instance = present[np.argmin(np.abs(present - typical))]
    calls = np.unique(calls[(model.calls.instance[calls] == instance) & (model.calls.row[calls] >= 0)])[:_MOST_EVIDENCE]
    lone = len(calls) == 1
    # A library's blocking copy is two calls: the one that submits it, and the wait.
    calls = np.union1d(calls, model.calls.previous[calls[model.waits.completes_copy[calls]]])
    here = ops[model.ops.instance[ops] == instance]
    # What a lone call holds up may be the next instance's work, unless the evidence is the call's own operation.
    own_work = len(here) > 0 and np.isin(model.ops.call[here], calls).all()
    reaches_on = lone and not own_work
    ops = np.unique(ops[np.isin(model.ops.instance[ops], (instance, instance + 1))] if reaches_on else here)
    ops = ops[:_MOST_EVIDENCE]
    starts, ends = (
        np.r_[model.calls.start[calls], model.ops.start[ops]],
        np.r_[model.calls.end[calls], model.ops.end[ops]],
    )
    if not len(starts):
        return Evidence()
    origin_ns = model.activity.origin_ns
    rows = tuple(model.ops.row[ops].tolist()), tuple(model.calls.row[calls].tolist())
    return Evidence(*rows, origin_ns + int(starts.min()), origin_ns + int(ends.max()))
