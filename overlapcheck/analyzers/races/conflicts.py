"""Finds what nothing orders, and says how sure that is."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from enum import IntEnum

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.arrays import Bools, Ints, Neighbours, dense, is_any, mask_of, no_indices, pick, where
from overlapcheck.analyzers.races.dependences import Pairs, dependences
from overlapcheck.analyzers.races.memory import Memory, Uses
from overlapcheck.trace.kinds import CallKind, OpKind

_NO_PAIRS = Pairs(no_indices(), no_indices())


class Kind(IntEnum):
    STREAMS = 0  # two operations
    HOST = 1  # an operation and the host
    REUSE = 2  # a pool gave the memory to a new owner
    POOL_FREE = 3  # a pool took it back, and could have
    EARLY_FREE = 4  # a stream-ordered free
    EARLY_USE = 5  # a use of stream-ordered memory before its allocation
    AFTER_FREE = 6
    BRANCHES = 7  # two nodes of one graph launch
    STAGED_SOURCE = 8  # a host function fills a pageable buffer that an upload may have read at its call


class Standing(IntEnum):
    """From surest to least sure. The first two are errors, the next three notes, and the rest are withheld."""

    PROVEN = 0
    LIKELY = 1
    PATCH = 2  # one side covers only a small part of the data behind the other's pointer
    STAGED = 3  # ordered only because a pageable download holds the host
    LATENT = 4  # nothing was allocated that could have taken the freed block
    THREADS = 5  # ordered if the threads wait for one another
    OPAQUE = 6  # a wait with an unknown source may order them
    OFFSET = 7  # a kernel picks its slice by an offset


@dataclass(frozen=True, eq=False)
class Conflicts:
    """`before` should be guaranteed to precede `after`. Both are nodes; `first` and `second` are their uses, or -1."""

    kind: Ints
    standing: Ints
    before: Ints
    after: Ints
    first: Ints
    second: Ints

    def __getitem__(self, index: Ints | Bools) -> "Conflicts":
        return Conflicts(*(getattr(self, field.name)[index] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.kind)


def find_conflicts(memory: Memory, between_branches: Pairs = _NO_PAIRS) -> tuple[Conflicts, Pairs]:
    """Also returns every dependence between streams and threads, ordered or not."""
    pairs = dependences(memory, memory.judged, across_chains=True)
    parts = [_between_uses(memory, pairs), *_stream_ordered(memory), *_pool_frees(memory)]
    parts = [*(_unordered(memory, part) for part in parts), _after_free(memory)]
    parts += [
        _proven(memory, Kind.BRANCHES, between_branches),
        _proven(memory, Kind.STAGED_SOURCE, _staged_sources(memory)),
    ]
    conflicts = Conflicts(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(Conflicts)))
    return conflicts[np.lexsort((-conflicts.before, conflicts.after))], pairs


def range_standing(uses: Uses, pairs: Pairs) -> Ints:
    """How sure it is that the two of each pair touch the same bytes."""
    standing = np.full(len(pairs), Standing.PROVEN, np.int8)
    for side, other in ((pairs.first, pairs.second), (pairs.second, pairs.first)):
        # A pointer that can only lead into the other's write meets it, whatever the kernel reads.
        outside = (uses.low[other] - uses.origin[side]).clip(min=0) + (uses.high[side] - uses.high[other]).clip(min=0)
        enclosed = (outside < tuning.races.PADDING_BYTES) & (uses.rows[other] == 1)
        known = uses.exact[side] | (enclosed & uses.exact[other] & uses.writes[other])
        covered = np.minimum(uses.extent[side], uses.high[other]) - np.maximum(uses.low[side], uses.low[other])
        small = covered.clip(min=0) < uses.needs[side] * (uses.extent[side] - uses.low[side])
        own = np.select(
            [uses.indexed[side] & (small | ~uses.exact[other]), small & ~uses.by_host[other], ~known],
            [Standing.OFFSET, Standing.PATCH, Standing.LIKELY],
            Standing.PROVEN,
        )
        standing = np.maximum(standing, own)
    return standing


def _of_kind(kind: Kind, standing: Standing | Ints, before: Ints, after: Ints, use: Ints, first: bool) -> Conflicts:
    """Conflicts between one use and the allocation or the free of its block."""
    none = np.full(len(use), -1)
    sides = (use, none) if first else (none, use)
    return Conflicts(np.full(len(use), kind), np.full(len(use), standing), before, after, *sides)


def _between_uses(memory: Memory, pairs: Pairs) -> Conflicts:
    uses, first, second = memory.uses, pairs.first, pairs.second
    new_owner = (uses.block[first] != uses.block[second]) & pick(memory.pooled, uses.block[first], False)
    freed = (
        memory.blocks["end_ns"].is_not_null() & memory.blocks["memory"].cast(pl.String).ne_missing("pinned")
    ).to_numpy()
    on_host = uses.by_host[first] | uses.by_host[second]
    kind = np.select([new_owner & pick(freed, uses.block[first], False), on_host], [Kind.REUSE, Kind.HOST])
    # Two kernels that change the same bytes may use atomics, and the host may poll a flag that a kernel sets.
    deliberate = uses.by_kernel[first] & (uses.by_host[second] | uses.by_kernel[second] & uses.writes[second])
    deliberate &= uses.writes[first] & (kind != Kind.REUSE)
    deliberate &= uses.by_host[second] | ~(uses.observed[first] & uses.observed[second])
    standing = np.maximum(range_standing(uses, pairs), np.where(deliberate, Standing.LIKELY, Standing.PROVEN))
    return Conflicts(kind, standing, uses.node[first], uses.node[second], first, second)


def _proven(memory: Memory, kind: Kind, pairs: Pairs) -> Conflicts:
    node, count = memory.uses.node, len(pairs)
    standing = np.full(count, Standing.PROVEN)
    return Conflicts(np.full(count, kind), standing, node[pairs.first], node[pairs.second], pairs.first, pairs.second)


def _staged_sources(memory: Memory) -> Pairs:
    """The collector records a host function's write only where the function had not begun at the upload's call."""
    uses = memory.uses
    fills = where(pick(memory.order.activity.ops_of(OpKind.HOST_FUNCTION), uses.op, False) & ~uses.by_host)
    reads = where(uses.pageable & ~uses.writes)
    if not len(fills):
        return Pairs(fills, fills)
    buffer = dense(uses.low, memory.chain)
    read = Neighbours(reads, buffer[reads]).after(fills, buffer[fills])
    return Pairs(fills[read >= 0], read[read >= 0])


def _stream_ordered(memory: Memory) -> Iterator[Conflicts]:
    """The memory is valid from its allocation's place in the stream to its free's."""
    uses = memory.uses
    inside = pick(memory.stream_ordered, uses.driver_block, False) & ~uses.dangling & ~uses.pageable & ~uses.unsure
    born, released = pick(memory.born, uses.driver_block), pick(memory.released, uses.driver_block)
    sure = np.where(uses.exact, Standing.PROVEN, Standing.LIKELY)
    use = where(inside & (born >= 0))
    yield _of_kind(Kind.EARLY_USE, sure[use], born[use], uses.node[use], use, first=False)
    use = where(inside & (released >= 0))
    yield _of_kind(Kind.EARLY_FREE, sure[use], uses.node[use], released[use], use, first=True)


def _after_free(memory: Memory) -> Conflicts:
    """A copy that ran shows that something unrecorded lives at the address, unless a pool of the driver keeps it."""
    uses = memory.uses
    kept_mapped = pick(memory.stream_ordered, uses.driver_block, False)
    released = pick(memory.released, uses.driver_block)
    use = where(uses.dangling & (released >= 0) & (released < uses.node) & (uses.by_kernel | kept_mapped))
    use = use[~uses.pageable[use] & ~uses.unsure[use]]
    sure = np.where(uses.exact[use] & kept_mapped[use], Standing.PROVEN, Standing.LIKELY)
    return _of_kind(Kind.AFTER_FREE, sure, released[use], uses.node[use], use, first=False)


def _pool_frees(memory: Memory) -> Iterator[Conflicts]:
    """A pool may hand a freed block to its stream's very next operation, so other streams must be done before that."""
    uses, nodes, streams = memory.uses, memory.order.nodes, memory.order.activity.streams
    use = where(pick(memory.pooled & (memory.released >= 0), uses.block, False) & ~uses.by_host & ~uses.unsure)
    block = uses.block[use]
    owners = pl.DataFrame({"process": streams.process, "stream": streams.id}).with_row_index("owner")
    process = memory.order.activity.calls.process[nodes.call[memory.released[block]]]
    named = pl.DataFrame({"process": process, "stream": memory.blocks["stream"].gather(block)})
    owner = named.join(owners, ["process", "stream"], "left", maintain_order="left")["owner"]
    stream = owner.cast(pl.Int32).fill_null(-1).to_numpy()
    foreign = (stream >= 0) & (stream != memory.chain[use]) & (uses.node[use] < memory.released[block])
    use, block, stream = use[foreign], block[foreign], stream[foreign]
    activity, ops = memory.order.activity, Neighbours(nodes.of_op, nodes.stream[nodes.of_op])
    asked_ns = _next_request_ns(memory.blocks)[block]
    call = np.searchsorted(activity.calls.start, asked_ns - activity.origin_ns).clip(max=len(activity.calls) - 1)
    for standing, following in (
        (Standing.LIKELY, np.where(asked_ns >= 0, ops.after(nodes.entry[call], stream), -1)),
        (Standing.LATENT, ops.after(memory.released[block], stream)),
    ):
        kept = use[following >= 0]
        yield _of_kind(Kind.POOL_FREE, standing, uses.node[kept], following[following >= 0], kept, first=True)


def _next_request_ns(blocks: pl.DataFrame) -> Ints:
    """By block: when its stream next allocated after its free, if the block would have fitted. Else -1."""
    pool = ["pid", "allocator", "memory", "stream"]
    freed = blocks.select("block", *pool, "end_ns", "bytes").drop_nulls().sort("end_ns")
    asked = blocks.select(*pool, "start_ns", asked="bytes").drop_nulls().sort("start_ns")
    fitting = freed.join_asof(
        asked, left_on="end_ns", right_on="start_ns", by=pool, strategy="forward", check_sortedness=False
    ).filter(pl.col("asked").is_between((tuning.races.POOL_FIT_SHARE * pl.col("bytes")).floor(), "bytes"))
    asked_ns = np.full(len(blocks), -1)
    asked_ns[fitting["block"].to_numpy()] = fitting["start_ns"].to_numpy()
    return asked_ns


def _unordered(memory: Memory, candidates: Conflicts) -> Conflicts:
    order, uses = memory.order, memory.uses
    found = candidates[~memory.guaranteed.precedes(candidates.before, candidates.after)]
    if not len(found):
        return found
    before, after = found.before, found.after
    joined = memory.joined.precedes(before, after)
    staged = ~joined & memory.observed.precedes(before, after)
    thread = [pick(order.activity.calls.thread, order.nodes.call[side]) for side in (before, after)]
    on_host = pick(uses.by_host, found.first, False) | pick(uses.by_host, found.second, False)
    unsure = ((thread[0] != thread[1]) & ~on_host) | _communicates(memory, found) | bool(memory.trace.info.incomplete)
    doubt = np.select(
        [joined, _opaque(memory, found), staged, unsure],
        [Standing.THREADS, Standing.OPAQUE, Standing.STAGED, Standing.LIKELY],
        Standing.PROVEN,
    )
    # That a pageable download has ended is documented. A library's worker threads end before its call returns.
    returned = staged & mask_of(order.staged.source, len(order.nodes))[before]
    calls = order.activity.calls
    submits = mask_of(calls.thread[calls.op >= 0], len(calls))
    helped = joined & ~(pick(submits, thread[0], False) & pick(submits, thread[1], False))
    return replace(found, standing=np.maximum(found.standing, doubt))[~returned & ~helped]


def _opaque(memory: Memory, found: Conflicts) -> Bools:
    """A wait for something unnamed lies before one side. A value wait can be issued before what releases it."""
    order = memory.order
    unresolved = order.ordering.unresolved
    if not len(unresolved):
        return np.zeros(len(found), np.bool_)
    node = np.maximum(order.nodes.marker, order.nodes.exit)
    on_value = unresolved[order.activity.calls_of(CallKind.VALUE_WAIT)[unresolved]]
    ordering = replace(order.ordering, edges=memory.joined.edges)
    last_value_wait = ordering.last_before(node[on_value])
    since = ordering.last_before(node[unresolved])[found.after] > found.before
    return np.asarray(since | (last_value_wait[found.before] != last_value_wait[found.after]))


def _communicates(memory: Memory, found: Conflicts) -> Bools:
    """Communication kernels wait for one another on memory values, which may order what lies around them."""
    order = memory.order
    talking = order.nodes.of_op[is_any(order.activity.ops.kind, OpKind.COMMUNICATION)]
    if not len(talking):
        return np.zeros(len(found), np.bool_)
    last = order.ordering.last_before(talking)
    last[talking] = talking
    return np.asarray(last[found.after] > found.before)
