"""The host's time between calls. A short gap is the cost of dispatching the next call; a long one is other work."""

import numpy as np

from overlapcheck.analyzers.base.arrays import Floats, pick
from overlapcheck.analyzers.base.ids import CallIds
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.ordering import Edge
from overlapcheck.analyzers.replay.replay import EdgeChanges, NodeChanges


def dispatch_gaps(model: Model) -> Floats:
    """By call: the time since its thread's previous call returned."""
    return model.calls.start - pick(model.calls.end, model.calls.previous, -np.inf)


def without_dispatch(model: Model, calls: CallIds) -> tuple[EdgeChanges, NodeChanges]:
    """The `shorten` and `scale` of an edit in which these calls are never made. Long gaps before them stay."""
    nodes = model.nodes
    gaps = model.edges_into(nodes.entry[calls[dispatch_gaps(model)[calls] < model.host.dispatch_limit_ns]], Edge.THREAD)
    return ((gaps, 0.0),), ((nodes.entry[calls], 0.0), (nodes.exit[calls], 0.0))
