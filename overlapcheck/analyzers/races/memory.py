"""Every use of memory in a race pass, placed in its block and in the ordering."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import polars as pl

from overlapcheck.analyzers.base.arrays import Bools, Floats, Ints, dense, inverse, is_any, mask_of, pick, where
from overlapcheck.analyzers.model.ordering import Edge, Edges
from overlapcheck.analyzers.model.places import place_ids
from overlapcheck.analyzers.races.blocks import STREAM_ORDERED, flat_address, number_blocks, place_in_blocks
from overlapcheck.analyzers.races.extents import judge_extents
from overlapcheck.analyzers.races.order import Graph, RaceOrder, order_pass
from overlapcheck.analyzers.window.activity import KERNELS
from overlapcheck.trace.kinds import AccessMode, CallKind, OpKind
from overlapcheck.trace.model import Trace


@dataclass(frozen=True, eq=False)
class Uses:
    """Accesses in the order of their nodes, with flat addresses. `extents.judge_extents` explains the last four."""

    node: Ints
    op: Ints
    by_host: Bools
    by_kernel: Bools
    writes: Bools
    atomic: Bools
    observed: Bools
    """A kernel's access that was seen, and not guessed from its arguments."""
    graph_node: Ints
    """From 1; 0 outside a graph, or where the node is unknown."""
    site: Ints
    """Of a host access, or of the call that was captured into the graph's node."""
    unsure: Bools
    """It may be no access at all, or is only a bound. It raises no finding, but nothing is proven beside it."""
    pageable: Bools
    """The host side of a pageable copy. The call has finished with it when it returns."""
    watched: Bools
    """The host side of a copy, where the host's first touch after the wait would have been seen."""
    origin: Ints
    """The kernel's pointer, or else the first byte."""
    low: Ints
    high: Ints
    """The end of the last row, or the upper bound."""
    width: Ints
    rows: Ints
    pitch: Ints
    exact: Bools
    block: Ints
    driver_block: Ints
    dangling: Bools
    place: Ints
    """Equal for one kind of operation on one line."""
    routine: Ints
    """Equal for one kernel on one line."""
    reach: Ints
    extent: Ints
    needs: Floats
    indexed: Bools

    def __len__(self) -> int:
        return len(self.node)


@dataclass(frozen=True, eq=False)
class Memory:
    trace: Trace
    order: RaceOrder
    uses: Uses
    blocks: pl.DataFrame
    """`trace.allocations`, with the columns of `blocks.number_blocks`."""
    born: Ints
    """By block: the node of a stream-ordered allocation."""
    released: Ints
    """By block: the node of its free. A pool's block has one only if it was used outside its own stream."""

    @cached_property
    def chain(self) -> Ints:
        """By use."""
        return self.order.chain[self.uses.node]

    @cached_property
    def judged(self) -> Ints:
        """The uses that can be one side of a race between streams, or with the host."""
        return where(~self.uses.pageable & ~self.uses.dangling & ~self.uses.unsure)

    @cached_property
    def pooled(self) -> Bools:
        return self.blocks["pooled"].to_numpy()

    @cached_property
    def pinned(self) -> Bools:
        return self.blocks["memory"].cast(pl.String).eq_missing("pinned").to_numpy()

    @cached_property
    def stream_ordered(self) -> Bools:
        return self.blocks["allocator"].cast(pl.String).eq_missing(STREAM_ORDERED).to_numpy()

    @cached_property
    def guaranteed(self) -> Graph:
        """The ordering model's edges, and one more promise: a plain free waits for the work on the block it frees."""
        nodes, uses = self.order.nodes, self.uses
        free = pick(np.where(self.stream_ordered, -1, self.released), uses.driver_block)
        returns = pick(nodes.exit, pick(nodes.call, free))
        waits = Edges.of(np.where(uses.by_host | uses.dangling, -1, uses.node), returns, Edge.IMPLICIT)
        return Graph(self.order.ordering.edges, self.order.chain).plus(waits)

    @cached_property
    def joined(self) -> Graph:
        return self.guaranteed.plus(self.order.handoffs)

    @cached_property
    def observed(self) -> Graph:
        """With every order that the program may rely on without saying so to CUDA."""
        return self.joined.plus(self.order.staged)


def gather_memory(trace: Trace) -> Memory:
    pids = pl.concat([trace.accesses["pid"], trace.allocations["pid"]]).unique().sort()
    blocks = number_blocks(trace.allocations, pids)
    accesses = place_in_blocks(_ranges(trace.accesses, pids), blocks)
    touches = accesses.filter("by_host").select("pid", "tid", "time_ns", "site")
    lent = _lent_blocks(trace, accesses, blocks)
    drops = blocks[lent].select("pid", tid=pl.coalesce("free_tid", "tid"), time_ns="end_ns", site="free_site")
    order = order_pass(trace, pl.concat([touches, drops]))

    call = pick(order.of_row, accesses["call"].fill_null(-1).to_numpy())
    node = pick(order.in_stream, call)
    node[accesses["by_host"].to_numpy()] = _touch_nodes(order, order.of_moment[: len(touches)])
    born, released = _driver_nodes(order, blocks)
    released[lent] = pick(order.nodes.entry, order.of_moment[len(touches) :])
    placed = accesses.with_columns(node=node).filter(pl.col("node") >= 0).sort("node", maintain_order=True)
    table = judge_extents(_described(order, placed, blocks))
    uses = Uses(**{field.name: table[field.name].to_numpy() for field in fields(Uses)})
    return Memory(trace, order, uses, blocks, born, released)


def _ranges(accesses: pl.DataFrame, pids: pl.Series) -> pl.DataFrame:
    width, rows = pl.col("bytes").fill_null(1), pl.col("rows").fill_null(1)
    pitch = pl.col("pitch").fill_null(width)
    gaps = (rows > 1) & (pitch > width) & pl.col("exact").fill_null(False)
    span = (rows - 1) * pitch + width
    return (
        accesses.filter(pl.col("address").is_not_null(), pl.col("time_ns").is_not_null(), width > 0, rows > 0)
        .with_columns(low=flat_address("address", pids), pointer=flat_address("pointer", pids))
        .with_columns(
            pl.col("exact").fill_null(False),
            pl.col("watched", "atomic", "observed").fill_null(False),
            pl.col("graph_node").fill_null(0),
            high=pl.col("low") + span,
            width=pl.when(gaps).then(width).otherwise(span),
            rows=pl.when(gaps).then(rows).otherwise(1),
            pitch=pitch,
            by_host=pl.col("correlation").is_null(),
            writes=pl.col("mode").eq_missing(AccessMode.WRITE),
            unsure=pl.col("mode").fill_null(AccessMode.UNKNOWN) == AccessMode.UNKNOWN,
        )
        .with_columns(unsure=pl.col("unsure") | pl.col("observed") & ~pl.col("exact"))
    )


def _lent_blocks(trace: Trace, accesses: pl.DataFrame, blocks: pl.DataFrame) -> Ints:
    """Freed blocks of a pool that a stream other than their own had used."""
    users = accesses.select("block", user=trace.calls["stream"].gather(accesses["call"]))
    freed = blocks.filter("pooled", pl.col("end_ns").is_not_null()).select("block", "stream")
    lent = users.join(freed, "block").filter(pl.col("user").ne_missing(pl.col("stream")), pl.col("user").is_not_null())
    return lent["block"].unique().sort().to_numpy()


def _touch_nodes(order: RaceOrder, moments: Ints) -> Ints:
    """A host function runs on a thread that makes no CUDA calls. What it touches has its place in the stream."""
    calls, ops = order.activity.calls, order.activity.ops
    functions = where(order.activity.ops_of(OpKind.HOST_FUNCTION))
    at = calls.start[moments]
    running = pick(functions, np.searchsorted(ops.start[functions], at, "right") - 1)
    calls_cuda = mask_of(calls.thread[~order.is_moment & (calls.row >= 0)], len(calls))[calls.thread[moments]]
    inside = (at <= pick(ops.end, running)) & (pick(ops.process, running) == calls.process[moments]) & ~calls_cuda
    return np.where(inside, pick(order.nodes.of_op, running), order.nodes.entry[moments])


def _driver_nodes(order: RaceOrder, blocks: pl.DataFrame) -> tuple[Ints, Ints]:
    def when(time: str, tid: str) -> pl.DataFrame:
        return blocks.select("pid", tid=tid, time_ns=pl.when(~pl.col("pooled")).then(time))

    born = pick(order.nodes.marker, order.call_at(when("start_ns", "tid"), CallKind.ALLOC_ASYNC))
    free = order.call_at(when("end_ns", "free_tid"), CallKind.FREE, CallKind.HOST_FREE, CallKind.FREE_ASYNC)
    marker = pick(order.nodes.marker, free)
    return born, np.where(marker >= 0, marker, pick(order.nodes.entry, free))


def _described(order: RaceOrder, uses: pl.DataFrame, blocks: pl.DataFrame) -> pl.DataFrame:
    activity, by_host, writes = order.activity, uses["by_host"].to_numpy(), uses["writes"].to_numpy()
    call = order.nodes.call[uses["node"].to_numpy()]
    op = pick(inverse(activity.ops.call, len(activity.calls)), call)
    kind, name = pick(activity.ops.kind, op), pick(activity.op_column("name"), op)
    line = place_ids(activity.trace, pick(activity.calls.site, call))
    host_side = (is_any(kind, OpKind.UPLOAD) & ~writes) | (is_any(kind, OpKind.DOWNLOAD) & writes)
    pageable = (host_side & pick(activity.ops.pageable, op, False)) | (
        is_any(kind, OpKind.HOST_COPY) & (uses["block"].to_numpy() < 0)
    )
    return uses.with_columns(
        op=op,
        site=pl.col("site").fill_null(-1),
        origin=pl.min_horizontal("pointer", "low"),
        by_kernel=pl.Series(is_any(kind, *KERNELS) & ~by_host) & (pl.col("observed") | (pl.col("graph_node") == 0)),
        pageable=pageable,
        place=dense(line, kind, np.where(line < 0, name, -1), (by_host & writes).astype(np.int8)),
        routine=dense(line, kind, name),
        block_bytes=blocks["bytes"].gather(uses["block"].replace(-1, None)),
    )
