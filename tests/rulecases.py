"""Asks one rule about a model, with no pricing. A pin reruns its test, so it keeps the model and asks again."""

from tracebuilder import MS, NO_DUPLEX_LOSS

from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import build_model
from overlapcheck.analyzers.replay.replay import replay
from overlapcheck.analyzers.rules import all_rules
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.activity import gather_activity
from overlapcheck.analyzers.window.windows import select_window


def model_of(program):
    """Of a `Program` or a trace whose steps are ranges called "step"."""
    trace = program.trace() if hasattr(program, "trace") else program
    settings = Settings(range="step", calibrations=NO_DUPLEX_LOSS)
    return build_model(gather_activity(trace, select_window(trace, settings)), settings)


def proposals(rule, model):
    return list(all_rules()[rule].propose(model))


def time_ms(rule, model, outlook=Outlook.EXPECTED):
    """A step with all of the rule's edits made."""
    schedule = replay(model, [proposal.edit_at(outlook) for proposal in proposals(rule, model)], outlook)
    return model.steps(schedule.start, schedule.end).median_ns / MS
