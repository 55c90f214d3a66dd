"""Records an unmodified program."""

import dataclasses
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from overlapcheck.errors import RecordingError
from overlapcheck.trace.model import Trace
from overlapcheck.tracer.cupti.decode import capture_finished, decode_spools, failure
from overlapcheck.tracer.cupti.launch import collector_path, cupti_candidates, cupti_environment, race_environment
from overlapcheck.tracer.cupti.sanitizer import sanitizer_candidates, sanitizer_environment
from overlapcheck.tracer.cupti.spool import Spool, read_spools
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.program import full_command, interpreter_of, program_name, run_to_end, users_python
from overlapcheck.tracer.launch.stopping import Stopper
from overlapcheck.tracer.machine.machine import WITHOUT_A_GPU, Machine, examine, spool_folder
from overlapcheck.tracer.machine.observation import examine_observation
from overlapcheck.tracer.steps.asked import check_step_at, steps_notice

Recorder = Literal["auto", "cupti", "events"]

_DECIDE_WHAT_WORKS = ("CUDA_VISIBLE_DEVICES", "CUDA_INJECTION64_PATH", "LD_LIBRARY_PATH")
_KILLED_BY = 128  # what a shell adds to a signal's number
_STOPPED_ON_PURPOSE = {_KILLED_BY + number for number in (1, 2, 3, 9, 15)}  # HUP, INT, QUIT, KILL and TERM


def _to_stderr(sentence: str) -> None:
    print(f"overlapcheck: {sentence}", file=sys.stderr)


@dataclass(frozen=True)
class RecordOptions:
    recorder: Recorder = "auto"
    """`auto` is `cupti` where that works, and else `events`."""
    python: str | Path | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables added to the program's environment."""
    stdout: int | None = None
    """A file descriptor for the program's standard output."""
    stdin: int | None = None
    stderr: int | None = None
    races: bool = False
    """Record memory accesses. The times of such a run are not the program's own."""
    capture: Capture = field(default_factory=Capture)
    announce: Callable[[str], None] = _to_stderr
    """Receives what the user should know before the program starts."""


@dataclass(frozen=True)
class Recording:
    trace: Trace
    exit_status: int
    """As a shell reports it: 128 plus the signal's number if one ended the program."""
    stopped: bool = False
    """A signal ended the program on purpose, or asked it to end."""
    capture_finished: bool = False
    """The capture reached the end that was set for it."""


def record_program(command: Sequence[str], options: RecordOptions = RecordOptions()) -> Recording:
    """Runs `command`, a script with its arguments or any other command line, in the current folder."""
    full, environment, cupti, machine = _prepare(command, options)
    fallback = _choose_recorder(machine, options)
    collector, folder_of_program, started_s = collector_path(), Path.cwd(), time.time()
    stops_ns: list[int] = []

    def on_stop() -> None:
        stops_ns.append(time.monotonic_ns())

    with spool_folder() as folder:
        stopper = Stopper(folder)
        supervise = stopper.poll if options.capture.stop else None
        if collector and cupti and not fallback:
            environment |= cupti_environment(collector, cupti, folder, options.capture, options.races)
            environment |= _race_environment(full, environment, options) if options.races else {}
            status = run_to_end(full, environment, options.stdout, options.stdin, options.stderr, on_stop, supervise)
            spools = read_spools(folder)
            trace, finished = decode_spools(spools, folder_of_program, started_s), capture_finished(spools)
            trace = _with_info(trace, call_overhead_ns=machine.call_overhead_ns, race_pass=options.races)
            if options.races:
                gap = _gap_in_race_pass(spools, min(stops_ns, default=math.inf))
                trace = _with_info(trace, incomplete=gap or trace.info.incomplete)
        else:
            (status, trace), finished = _record_events(full, environment, folder, options, on_stop, supervise), False
    if stopper.has_stopped_it and not stops_ns:  # how it took that is no failure of its own
        status, finished = 0, True
    status_explains = not finished and not (options.races and stops_ns)
    trace = _with_info(
        trace,
        program=program_name(command),
        incomplete=_why_incomplete(status if status_explains else 0, trace.info.incomplete),
        notices=(*filter(None, [fallback, steps_notice(trace, options.capture)]), *trace.info.notices),
    )
    exit_status = status if status >= 0 else _KILLED_BY - status
    return Recording(trace, exit_status, bool(stops_ns) or exit_status in _STOPPED_ON_PURPOSE, finished)


def _race_environment(command: Sequence[str], environment: Mapping[str, str], options: RecordOptions) -> dict[str, str]:
    own = {**os.environ, **options.environment}
    python = interpreter_of(command, users_python(options.python, own), own.get("PATH"))
    observation = examine_observation(own, sanitizer_candidates(own, python))
    if observation.problem:
        options.announce(f"What kernels read will be guessed, so some races cannot be found: {observation.problem}.")
    return race_environment(environment) | sanitizer_environment(observation.library)


def check_recordable(command: Sequence[str], options: RecordOptions) -> None:
    """Raises what `record_program` would raise before it starts the program."""
    _choose_recorder(_prepare(command, options)[-1], options)


def _prepare(
    command: Sequence[str], options: RecordOptions
) -> tuple[list[str], dict[str, str], list[str] | None, Machine]:
    if options.races and options.recorder == "events":
        raise RecordingError("The events recorder cannot look for races. Leave out --recorder.")
    check_step_at(options.capture.step_at)
    environment = {**os.environ, **options.environment}
    python, path = users_python(options.python, environment), environment.get("PATH")
    full = full_command(command, python, options.python is not None, path)
    cupti = None if options.recorder == "events" else cupti_candidates(environment, interpreter_of(full, python, path))
    return full, environment, cupti, _examine_once(environment, cupti)


_examined: dict[tuple[object, ...], Machine] = {}


def _examine_once(environment: Mapping[str, str], cupti: Sequence[str] | None) -> Machine:
    """A sweep records many times, and the trial run takes about a second."""
    relevant = sorted(item for item in environment.items() if item[0] in _DECIDE_WHAT_WORKS)
    key = (*relevant, *(cupti or ()))
    machine = _examined.get(key) or examine(environment, cupti)
    if machine.cupti:
        _examined[key] = machine
    return machine


def _choose_recorder(machine: Machine, options: RecordOptions) -> str | None:
    """Returns the announcement if `events` has to stand in for `cupti`."""
    if machine.gpu_problem:
        raise RecordingError(f"{machine.gpu_problem} Recording needs a GPU. {WITHOUT_A_GPU}")
    if options.recorder == "events" or not machine.cupti_problem:
        return None
    if options.races:
        raise RecordingError(f"Looking for races needs CUPTI, which cannot be used: {machine.cupti_problem}.")
    if options.recorder == "cupti":
        raise RecordingError(
            f"CUPTI cannot be used: {machine.cupti_problem}. For PyCUDA, --recorder events also works."
        )
    fallback = f"Using the events recorder, which sees only PyCUDA. CUPTI cannot be used: {machine.cupti_problem}."
    options.announce(fallback)
    return fallback


def _record_events(
    command: Sequence[str],
    environment: dict[str, str],
    folder: Path,
    options: RecordOptions,
    on_stop: Callable[[], None],
    supervise: Callable[[int, bool], bool] | None,
) -> tuple[int, Trace]:
    from overlapcheck.tracer.events.decode import decode_events
    from overlapcheck.tracer.events.launch import events_environment

    added = events_environment(folder, options.capture, environment)
    status = run_to_end(command, environment | added, options.stdout, on_stop=on_stop, supervise=supervise)
    return status, decode_events(folder)


def _gap_in_race_pass(spools: Sequence[Spool], stopped_ns: float) -> str | None:
    """Timing holds for the part that was recorded. Finding no race means something only if no part is missing."""
    if problem := failure(spools):
        return f"a process could not be recorded: {problem}"
    # A program that unwinds after a signal closes its last step and stops the profiler, which also ends a capture.
    if stopped_ns < math.inf and not capture_finished(spools, before_ns=stopped_ns):
        return "the program was stopped by a signal. To check part of a long job, end the capture with --steps"
    return None


def _why_incomplete(status: int, recorders_reason: str | None) -> str | None:
    if status == 0:
        return recorders_reason
    if status > 0:
        return f"the program failed with exit status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"the program was ended by {names.get(-status, f'signal {-status}')}"


def _with_info(trace: Trace, **changes: object) -> Trace:
    return dataclasses.replace(trace, info=dataclasses.replace(trace.info, **changes))  # type: ignore[arg-type]
