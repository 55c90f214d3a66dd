"""Calls the rules' hooks, and leaves out what the user has silenced."""

from collections.abc import Callable, Iterable

from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.pricing.findings import places_of
from overlapcheck.analyzers.pricing.pricing import Fix
from overlapcheck.analyzers.proposals.ignores import commented_places, silences
from overlapcheck.analyzers.proposals.proposals import Proposal
from overlapcheck.analyzers.races.judgement import Races
from overlapcheck.analyzers.rules import Rule, all_rules
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.windows import Selection
from overlapcheck.trace.model import Trace


def proposed_fixes(model: Model, settings: Settings) -> list[Fix]:
    return _collect(lambda rule: rule.propose(model) if rule.propose else (), settings, model)


def inspected_fixes(trace: Trace, selection: Selection | None, settings: Settings) -> list[Fix]:
    return _collect(lambda rule: rule.inspect(trace, selection) if rule.inspect else (), settings, None)


def checked_fixes(races: Races, settings: Settings) -> list[Fix]:
    return _collect(lambda rule: rule.check(races) if rule.check else (), settings, None)


def _collect(ask: Callable[[Rule], Iterable[Proposal]], settings: Settings, model: Model | None) -> list[Fix]:
    has_comments = model is None or bool(commented_places(model.trace))
    return [
        Fix(rule, (proposal,))
        for rule in all_rules().values()
        if settings.ignore.isdisjoint(rule.ignored_as)
        for proposal in ask(rule)
        if not (has_comments and _silenced(rule, proposal, model))
    ]


def _silenced(rule: Rule, proposal: Proposal, model: Model | None) -> bool:
    places = [*places_of([proposal], model)[:1], *(participant.location for participant in proposal.participants)]
    return any(silences(place, name) for place in places for name in rule.ignored_as)
