"""Thresholds of the replay."""

TURN_KEPT_NS = 20_000.0
"""An engine keeps its turn this long for an operation that went first in the recording, so that a few microseconds
of error in a lag do not swap two long operations."""
DISPATCH_GAP_NS = 100_000.0
"""A framework takes up to this long between two calls to dispatch the next. A longer gap is other work."""
