"""From a trace to its diagnosis: its timing, and its safety where it has a race pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Severity, Verdict, Window
from overlapcheck.analyzers.headline import Headline
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.pricing.findings import ranked, unpriced
from overlapcheck.analyzers.pricing.hooks import checked_fixes, inspected_fixes
from overlapcheck.analyzers.pricing.pricing import Fix
from overlapcheck.analyzers.pricing.race_review import review_advice
from overlapcheck.analyzers.pricing.timing import Review, diagnose_timing
from overlapcheck.analyzers.pricing.verdicts import abstain, trace_caveats
from overlapcheck.analyzers.proposals.ignores import ignore_caveats
from overlapcheck.analyzers.races.evidence import draw, without_drawings
from overlapcheck.analyzers.races.judgement import RaceProposal, Races, judge
from overlapcheck.analyzers.races.summary import reason_not_to_clear, reason_not_to_judge, summarize, unseen_sentence
from overlapcheck.analyzers.races.unseen import find_unseen
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.windows import whole_trace
from overlapcheck.trace.communication import confirm_communication
from overlapcheck.trace.model import Trace

OnModel = Callable[[Model, Sequence[Fix]], None]
"""Receives the model of each kind of step, and the proposals that are priced on it."""
_DEFAULTS = Settings()
_NO_RACE = Headline("Healthy", ": ", "no race was found. A race pass alone says nothing about speed.")
_NOT_CLEARED = Headline("Inconclusive", ", because ", "the race pass did not see everything.")


def diagnose(trace: Trace, settings: Settings = _DEFAULTS, on_model: OnModel | None = None) -> Diagnosis:
    """Says why the GPU waited, what to change, what that wins, and whether the results are safe."""
    diagnosis = _timing_and_safety(confirm_communication(trace), settings, on_model)
    return replace(diagnosis, caveats=(*ignore_caveats(trace, settings), *diagnosis.caveats))


def _timing_and_safety(trace: Trace, settings: Settings, on_model: OnModel | None) -> Diagnosis:
    race_trace = trace if trace.info.race_pass else trace.race_trace
    if race_trace is None:
        return diagnose_timing(trace, settings, _telling(on_model, None))
    abstention = reason_not_to_judge(race_trace)
    races = None if abstention else judge(race_trace)
    abstention = reason_not_to_clear(races) if races else abstention
    if race_trace is trace:
        diagnosis = _untimed(trace, settings)
    else:
        review = partial(review_advice, races) if races and not abstention else None
        diagnosis = diagnose_timing(trace, settings, _telling(on_model, review))
        notices = (text for text in race_trace.info.notices if text not in diagnosis.caveats)
        diagnosis = replace(diagnosis, caveats=(*diagnosis.caveats, *notices))
    withheld = f"No verdict on races, because {abstention}" if abstention else ""
    if races:
        diagnosis = _with_races(diagnosis, races, settings, withheld)
    else:
        diagnosis = replace(diagnosis, safety=without_drawings(False, withheld))
    if abstention or any(finding.severity == Severity.ERROR for finding in diagnosis.findings):
        verdict, headline = abstain(diagnosis.findings, abstention or "")
        diagnosis = replace(diagnosis, verdict=verdict, headline=headline)
    return diagnosis if abstention else _admitting_unseen(diagnosis)


def _admitting_unseen(diagnosis: Diagnosis) -> Diagnosis:
    """The verdict's first line says what was not checked. Where that could hide a race, nothing is called healthy."""
    safety, headline = diagnosis.safety, Headline.of(diagnosis.verdict, diagnosis.headline)
    if safety is None or not safety.unseen:
        return diagnosis
    if diagnosis.verdict is Verdict.HEALTHY and not safety.checked:
        diagnosis, headline = replace(diagnosis, verdict=Verdict.INCONCLUSIVE), _NOT_CLEARED
    return replace(diagnosis, headline=headline.followed_by(unseen_sentence(safety.unseen)))


def _telling(on_model: OnModel | None, review: Review | None) -> Review | None:
    if on_model is None:
        return review

    def review_and_tell(model: Model, proposed: list[Fix]) -> list[Fix]:
        proposed = review(model, proposed) if review else proposed
        on_model(model, proposed)
        return proposed

    return review_and_tell


def _untimed(trace: Trace, settings: Settings) -> Diagnosis:
    """A race pass slows every launch, so none of its times are reported."""
    inspected = inspected_fixes(trace, whole_trace(trace) if len(trace.ops) else None, settings)
    window = Window(None, "whole trace", (), (), None, None)
    findings = ranked(unpriced(fix) for fix in inspected)
    return Diagnosis(
        trace, Verdict.HEALTHY, _NO_RACE, None, window, findings=findings, caveats=tuple(trace_caveats(trace))
    )


def _with_races(diagnosis: Diagnosis, races: Races, settings: Settings, withheld: str) -> Diagnosis:
    found: list[tuple[Finding, RaceProposal]] = [
        (replace(unpriced(fix), also_at=proposal.also_at), proposal)
        for fix in checked_fixes(races, settings)
        for proposal in fix.proposals
        if isinstance(proposal, RaceProposal)
    ]
    own = [finding for finding, _ in found]
    findings = ranked([*own, *diagnosis.findings])
    drawn = {findings.index(finding): proposal.race for finding, proposal in found if proposal.race}
    unseen = find_unseen(races)
    has_races = any(finding.severity == Severity.ERROR for finding in own)
    checked = has_races or not (withheld or any(entry.may_hide_race for entry in unseen))
    summary = summarize(races, own, unseen) if has_races or not withheld else withheld
    safety = replace(draw(races, sorted(drawn.items()), checked, summary), unseen=unseen)
    return replace(diagnosis, findings=findings, safety=safety)
