"""Takes a `tracebuilder.Program` as far as its model, for tests of the layers below the rules."""

import functools

from overlapcheck.analyzers.model.model import build_model
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.activity import gather_activity
from overlapcheck.analyzers.window.windows import select_window, whole_trace

US = 0.001
"""A microsecond in the builder's milliseconds."""


def activity_of(program):
    """Its "step" ranges if it has any, and otherwise all of it."""
    trace = program.trace()
    selection = select_window(trace, Settings(range="step")) if program.tables["ranges"] else whole_trace(trace)
    return gather_activity(trace, selection)


def modelled(write_program):
    """Makes a function that writes a program return its model. The trace is made once, as pins run a test often."""
    activity = functools.cache(lambda *args, **kwargs: activity_of(write_program(*args, **kwargs)))
    return lambda *args, **kwargs: build_model(activity(*args, **kwargs), Settings())


def shift(op, start_ms=0, end_ms=0):
    op["start_ns"] += round(start_ms * 1e6)
    op["end_ns"] += round(end_ms * 1e6)
    return op
