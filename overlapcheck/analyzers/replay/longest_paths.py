"""Runs the simulation on a graph that has no engines, where a node's time is its longest path."""

import numpy as np

from overlapcheck.analyzers.base.arrays import Floats, Ints, views
from overlapcheck.analyzers.model.ordering import Edges
from overlapcheck.analyzers.replay.simulation import Simulation


def longest_paths(earliest: Floats, source: Ints, target: Ints, lag: Floats) -> Floats | None:
    """Each node's time, no sooner than `earliest` nor than `lag` after a source. None if the edges form a cycle."""
    nodes, order = len(earliest), np.argsort(source, kind="stable")
    edges = Edges(source[order], target[order].astype(np.int32), np.zeros(len(order), np.int8))
    time = np.full(nodes, np.nan)
    arrays = {
        "first_edge": edges.first_of_each_node(nodes),
        "target": edges.target,
        "lag": lag[order].astype(np.float32),
        "from_start": np.zeros(len(order), np.uint8),
        "active": np.ones(len(order), np.uint8),
        "work": np.zeros(nodes),
        "op": np.full(nodes, -1, np.int32),
        **dict.fromkeys(["engine", "opposite"], np.empty(0, np.int32)),
        **dict.fromkeys(["slots", "share", "turnaround", "order", "duplex_speed"], np.empty(0)),
        "skips_queue": np.empty(0, np.uint8),
        "start": earliest.copy(),
        "end": time,
        "because": np.full(nodes, -1, np.int32),
    }
    Simulation(dict(zip(arrays, views(*arrays.values()), strict=True)), 1, 0).run()
    return None if np.isnan(time).any() else time
