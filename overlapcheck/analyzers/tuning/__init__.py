"""The analyzers' thresholds: every number that is a matter of judgement and can change a diagnosis.

Each has its unit at the end of its name, its reason in a docstring, and a test that fails when it is tripled or cut
to a third (`tests/pins.py`). Read one at its use, as `tuning.rules.NAME`: a copy made at import escapes the test.

Facts of CUDA or of the hardware, limits on how much is printed, and batch sizes that leave the answer as it is are
not thresholds. They are named constants beside the code that uses them.
"""

from overlapcheck.analyzers.tuning import (
    breakdown,
    comparison,
    host,
    jobs,
    model,
    pricing,
    races,
    recorder,
    replay,
    rules,
    window,
)

__all__ = [
    "breakdown",
    "comparison",
    "host",
    "jobs",
    "model",
    "pricing",
    "races",
    "recorder",
    "replay",
    "rules",
    "window",
]
