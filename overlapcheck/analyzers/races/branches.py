"""Compares the nodes of one graph launch, which only the graph's own edges order."""

from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Ints, no_indices, pick
from overlapcheck.analyzers.races.dependences import Pairs, conflicting_pairs
from overlapcheck.analyzers.races.memory import Memory
from overlapcheck.trace.kinds import CallKind


@dataclass(frozen=True, eq=False)
class Branches:
    unordered: Pairs
    """Uses by different nodes of one launch that conflict, and that no path joins."""
    unchecked: Ints
    """The calls that launch graphs with branches, where some uses cannot be placed in a node or are only bounds."""


def compare_branches(memory: Memory) -> Branches:
    uses, order = memory.uses, memory.order
    firsts, seconds, unchecked = [no_indices()], [no_indices()], []
    for call, ancestors in _branching_launches(memory):
        node = order.in_stream[call]
        own = np.arange(*np.searchsorted(uses.node, [node, node + 1]))
        placed = own[uses.graph_node[own] > 0]
        rank = np.zeros(len(ancestors) + 1, np.int32)
        rank[list(ancestors)] = np.arange(len(ancestors))
        placed = placed[np.argsort(rank[uses.graph_node[placed]], kind="stable")]
        sure = _without_path(memory, placed[~uses.unsure[placed]], ancestors)
        firsts.append(sure.first)
        seconds.append(sure.second)
        vague = uses.unsure[placed].any() and len(_without_path(memory, placed, ancestors))
        if vague or len(placed) < len(own):
            unchecked.append(call)
    return Branches(
        Pairs(np.concatenate(firsts), np.concatenate(seconds)),
        np.r_[_unknown_edges(memory), unchecked].astype(np.int32),
    )


def _without_path(memory: Memory, in_order: Ints, ancestors: dict[int, int]) -> Pairs:
    node = memory.uses.graph_node
    pairs = conflicting_pairs(memory.uses, in_order, node)
    ends = zip(node[pairs.first].tolist(), node[pairs.second].tolist(), strict=True)
    return pairs[np.array([not ancestors[second] >> first & 1 for first, second in ends], np.bool_)]


def _branching_launches(memory: Memory) -> Iterator[tuple[int, dict[int, int]]]:
    """Each launch's call, and its nodes in a topological order, each with bits for itself and its ancestors."""
    for (row,), edges in memory.trace.graph_edges.drop_nulls("call").group_by("call", maintain_order=True):
        sorter = TopologicalSorter[int]()
        sources: dict[int, list[int]] = {node: [] for node in range(1, int(edges["target"].to_numpy().max()) + 1)}
        for source, target in edges.drop_nulls("source").select("source", "target").iter_rows():
            sources[target].append(source)
        for node, before in sources.items():
            sorter.add(node, *before)
        ancestors: dict[int, int] = {}
        for node in sorter.static_order():
            ancestors[node] = 1 << node
            for source in sources[node]:
                ancestors[node] |= ancestors[source]
        call = int(memory.order.of_row[row])
        if call >= 0 and not all(ancestors[second] >> first & 1 for first, second in pairwise(ancestors)):
            yield call, ancestors


def _unknown_edges(memory: Memory) -> Ints:
    """Where a recording has no edges, the streams that the driver ran the nodes on show that there were branches."""
    trace = memory.trace
    if not trace.graph_edges.is_empty() or not memory.order.activity.calls_of(CallKind.GRAPH_LAUNCH).any():
        return no_indices()
    launches = (
        trace.ops.drop_nulls("call").group_by("call").agg(streams=pl.n_unique("stream")).filter(pl.col("streams") > 1)
    )
    rows = (
        launches.filter(trace.calls["kind"].gather(launches["call"]) == CallKind.GRAPH_LAUNCH.value)["call"]
        .sort()
        .to_numpy()
    )
    return pick(memory.order.of_row, rows)
