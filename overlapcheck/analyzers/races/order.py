"""Asks the ordering model whether one thing is guaranteed to end before another begins."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import (
    Bools,
    Ints,
    Neighbours,
    changes,
    group_order,
    inverse,
    mask_of,
    pick,
    previous_in_group,
    where,
)
from overlapcheck.analyzers.model.ordering import Edge, Edges, Nodes, Ordering, build_ordering
from overlapcheck.analyzers.races.guarantees import further_edges, pinned_memsets, staged_downloads
from overlapcheck.analyzers.window.activity import Activity, gather_activity
from overlapcheck.analyzers.window.windows import whole_trace
from overlapcheck.trace.kinds import CallKind, OpKind
from overlapcheck.trace.model import Trace, conform
from overlapcheck.trace.schema import CALLS

_SILENT = CallKind.PREFETCH
"""A kind of call that stays in the model and, having no operation, orders nothing."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Edges over the nodes of one ordering. A chain is a stream or a thread: its nodes run one after another."""

    edges: Edges
    chain: Ints

    def precedes(self, first: Ints, second: Ints) -> Bools:
        """By pair. Each pass over the edges computes one chain's entry of every node's vector clock."""
        known = (first >= 0) & (first < second)
        ordered = known & (self.chain[first] == self.chain[second])
        asked = where(known & ~ordered)
        asked = asked[group_order(self.chain[first[asked]])]
        for pairs in np.split(asked, where(changes(self.chain[first[asked]])))[1:]:
            sources, targets = first[pairs], second[pairs]
            low, high = int(sources.min()), int(targets.max())
            begin, end = np.searchsorted(self.edges.source, np.array([low, high], np.int32))
            source, target = self.edges.source[begin:end] - low, self.edges.target[begin:end] - low
            own = np.full(high - low + 2, np.nan)  # the extra slot takes the edges that leave the stretch
            own[sources - low] = sources
            stretch = Edges(source, np.minimum(target, high - low + 1), self.edges.kind[begin:end])
            ordered[pairs] = stretch.latest_before(own)[targets - low] >= sources
        return np.asarray(ordered)

    def orders(self, first: int, second: int) -> bool:
        return bool(self.precedes(np.array([first]), np.array([second]))[0])

    def plus(self, more: Edges) -> "Graph":
        if not len(more):
            return self
        edges = Edges.joined([self.edges, more])
        return Graph(edges[np.argsort(edges.source, kind="stable")], self.chain)

    def without(self, dropped: Bools) -> "Graph":
        return Graph(self.edges[~dropped], self.chain)


@dataclass(frozen=True, eq=False)
class RaceOrder:
    """The ordering of a race pass. What the host did outside CUDA, its moments, stand among the calls."""

    activity: Activity
    ordering: Ordering
    of_row: Ints
    """The activity's call for each row of the recorded `calls`."""
    of_moment: Ints

    @property
    def nodes(self) -> Nodes:
        return self.ordering.nodes

    @cached_property
    def chain(self) -> Ints:
        threads = len(self.activity.streams.id) + pick(self.activity.calls.thread, self.nodes.call)
        return np.where(self.nodes.stream >= 0, self.nodes.stream, threads).astype(np.int32)

    @cached_property
    def in_stream(self) -> Ints:
        """By call: its place in its stream. All the operations of one call count as one."""
        return np.where(self.nodes.marker >= 0, self.nodes.marker, pick(self.nodes.of_op, self.activity.calls.op))

    @cached_property
    def is_moment(self) -> Bools:
        return mask_of(self.of_moment, len(self.activity.calls))

    @cached_property
    def handoffs(self) -> Edges:
        """The most that locks, queues and joins could add: all of a process's threads in the order they ran.

        A host function is among them, because it can tell any thread that its stream has come this far.
        """
        nodes, calls, ops = self.nodes, self.activity.calls, self.activity.ops
        on_host = where(mask_of(np.r_[nodes.entry, nodes.exit], len(nodes)))
        before = pick(on_host, previous_in_group(calls.process[nodes.call[on_host]]))
        before[self.chain[before] == self.chain[on_host]] = -1
        functions = where(self.activity.ops_of(OpKind.HOST_FUNCTION))
        last_call = np.searchsorted(calls.start, ops.start[functions], "right") - 1
        told = Neighbours(np.arange(len(calls)), calls.process).after(last_call, ops.process[functions])
        return Edges.of(np.r_[before, nodes.of_op[functions]], np.r_[on_host, pick(nodes.entry, told)], Edge.HANDOFF)

    @cached_property
    def staged(self) -> Edges:
        """A download into pageable memory has ended when its call returns."""
        downloads = staged_downloads(self.activity)
        return Edges.of(self.nodes.of_op[downloads], self.nodes.exit[self.activity.ops.call[downloads]], Edge.STAGING)

    def call_at(self, threads: pl.DataFrame, *kinds: CallKind) -> Ints:
        """The call of one of these kinds that each row's thread (pid, tid) was in at its `time_ns`."""
        among = where(self.activity.calls_of(*kinds))
        calls = self.activity.trace.calls[self.activity.calls.row[among]].select("pid", "tid", "start_ns", "end_ns")
        found = (
            threads.with_row_index()
            .drop_nulls()
            .sort("time_ns")
            .join_asof(
                calls.with_columns(call=among).sort("start_ns"),
                left_on="time_ns",
                right_on="start_ns",
                by=["pid", "tid"],
                check_sortedness=False,
            )
            .filter(pl.col("time_ns") <= pl.col("end_ns"))
        )
        call = np.full(len(threads), -1, np.int32)
        call[found["index"].to_numpy()] = found["call"].to_numpy()
        return call


def order_pass(trace: Trace, moments: pl.DataFrame) -> RaceOrder:
    """`moments` has pid, tid, time_ns and site."""
    silent = moments.with_columns(start_ns="time_ns", end_ns="time_ns", kind=pl.lit(_SILENT.value))
    calls = pl.concat([conform(silent, CALLS), trace.calls])
    order = np.argsort(calls["start_ns"].to_numpy(), kind="stable").astype(np.int32)
    row = inverse(order, len(order))
    call_of_op = pl.Series(row[len(moments) :]).gather(trace.ops["call"])
    merged = replace(trace, calls=calls[order], ops=trace.ops.with_columns(call=call_of_op))
    activity = gather_activity(merged, whole_trace(merged))
    memsets = pinned_memsets(activity)
    holding = activity.ops.call[np.r_[staged_downloads(activity), memsets]]
    ordering = build_ordering(activity, mask_of(holding, len(activity.calls)))
    edges = Edges.joined([ordering.edges, *further_edges(activity, ordering, memsets)])
    ordering = replace(ordering, edges=edges[np.argsort(edges.source, kind="stable")])
    call = inverse(activity.calls.row, len(order))[row]
    return RaceOrder(activity, ordering, call[len(moments) :], call[: len(moments)])
