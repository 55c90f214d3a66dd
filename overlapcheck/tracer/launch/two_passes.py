"""Records a program twice: once for its timing, and once for its memory accesses."""

import dataclasses
import os
import select
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

import polars as pl

from overlapcheck.errors import RecordingError
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace, TraceInfo, make_trace
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import Recording, RecordOptions, check_recordable, record_program

_CHUNK_BYTES, _SHOWN_BYTES = 1 << 16, 2000
_MOST_NAMED = 3
_FIRST_RUN_STOPPED = "it never ran, because the first run was stopped. For a long job, use --steps with --stop"
# These libraries time candidate kernels and keep the choice on disk, so only the first run makes those launches.
_TUNES_KERNELS = r"^(triton|jax|jaxlib|torch\._(dynamo|inductor|functorch))\."
_COMPILES = r"compile$"
_LEAST_SHARE, _LEAST_SHARE_WITH_LINES_MISSED = 0.1, 0.5


def record_timing_and_races(
    command: Sequence[str], options: RecordOptions, keep: Callable[[Trace], None] = lambda _: None
) -> Recording:
    """The second run gets the same input, and its output is shown only if it fails. The status is the first run's.

    `keep` receives the first run's trace before the second run starts.
    """
    check_recordable(command, dataclasses.replace(options, races=True))
    options.announce("The program runs twice: first for timing, then more slowly to look for races.")
    with tempfile.TemporaryFile() as kept_input, tempfile.TemporaryFile() as output:
        with _input_for_two_runs(kept_input) as (first_input, second_input):
            timing = record_program(command, dataclasses.replace(options, races=False, stdin=first_input))
        if timing.stopped:
            return _without_races(timing, _FIRST_RUN_STOPPED)
        if timing.trace.calls.is_empty():
            return _without_races(timing, "it never ran, because the first run recorded no CUDA call")
        keep(_without_races(timing, "overlapcheck was stopped before it finished").trace)
        options.announce("Running it again to look for races. Its output is hidden.")
        hidden = output.fileno()
        try:
            second = dataclasses.replace(options, races=True, stdin=second_input, stdout=hidden, stderr=hidden)
            races = record_program(command, second)
        except RecordingError as problem:
            return _without_races(timing, str(problem).rstrip("."))
        if races.exit_status not in (0, timing.exit_status) and not races.stopped:
            output.seek(max(0, output.seek(0, os.SEEK_END) - _SHOWN_BYTES))
            options.announce(
                f"In the second run, {races.trace.info.incomplete or 'the program failed'}. If it cannot run twice, "
                f"use --races-only. Its output ended:\n{output.read().decode(errors='replace').rstrip()}"
            )
    return _with_races(timing, _held_against(timing.trace, races, options.capture))


def work_not_repeated(timed: Trace, checked: Trace) -> str | None:
    """What the race pass left out of the timed run's work, beyond the ways in which any two runs differ."""
    work, reached = _work(timed), _calling_lines(checked)
    library = pl.col("library_frame").fill_null("")
    if missed := _lines(work.filter(~library.str.contains(_COMPILES))) - reached:
        return f"never reached {_named(missed)}, where the first run gave the GPU work"
    # Copies are not counted, because a loop that polls with them turns as often as the timing lets it.
    kernel = pl.col("kind").is_in([OpKind.KERNEL, OpKind.COMMUNICATION, OpKind.GRAPH])
    expected = work.filter(kernel, ~library.str.contains(_TUNES_KERNELS)).height
    launched = checked.ops.filter(kernel).height
    # Where one function makes every launch, only the lines of other calls show that a loop was skipped.
    missed = _calling_lines(timed) - reached
    if launched >= expected * (_LEAST_SHARE_WITH_LINES_MISSED if missed else _LEAST_SHARE):
        return None
    shortfall = f"ran {launched:,} of the first run's {work.filter(kernel).height:,} kernels"
    return f"{shortfall}, and never reached {_named(missed)}" if missed else shortfall


def _work(trace: Trace) -> pl.DataFrame:
    """The kind and the site of each kernel and copy."""
    ops = trace.ops.filter(~pl.col("kind").is_in([OpKind.MIGRATION, OpKind.HOST_FUNCTION]))
    sites = trace.sites.select("file", "line", "library_frame", site=pl.int_range(pl.len(), dtype=pl.Int32))
    return ops.select("kind", site=trace.calls["site"].gather(ops["call"])).join(sites, "site", "left")


def _calling_lines(trace: Trace) -> set[tuple[str, int]]:
    return _lines(trace.sites[trace.calls["site"].drop_nulls().unique()])


def _lines(sites: pl.DataFrame) -> set[tuple[str, int]]:
    return set(sites.select("file", "line").drop_nulls().unique().rows())


def _named(lines: set[tuple[str, int]]) -> str:
    names = ", ".join(f"{file}:{line}" for file, line in sorted(lines)[:_MOST_NAMED])
    return f"{names} and {len(lines) - _MOST_NAMED} more" if len(lines) > _MOST_NAMED else names


def _held_against(timed: Trace, races: Recording, capture: Capture) -> Trace:
    """A program that resumes from a checkpoint or skips finished output succeeds without doing its work again."""
    info = races.trace.info
    if info.incomplete or not (shortfall := work_not_repeated(timed, races.trace)):
        return races.trace
    if races.capture_finished and (capture.duration_s or capture.delay_s):  # the user set the limit that it met
        notice = f"In the time given, the slower race pass {shortfall}. To check more, allow it longer."
        info = dataclasses.replace(info, notices=(*info.notices, notice))
    else:
        remedy = "If the program resumes, skips finished work or reads the terminal, use --races-only on a fresh start"
        info = dataclasses.replace(info, incomplete=f"it {shortfall}. {remedy}")
    return dataclasses.replace(races.trace, info=info)


def _with_races(timing: Recording, race_trace: Trace) -> Recording:
    return dataclasses.replace(timing, trace=dataclasses.replace(timing.trace, race_trace=race_trace))


def _without_races(timing: Recording, reason: str) -> Recording:
    """An empty race pass, so that no gate takes the missing answer for a clean one."""
    info = timing.trace.info
    empty = make_trace(TraceInfo(info.source, info.program, info.library, incomplete=reason, race_pass=True))
    return _with_races(timing, empty)


@contextmanager
def _input_for_two_runs(kept: IO[bytes]) -> Iterator[tuple[int | None, int | None]]:
    """Yields each run's standard input. The block is the first run. What is typed at a terminal is not repeated."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        mode = 0
    if stat.S_ISREG(mode):
        start = os.lseek(0, 0, os.SEEK_CUR)
        yield None, None
        os.lseek(0, start, os.SEEK_SET)
    elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        (reading, writing), (stopped, stop) = os.pipe(), os.pipe()
        relay = threading.Thread(target=_relay, args=(writing, kept, stopped), daemon=True)
        relay.start()
        try:
            yield reading, kept.fileno()
        finally:
            os.close(stop)
            relay.join()
            os.close(reading)
            os.close(stopped)
        kept.seek(0)
    else:
        yield None, None if mode and not os.isatty(0) else kept.fileno()


def _relay(pipe: int, kept: IO[bytes], stopped: int) -> None:
    """Passes input on as it comes, because a pipe may never end."""
    os.set_blocking(pipe, False)
    pending = b""
    with suppress(OSError):
        while stopped not in select.select([stopped] if pending else [stopped, 0], [pipe] if pending else [], [])[0]:
            if pending:
                pending = pending[os.write(pipe, pending) :]
            elif pending := os.read(0, _CHUNK_BYTES):
                kept.write(pending)
            else:
                break
    os.close(pipe)
