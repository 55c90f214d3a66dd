"""Names the streams, operations and buffers of a race pass."""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from overlapcheck.analyzers.base.arrays import is_any
from overlapcheck.analyzers.base.phrases import size
from overlapcheck.analyzers.diagnosis import Location, Participant
from overlapcheck.analyzers.model.places import call_location, site_location
from overlapcheck.analyzers.races.memory import Memory
from overlapcheck.trace.kinds import CallKind, OpKind, StreamKind
from overlapcheck.trace.names import function_name

_NOUNS = {
    OpKind.UPLOAD: "upload",
    OpKind.DOWNLOAD: "download",
    OpKind.DEVICE_COPY: "device copy",
    OpKind.PEER_COPY: "peer copy",
    OpKind.HOST_COPY: "host copy",
    OpKind.MEMSET: "memset",
    OpKind.GRAPH: "graph",
    OpKind.MIGRATION: "prefetch",
    OpKind.HOST_FUNCTION: "host function",
}
_POOLS = {"pytorch": "PyTorch", "cupy": "CuPy", "pycuda": "PyCUDA"}
_LONGEST_NAME = 40


def location_of(memory: Memory, node: int) -> Location:
    order = memory.order
    call = order.nodes.call[node]
    if call < 0:
        return Location()
    return call_location(order.activity.trace, int(order.activity.calls.row[call]))


def line_of(memory: Memory, node: int) -> Location:
    """Without the range around it, which is slow to look up."""
    call = memory.order.nodes.call[node]
    return site_location(memory.trace, int(memory.order.activity.calls.site[call]) if call >= 0 else None)


def brief(location: Location) -> str:
    return str(replace(location, file=location.file and location.file.rpartition("/")[2]))


def at(location: Location) -> str:
    """ " at pipeline.py:41", or nothing where the line is unknown."""
    return f" at {brief(location)}" if location.file else ""


def stream_id(memory: Memory, node: int) -> int | None:
    stream = memory.order.nodes.stream[node]
    return int(memory.order.activity.streams.id[stream]) if stream >= 0 else None


def lane(memory: Memory, node: int) -> str:
    """The stream or thread that a node is on, as a label."""
    activity, nodes = memory.order.activity, memory.order.nodes
    if nodes.stream[node] >= 0:
        return f"stream {stream_id(memory, node)}{' (default)' if _on_legacy_stream(memory, node) else ''}"
    call = activity.trace.calls.row(int(activity.calls.row[nodes.call[node]]), named=True)
    return "host" if activity.calls.thread.max() == 0 or call["tid"] == call["pid"] else f"host thread {call['tid']}"


def owner(memory: Memory, node: int) -> str:
    """The same, as it reads in a sentence."""
    if memory.order.nodes.stream[node] < 0:
        return "the host"
    return "the default stream" if _on_legacy_stream(memory, node) else lane(memory, node)


def _on_legacy_stream(memory: Memory, node: int) -> bool:
    return bool(is_any(memory.order.activity.streams.kind[memory.order.nodes.stream[[node]]], StreamKind.LEGACY)[0])


def noun(memory: Memory, node: int) -> str:
    """What kind of work a node is: "upload", "kernel"."""
    activity, nodes = memory.order.activity, memory.order.nodes
    call = nodes.call[node]
    if call >= 0 and is_any(activity.calls.kind[[call]], CallKind.GRAPH_LAUNCH)[0]:
        return "graph"
    op = nodes.op[node] if nodes.op[node] >= 0 or call < 0 else activity.calls.op[call]
    return "host" if op < 0 else _NOUNS.get(list(OpKind)[activity.ops.kind[op]], "kernel")


def titled(memory: Memory, node: int) -> str:
    """The noun, with a kernel's name cut down to its last word."""
    what, op = noun(memory, node), memory.order.nodes.op[node]
    if what != "kernel" or op < 0:
        return what
    name = memory.trace.ops["name"][int(memory.order.activity.ops.row[op])] or ""
    return f"kernel {function_name(name)[:_LONGEST_NAME]}".strip()


def subject(memory: Memory, node: int) -> str:
    """ "the upload at pipeline.py:41"."""
    place = at(line_of(memory, node))
    return f"the {noun(memory, node)}{place}" if place else f"the {titled(memory, node)}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def listed(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last


def event_edge(memory: Memory, producer: int, consumer: int) -> str:
    """The smallest fix for two nodes on different streams."""
    return (
        f"Record an event on {owner(memory, producer)} after {subject(memory, producer)}, "
        f"and make {owner(memory, consumer)} wait for it before {subject(memory, consumer)}."
    )


def verb(memory: Memory, use: int) -> str:
    if memory.uses.atomic[use]:
        return "atomically updates"
    return "writes" if memory.uses.writes[use] else "uses" if memory.uses.unsure[use] else "reads"


def _amount(memory: Memory, use: int) -> str:
    uses = memory.uses
    offset = uses.low[use] - memory.blocks["low"][int(uses.block[use])] if uses.block[use] >= 0 else 0
    if uses.by_host[use]:
        amount = f"byte {offset:,}" if uses.block[use] >= 0 else "it"
    else:
        rows = f"{uses.rows[use]:,} rows of " if uses.rows[use] > 1 else ""
        amount = f"{rows or ('' if uses.exact[use] else 'up to ')}{size(int(uses.width[use]))}"
        amount += f" from offset {size(int(offset))}" if offset else ""
    return amount


def graph_access(memory: Memory, role: str, use: int) -> Participant:
    """By one node of a graph, at the line that it was captured from."""
    uses, node = memory.uses, int(memory.uses.node[use])
    text = f"{graph_node(memory, use)} {verb(memory, use)} {_amount(memory, use)}"
    captured = site_location(memory.trace, int(uses.site[use]))
    return Participant(role, text, captured if captured.file else location_of(memory, node), stream_id(memory, node))


def graph_node(memory: Memory, use: int) -> str:
    uses = memory.uses
    place = at(site_location(memory.trace, int(uses.site[use])))
    what = "kernel" if uses.by_kernel[use] else "copy"
    return f"the {what} captured{place}" if place else f"the {what} of node {uses.graph_node[use] - 1}"


def access(memory: Memory, role: str, use: int) -> Participant:
    node, amount = int(memory.uses.node[use]), _amount(memory, use)
    who = titled(memory, node) if memory.order.nodes.stream[node] >= 0 else lane(memory, node)
    return step(memory, role, f"{who} {verb(memory, use)} {amount}", node)


def step(memory: Memory, role: str, description: str, node: int) -> Participant:
    return Participant(role, description, location_of(memory, node), stream_id(memory, node))


def allocation(memory: Memory, block: int, role: str = "allocation") -> tuple[Participant, ...]:
    if block < 0:
        return ()
    row = memory.blocks.row(block, named=True)
    source = f" from {pool_name(memory, block)}" if row["pooled"] else ""
    text = f"{size(row['bytes'])} of {row['memory'] or 'device'} memory{source}"
    return (Participant(role, text, site_location(memory.trace, row["site"]), row["stream"]),)


def free(memory: Memory, block: int) -> Participant:
    row = memory.blocks.row(block, named=True)
    text = "the block goes back to the pool" if row["pooled"] else "the block is freed"
    return Participant("free", text, site_location(memory.trace, row["free_site"]), row["free_stream"])


def pool_name(memory: Memory, block: int) -> str:
    allocator = memory.blocks["allocator"].cast(pl.String)[block]
    return f"{_POOLS.get(allocator, allocator)}'s pool"


def buffer_name(memory: Memory, use: int) -> str:
    """ "4 MiB pinned buffer allocated at pipeline.py:12"."""
    block = int(memory.uses.block[use])
    if block < 0 or memory.uses.pageable[use]:
        return "pageable host buffer" if memory.uses.pageable[use] else "buffer"
    row = memory.blocks.row(block, named=True)
    where = at(site_location(memory.trace, row["site"]))
    return f"{size(row['bytes'])} {row['memory'] or 'device'} buffer{where and ' allocated' + where}"
