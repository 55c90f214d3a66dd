"""Sorts the events of a PyTorch profiler trace into compact tables."""

import codecs
import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import msgspec
import polars as pl

from overlapcheck.tracer.importers.pytorch.collectives import CollectiveArguments
from overlapcheck.tracer.importers.pytorch.stream import EventStream, damaged, not_a_trace
from overlapcheck.tracer.importers.source import Source

_ABSENT = msgspec.Raw(b"null")
_APART = b"\0"  # which no JSON value holds
_BATCH_EVENTS = 1 << 15
_GROUPS = {  # by category, in lower case; the second name of each is from 2021
    **dict.fromkeys(["cuda_runtime", "runtime", "cuda_driver"], "calls"),
    **dict.fromkeys(["kernel"], "kernels"),
    **dict.fromkeys(["gpu_memcpy", "memcpy"], "copies"),
    **dict.fromkeys(["gpu_memset", "memset"], "memsets"),
    **dict.fromkeys(["cpu_op", "operator"], "operators"),
    "cuda_sync": "syncs",
    "user_annotation": "annotations",
    "python_function": "frames",
    "overhead": "overheads",
}
_ON_GPU = ("correlation", "device", "context", "stream")
_NUMBERS = {
    "calls": ("correlation",),
    "kernels": (*_ON_GPU, "registers", "shared_bytes"),
    "copies": (*_ON_GPU, "bytes"),
    "memsets": (*_ON_GPU, "bytes"),
    "syncs": (*_ON_GPU, "record", "record_stream"),
}
_SIDES = {"pageable": "H", "pinned": "H", "device": "D", "device_static": "D", "array": "A"}
_HOST_TO_HOST = 9  # CUPTI_ACTIVITY_MEMCPY_KIND_HTOH
_ADDRESS = r" at 0x[0-9a-fA-F]+"


class _Arguments(CollectiveArguments, gc=False):
    device: Any = None
    context: Any = None
    stream: Any = None
    bytes: Any = None
    grid: Any = None
    block: Any = None
    name: Any = None
    registers: Any = msgspec.field(default=None, name="registers per thread")
    shared_bytes: Any = msgspec.field(default=None, name="shared memory")
    record: Any = msgspec.field(default=None, name="wait_on_cuda_event_record_corr_id")
    record_stream: Any = msgspec.field(default=None, name="wait_on_stream")
    stack: Any = msgspec.field(default=None, name="Call stack")
    copy_kind: Any = msgspec.field(default=None, name="copy kind")
    source_kind: Any = msgspec.field(default=None, name="src kind")
    target_kind: Any = msgspec.field(default=None, name="dst kind")
    original_stream: Any = None


_NO_ARGUMENTS = _Arguments()


class _Event(msgspec.Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: Any = None
    pid: Any = None
    tid: Any = None
    ts: msgspec.Raw = _ABSENT  # microseconds, with more digits than a float holds
    dur: msgspec.Raw = _ABSENT
    args: _Arguments | None = None


@dataclass(frozen=True)
class Events:
    tables: dict[str, pl.DataFrame]
    """By group: pid, tid, start_ns, end_ns, name, and the group's own columns."""
    threads: pl.DataFrame
    metadata: dict[str, Any]
    cut_short: bool
    lost_events: bool
    """False for a file that was cut after its last event."""
    collectives: list[CollectiveArguments]


class _Columns:
    """One group's events, taken apart block by block. An event's raw times would keep its block of the file alive."""

    def __init__(self) -> None:
        self.pids: list[Any] = []
        self.tids: list[Any] = []
        self.names: list[Any] = []
        self.arguments: list[_Arguments] = []
        self.starts: list[bytes] = []
        self.durations: list[bytes] = []

    def extend(self, events: list[_Event], with_arguments: bool) -> None:
        self.pids += [event.pid for event in events]
        self.tids += [event.tid for event in events]
        self.names += [event.name for event in events]
        self.starts.append(_APART.join([event.ts for event in events]))
        self.durations.append(_APART.join([event.dur for event in events]))
        if with_arguments:
            self.arguments += [event.args or _NO_ARGUMENTS for event in events]


def read_events(source: Source) -> Events:
    waiting = {group: _Columns() for group in _GROUPS.values()}
    pieces: dict[str, list[pl.DataFrame]] = defaultdict(list)
    thread_names: list[_Event] = []
    collectives: list[CollectiveArguments] = []
    with source.open(allow_cut=True) as file:
        if source.head.startswith(codecs.BOM_UTF8):
            file.read(len(codecs.BOM_UTF8))
        stream = EventStream(file, source.path, _Event)
        for batch in stream:
            for group, events in _by_group(batch, thread_names).items():
                waiting[group].extend(events, with_arguments=group in _NUMBERS or group == "operators")
                if group == "kernels":
                    collectives += [event.args for event in events if event.args and event.args.collective]
                if len(waiting[group].names) >= _BATCH_EVENTS:
                    pieces[group].append(_table(group, waiting[group]))
                    waiting[group] = _Columns()
    tables = {group: pl.concat([*pieces.pop(group, []), _table(group, rest)]) for group, rest in waiting.items()}
    if all(table.is_empty() for table in tables.values()) and "deviceProperties" not in stream.metadata:
        raise damaged(source.path) if stream.cut_short else not_a_trace(source.path)
    return Events(
        tables,
        _threads(thread_names),
        stream.metadata,
        stream.cut_short or source.cut_short,
        stream.lost_events,
        collectives,
    )


def _by_group(batch: list[_Event], thread_names: list[_Event]) -> dict[str, list[_Event]]:
    """Also adds to `thread_names`."""
    by_category: dict[str | None, list[_Event]] = defaultdict(list)
    for event in batch:
        if event.ph == "X":
            by_category[event.cat].append(event)
        elif event.ph == "M" and event.name == "thread_name":
            event.ts = event.dur = _ABSENT
            thread_names.append(event)
    groups: dict[str, list[_Event]] = {}
    for category, events in by_category.items():
        if group := _GROUPS.get((category or "").lower()):
            # The runtime's and the driver's calls share a group, and keep the order of the file.
            names = [each for each in by_category if _GROUPS.get((each or "").lower()) == group]
            shares = group in groups
            groups[group] = [each for each in batch if each.cat in names and each.ph == "X"] if shares else events
    return groups


def integers(values: list[Any]) -> pl.Series:
    """Older traces write ids as text: "5555", "stream 7"."""
    if set(map(type, values)) <= {int, type(None)}:
        try:
            return pl.Series(values, dtype=pl.Int64)
        except (OverflowError, TypeError):
            pass
    words = pl.Series([str(each) if isinstance(each, int | float | str) else None for each in values], dtype=pl.String)
    return words.str.extract(r"(-?[0-9]+)(?:\.0*)?$").cast(pl.Int64, strict=False)


def texts(values: list[Any]) -> pl.Series:
    if not set(map(type, values)) <= {str, type(None)}:
        values = [value if type(value) is str else None for value in values]
    return pl.Series(values, dtype=pl.String)


def _nanoseconds(joined: list[bytes]) -> pl.Series:
    if not joined:
        return pl.Series(dtype=pl.Int64)
    whole = pl.Series([_APART.join(joined).decode("latin-1")])
    text = whole.str.split(_APART.decode()).explode().str.strip_chars('"')
    return text.cast(pl.Decimal(21, 3), strict=False).to_physical().cast(pl.Int64, strict=False)


def _volume(extent: Any) -> int | None:
    try:
        return math.prod(map(int, extent[:3]))
    except (LookupError, TypeError, ValueError):
        return None


def _copy_name(name: Any, arguments: _Arguments) -> Any:
    """PyTorch 2.14's cupti_monitor names every copy "Memcpy". This gives it the name that the other writers do."""
    if name != "Memcpy":
        return name
    ends = [kind if isinstance(kind, str) else "unknown" for kind in (arguments.source_kind, arguments.target_kind)]
    direction = arguments.copy_kind
    if not isinstance(direction, str):  # it leaves host to host, and what CUPTI did not know, as numbers
        sides = [_SIDES.get(end) for end in ends]
        direction = "HtoH" if direction == _HOST_TO_HOST else None if None in sides else f"{sides[0]}to{sides[1]}"
    source, target = (end.replace("_", " ").title() for end in ends)
    return f"Memcpy {direction} ({source} -> {target})" if direction else name


def _table(group: str, events: _Columns) -> pl.DataFrame:
    def column(field: str, convert: Callable[[list[Any]], pl.Series]) -> pl.Series:
        return convert(list(map(attrgetter(field), arguments)))

    arguments, start = events.arguments, _nanoseconds(events.starts)
    name = texts(list(map(_copy_name, events.names, arguments)) if group == "copies" else events.names)
    if group == "frames":  # an object's address would give each call of a method a name of its own
        name = name.str.replace(_ADDRESS, "")
    columns = {
        "pid": integers(events.pids).cast(pl.Int32, strict=False).fill_null(0),
        "tid": integers(events.tids).fill_null(0),
        "start_ns": start,
        "end_ns": start + _nanoseconds(events.durations),
        "name": name.fill_null("unnamed").cast(pl.Categorical),
        **{field: column(field, integers) for field in _NUMBERS.get(group, ())},
    }
    if "stream" in columns:  # PyTorch 2.14 can move a graph's nodes to lanes of their own, for display
        columns["stream"] = column("original_stream", integers).fill_null(columns["stream"])
    if group == "kernels":
        columns["blocks"] = integers([_volume(each.grid) for each in arguments])
        columns["block_threads"] = integers([_volume(each.block) for each in arguments])
        columns["collective"] = pl.Series([bool(each.collective) for each in arguments], dtype=pl.Boolean)
    if group == "operators":
        columns["stack"] = column("stack", texts).cast(pl.Categorical)
    narrow = {"device", "context", "registers", "shared_bytes", "block_threads"} & columns.keys()
    return pl.DataFrame({**columns, **{name: columns[name].cast(pl.Int32, strict=False) for name in narrow}})


def _threads(events: list[_Event]) -> pl.DataFrame:
    names = [str((event.args or _NO_ARGUMENTS).name) for event in events]
    return pl.DataFrame(
        {
            "pid": integers([event.pid for event in events]).cast(pl.Int32, strict=False),
            "tid": integers([event.tid for event in events]),
            "name": texts([re.sub(r"^thread -?\d+ \((.*)\)$", r"\1", name) for name in names]),
        }
    ).unique(["pid", "tid"], keep="last", maintain_order=True)
