"""Turns the collector's files into a Trace."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from overlapcheck.trace.kinds import CallKind, Lack, OpKind
from overlapcheck.trace.model import Trace, TraceInfo, conform, make_trace
from overlapcheck.trace.schema import TABLES
from overlapcheck.tracer.cupti import memory, tables
from overlapcheck.tracer.cupti.clock import on_the_hosts_clock
from overlapcheck.tracer.cupti.graph_nodes import with_capture_sites
from overlapcheck.tracer.cupti.host import host_notices, host_tables
from overlapcheck.tracer.cupti.ranks import rank_of, recorded_collectives
from overlapcheck.tracer.cupti.spool import Record, Spool, Status
from overlapcheck.tracer.cupti.stacks import Stacks, lend_backward_sites, resolve_stacks
from overlapcheck.tracer.cupti.whole_graphs import placement_notices, with_placed_nodes
from overlapcheck.tracer.steps.decode import step_ranges

SOURCE = "cupti recorder"

_MAKES_WORK = [CallKind.LAUNCH, CallKind.GRAPH_LAUNCH, CallKind.COPY_ASYNC, CallKind.COPY_SYNC, CallKind.MEMSET]
_VARIABLES = ("CUDA_LAUNCH_BLOCKING", "CUDA_DEVICE_MAX_CONNECTIONS")
_TORCH_PROFILER = re.compile(r"torch/(profiler/profiler\.py:|autograd/profiler\.py:profile\.)")
_FIRST_TIME_NS = 1000


def decode_spools(all_spools: Sequence[Spool], folder: Path, started_s: float | None = None) -> Trace:
    """`folder` is the program's working directory, and `started_s` the Unix time of its launch."""
    spools = _with_distinct_pids([spool for spool in all_spools if not spool.tables[Record.CALL].is_empty()])
    stacks = resolve_stacks(spools, folder, started_s)
    parts: dict[str, list[pl.DataFrame]] = defaultdict(list)
    device_of_uuid: dict[int, int] = {}
    unchecked = 0
    for index, spool in enumerate(spools):
        calls = tables.calls_table(spool, stacks.site_of_stack[index])
        calls = lend_backward_sites(calls, stacks.in_autograd(index))
        ops = tables.ops_table(spool, calls).filter(pl.col("name") != memory.PROBE_KERNEL)
        ops = ops if spool.noted("races") else on_the_hosts_clock(ops, calls)
        ops = with_placed_nodes(with_capture_sites(ops, spool, stacks, index), spool, calls)
        unchecked += _unchecked_submissions(spool, calls, ops) if spool.noted("races") else 0
        for name, table in _process_tables(spool, calls, ops, stacks.site_of_stack[index], device_of_uuid).items():
            parts[name].append(conform(table.with_columns(pid=spool.pid), TABLES[name]))
        if (steps := _steps(spool, calls, ops, folder)) is not None:
            parts["ranges"].append(conform(steps.with_columns(pid=spool.pid), TABLES["ranges"]))
    joined = {name: pl.concat(frames) for name, frames in parts.items()}
    if joined:
        used = joined["ops"]["device"].implode()
        joined["devices"] = joined["devices"].unique("device").filter(pl.col("device").is_in(used)).sort("device")
        joined = _from_zero(joined | host_tables(spools, joined, stacks.python_frames, folder, started_s))
    trace = make_trace(TraceInfo(SOURCE), sites=stacks.sites, **joined)
    ranks = {found for found in map(rank_of, spools) if found[0] is not None}
    info = TraceInfo(
        source=SOURCE,
        library=stacks.library,
        lacks=_lacks(trace, all_spools),
        incomplete=_why_incomplete(all_spools, unchecked),
        dropped_records=sum(note.number for spool in spools for note in spool.noted("dropped")),
        cuda_environment={note.key: note.text for spool in spools for note in spool.notes if note.key in _VARIABLES},
        race_pass=any(spool.noted("races") for spool in all_spools),
        rank=next(iter(ranks))[0] if len(ranks) == 1 else None,
        world_size=max((size for _, size in ranks if size), default=None),
        notices=(*_notices(all_spools, stacks, has_work=not trace.ops.is_empty()), *placement_notices(trace)),
    )
    return dataclasses.replace(trace, info=info)


def failure(spools: Sequence[Spool]) -> str | None:
    """Why the collector could not trace, if it said so."""
    return next((note.text for spool in spools for note in spool.noted("failure")), None)


def capture_finished(spools: Sequence[Spool], before_ns: float = math.inf) -> bool:
    """Every process reached the capture's end, so it does not matter how the program ended afterwards.

    `before_ns` is on the monotonic clock.
    """
    working = [spool for spool in spools if not spool.tables[Record.CALL].is_empty()]
    return bool(working) and all(any(note.number < before_ns for note in spool.noted("ended")) for spool in working)


def _with_distinct_pids(spools: list[Spool]) -> list[Spool]:
    """A process keeps its pid across exec, and containers number theirs alike."""
    distinct: list[Spool] = []
    for spool in spools:
        taken = any(other.pid == spool.pid for other in distinct)
        distinct.append(dataclasses.replace(spool, pid=max(s.pid for s in spools + distinct) + 1) if taken else spool)
    return distinct


def _process_tables(
    spool: Spool, calls: pl.DataFrame, ops: pl.DataFrame, site_of_stack: memory.Sites, device_of_uuid: dict[int, int]
) -> dict[str, pl.DataFrame]:
    last_times = [calls["end_ns"].max(), ops["end_ns"].max(), spool.tables[Record.RANGE]["time_ns"].max()]
    end_ns = max((time for time in last_times if isinstance(time, int)), default=0)
    lost_from_ns = _first_lost_call_ns(calls, ops)
    if lost_from_ns is not None:
        end_ns, calls = lost_from_ns, calls.filter(pl.col("start_ns") < lost_from_ns)
    devices = tables.devices_table(spool)
    numbers = {
        ordinal: device_of_uuid.setdefault(uuid, len(device_of_uuid))
        for ordinal, uuid in devices.select("ordinal", "uuid").iter_rows()
    }
    device = pl.col("ordinal").replace(numbers).alias("device")
    return {
        "calls": calls,
        "collectives": recorded_collectives(spool, calls, ops),
        "allocations": memory.allocations_table(spool, site_of_stack),
        "accesses": memory.accesses_table(spool, calls, ops, site_of_stack),
        "graph_edges": memory.graph_edges_table(spool),
        "ops": ops.with_columns(device),
        "ranges": tables.ranges_table(spool, end_ns),
        "streams": tables.streams_table(spool, ops),
        "devices": devices.with_columns(device),
        "threads": tables.threads_table(spool),
        "overheads": tables.overheads_table(spool),
        "laps": tables.laps_table(spool),
        "policies": tables.policies_table(spool).with_columns(device),
    }


def _steps(spool: Spool, calls: pl.DataFrame, ops: pl.DataFrame, folder: Path) -> pl.DataFrame | None:
    lost_from_ns = _first_lost_call_ns(calls, ops) or math.inf
    boundaries = spool.tables[Record.BOUNDARY].filter(pl.col("time_ns") <= lost_from_ns)
    if boundaries.is_empty():
        return None
    submitted_ns = ops.select("correlation").join(calls.select("correlation", "start_ns"), "correlation")["start_ns"]
    markers = [(note.number, note.text) for note in spool.noted("marker")]
    return step_ranges(boundaries, markers, submitted_ns.to_numpy(), folder)


def _first_lost_call_ns(calls: pl.DataFrame, ops: pl.DataFrame) -> int | None:
    """Where the host's records run on past the GPU's. Left in, that tail would read as an idle GPU."""
    submits = calls.filter(pl.col("kind").is_in(_MAKES_WORK), pl.col("result") == 0)
    arrived = submits["correlation"].is_in(ops["correlation"].implode()).arg_true()
    if arrived.is_empty():
        return None
    lost = submits.slice(arrived[-1] + 1).filter(pl.col("kind") == CallKind.LAUNCH)  # an empty copy leaves no record
    return lost["start_ns"][0] if lost.height else None


def _unchecked_submissions(spool: Spool, calls: pl.DataFrame, ops: pl.DataFrame) -> int:
    """How many of a race pass's calls made work that has no GPU record, and so cannot be judged."""
    submits = calls.filter(pl.col("kind").is_in(_MAKES_WORK), pl.col("result") == 0)
    lost = ~pl.col("correlation").is_in(ops["correlation"].implode())
    touching = pl.concat(spool.tables[record]["correlation"] for record in (Record.ACCESS, Record.ARGUMENT))
    # Every kernel leaves a record. Some copies and graphs leave none, so those count only where the records have ended.
    in_tail = (~lost).cum_sum(reverse=True) == 0
    expected = (pl.col("kind") == CallKind.LAUNCH) | (in_tail & pl.col("correlation").is_in(touching.implode()))
    return submits.filter(lost & expected).height


def _from_zero(joined: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """The clock counts from the machine's boot, which is nobody's business."""
    timed = [name for name in joined if "start_ns" in TABLES[name]]
    origin_ns = pl.concat(joined[name].select("start_ns") for name in timed).min().item() or 0
    shifted = pl.col("start_ns", "end_ns") - origin_ns + _FIRST_TIME_NS
    accesses = joined["accesses"].with_columns(pl.col("time_ns") - origin_ns + _FIRST_TIME_NS)
    return joined | {name: joined[name].with_columns(shifted) for name in timed} | {"accesses": accesses}


def _why_incomplete(spools: Sequence[Spool], unchecked: int) -> str | None:
    if any(spool.status == Status.NO_SPACE for spool in spools):
        return "the disk ran out of space, so recording stopped while the program went on; set TMPDIR to a larger one"
    cut = [spool for spool in spools if spool.status == Status.OPEN and not spool.tables[Record.CALL].is_empty()]
    if cut and not capture_finished(cut):
        return f"{'a process was' if len(cut) == 1 else f'{len(cut)} processes were'} killed, or still running"
    if unchecked:
        return (
            f"the GPU's records are missing for {unchecked:,} of its launches and copies. "
            "Have the program wait for the GPU before it ends"
        )
    return None


def _lacks(trace: Trace, spools: Sequence[Spool]) -> dict[Lack, str]:
    if trace.ops.is_empty():
        return {Lack.GPU_ACTIVITY: _why_no_work(spools)}
    lacks = {}
    if trace.ranges.is_empty():
        lacks[Lack.RANGES] = 'The program has no NVTX ranges. Mark a step with nvtx.annotate("step") to name it.'
    if (trace.ops["kind"] == OpKind.UNKNOWN_COPY).any():
        lacks[Lack.COPY_DIRECTIONS] = "CUPTI did not say which way some copies went, so no rule judged them."
    if trace.sites["line"].null_count() == trace.sites.height:
        pythons = [note for spool in spools for note in spool.noted("python")]
        if not pythons:
            why = "The program has no line information. Compile it with -g, and have addr2line (binutils) installed."
        elif any(note.number for note in pythons):
            why = "CUDA was called only from threads that run no Python code, so calls have no source lines."
        else:
            why = _unreadable_python(pythons[0].text)
        lacks[Lack.SOURCE_LINES] = why
    return lacks


def _why_no_work(spools: Sequence[Spool]) -> str:
    if problem := failure(spools):
        return f"CUPTI could not trace the program: {problem}. Stop any other profiler, or use --recorder events."
    if not any(spool.noted("cuda") for spool in spools):
        return (
            "The program never started CUDA. If a launcher starts it in a container or with a cleared environment, "
            "run overlapcheck inside that launcher."
        )
    if not any(spool.noted("began") for spool in spools):
        return (
            "The program ended before the capture began. "
            "Check --delay, --skip and the name given to --range or --step-at, or that it calls cudaProfilerStart."
        )
    return "No kernel or copy finished while the program was being recorded. Record a longer or later part of it."


def _notices(spools: Sequence[Spool], stacks: Stacks, has_work: bool) -> tuple[str, ...]:
    notices = memory.race_notices(spools)
    if has_work:
        notices += [_unreadable_python(n.text) for spool in spools for n in spool.noted("python") if not n.number]
        notices += host_notices(spools)
        if problem := failure(spools):
            notices.append(f"One process is missing from the trace: {problem}.")
    if mistimed := sum(map(tables.mistimed_ops, spools)):
        notices.append(
            f"CUPTI gave {mistimed:,} of the GPU's operations an end before their start, so they are left out. "
            "Other times may be wrong too. If another process was using the GPU, record again without it."
        )
    frames = {frame for process in stacks.python_frames for stack in process.values() for frame in stack}
    if any(_TORCH_PROFILER.search(f"{file}:{function}") for file, _, function in frames):
        notices.append("CUPTI serves one profiler at a time, so torch.profiler got no GPU events during this run.")
    if any(spool.noted("no_migrations") for spool in spools):
        notices.append("CUPTI cannot trace managed memory here, so page faults look like slow kernels.")
    return tuple(dict.fromkeys(notices))


def _unreadable_python(version: str) -> str:
    return f"Calls made by Python {version} have no source lines. Use Python 3.10 to 3.14, or --recorder events."
