import os
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from overlapcheck.cli import options
from overlapcheck.errors import OverlapcheckError
from overlapcheck.reports.text import printable

if TYPE_CHECKING:
    from overlapcheck.cli.delivery import Request
    from overlapcheck.trace.model import Trace
    from overlapcheck.tracer.launch.record import Recording, RecordOptions

PROGRAM_OWNS_ITS_OPTIONS = {"allow_interspersed_args": False}


class RecorderName(StrEnum):
    AUTO = "auto"
    CUPTI = "cupti"
    EVENTS = "events"


RecorderOption = Annotated[
    RecorderName, typer.Option("--recorder", help="auto is cupti, or events (PyCUDA only) where CUPTI cannot be used.")
]
StepAtOption = Annotated[
    str | None,
    typer.Option(
        "--step-at",
        metavar="FILE:LINE|FUNCTION",
        help="Where each step of a Python program begins. [default: its optimizer's step, or its loop]",
    ),
]
StopOption = Annotated[bool, typer.Option("--stop", help="End the program once the capture is over.")]
PythonOption = Annotated[
    str | None,
    typer.Option("--python", metavar="FILE", help="The program's interpreter. [default: the active environment's]"),
]


def run(
    command: Annotated[list[str], typer.Argument(metavar="PROGRAM", show_default=False)],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The trace's file or folder. [default: PROGRAM.octrace]"),
    ] = None,
    recorder: RecorderOption = RecorderName.AUTO,
    python: PythonOption = None,
    delay: Annotated[float, typer.Option(metavar="SECONDS", help="Begin this long after the launch.")] = 0,
    duration: Annotated[float | None, typer.Option(metavar="SECONDS", help="Record this long.")] = None,
    skip: Annotated[int, typer.Option(metavar="N", help="Let N steps pass first.")] = 0,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Record N steps.")] = None,
    step_at: StepAtOption = None,
    stop: StopOption = False,
    profiler_api: Annotated[
        bool, typer.Option("--profiler-api", help="Record from cudaProfilerStart to cudaProfilerStop.")
    ] = False,
    graph_nodes: Annotated[
        bool, typer.Option("--graph-nodes", help="Time each kernel in every graph launch, which slows short graphs.")
    ] = False,
    races: Annotated[bool, typer.Option("--races", help="Run the program a second time, to look for races.")] = False,
    races_only: Annotated[
        bool, typer.Option("--races-only", help="Run it once, to look for races. There is no timing.")
    ] = False,
    kernels: Annotated[
        bool, typer.Option("--kernels", help="Run the program again under ncu, to check the top kernels' accesses.")
    ] = False,
    ncu: options.NcuOption = None,
    range_name: options.RangeOption = None,
    whole: options.WholeOption = False,
    ignore: options.IgnoreOption = None,
    json: options.JsonOption = None,
    html: options.HtmlOption = None,
    markdown: options.MarkdownOption = None,
    fail_on: options.FailOnOption = None,
    verbose: options.VerboseOption = False,
) -> None:
    """Record an unmodified program and diagnose it.

    PROGRAM is a Python script or, after --, any command. Options for overlapcheck go before it. The trace and the HTML
    report are written to the current folder. If the program fails, its exit status is passed on.
    """
    from overlapcheck.analyzers.pricing.verdicts import no_activity
    from overlapcheck.cli.delivery import STANDARD_OUTPUT, check_outputs, make_request
    from overlapcheck.cli.kernel_counters import counter_source
    from overlapcheck.cli.ranks import deliver_trace
    from overlapcheck.tracer.launch.capture import Capture
    from overlapcheck.tracer.launch.program import program_name
    from overlapcheck.tracer.launch.record import RecordOptions, record_program
    from overlapcheck.tracer.launcher import part_of_job
    from overlapcheck.tracer.machine.calibration import with_link_rates

    if output == STANDARD_OUTPUT:
        raise OverlapcheckError("A trace cannot go to standard output. Give --output a file name.")
    if races_only and (races or kernels or ncu):
        raise OverlapcheckError("--races-only gives no timing. Use --races to have timing and kernel checks too.")
    if output is None or output.is_dir():
        name = program_name(command).removesuffix(".py") + part_of_job(command, os.environ)
        output = (output or Path()) / f"{name}.octrace"
    sources = [Path(word) for word in command if word.endswith(".py") or word == command[0]] + ([ncu] if ncu else [])
    check_outputs([output], sources)
    request = make_request(
        range_name=range_name,
        whole=whole,
        ignore=ignore,
        json=json,
        html=html or output.with_name(output.name.removesuffix(".octrace") + ".overlap.html"),
        markdown=markdown,
        fail_on=fail_on,
        verbose=verbose,
        inputs=[*sources, output],
    )
    request = with_step_at(request, step_at, range_name)
    capture = Capture(delay, duration, request.settings.range, skip, steps, profiler_api, step_at, stop, graph_nodes)
    stdout = 2 if request.takes_stdout else None
    how = RecordOptions(recorder.value, python, stdout=stdout, races=races_only, capture=capture)
    add_counters = counter_source(ncu, kernels, command, how, request.settings)
    recording = _record_twice(command, how, output) if races else record_program(command, how)
    trace, failed = recording.trace, recording.exit_status
    if failed and trace.calls.is_empty():  # an earlier, useful trace is worth more than an empty one
        print(f"overlapcheck: nothing was recorded: {trace.info.incomplete}.", file=sys.stderr)
        raise typer.Exit(failed)
    if trace.calls.is_empty() and output.exists():
        reason = no_activity(trace)
        raise OverlapcheckError(f"Nothing was recorded, so {output} stays as it was: {reason}")
    saved = None
    try:
        saved = _save(trace, output)
        if not failed and not races_only and (measured := with_link_rates(trace)) is not trace:
            trace, saved = measured, _save(measured, saved)
        if add_counters and not failed and not (kernels and recording.stopped):
            try:
                trace = add_counters(trace)
            except OverlapcheckError:
                deliver_trace(trace, request, str(saved), saved)  # the recording is still worth its report
                raise
            saved = _save(trace, saved)
        status = deliver_trace(trace, request, str(saved), saved)
    except OverlapcheckError as problem:
        message = str(problem) + (f" The trace is saved as {saved}." if saved else "")
        if not failed:
            raise OverlapcheckError(message) from problem
        print(f"overlapcheck: {printable(message)}", file=sys.stderr)
    raise typer.Exit(failed or status)


def with_step_at(request: "Request", step_at: str | None, range_name: str | None) -> "Request":
    """The flag overrides a range in pyproject.toml."""
    overrides = step_at and range_name is None
    return replace(request, settings=replace(request.settings, range=None)) if overrides else request


def _record_twice(command: list[str], how: "RecordOptions", output: Path) -> "Recording":
    """The timing is saved before the second run, so nothing that happens in that run can lose it."""
    from overlapcheck.tracer.launch.two_passes import record_timing_and_races

    saved: list[Path] = []

    def keep(trace: "Trace") -> None:
        with suppress(OverlapcheckError):  # the final save tries again, and reports it
            saved.append(_save(trace, output))

    try:
        return record_timing_and_races(command, how, keep)
    except BaseException:
        if saved:
            print(f"overlapcheck: The first run's trace is saved as {saved[0]}.", file=sys.stderr)
        raise


def _save(trace: "Trace", path: Path) -> Path:
    """The run may have taken hours, so a trace that cannot go where it should goes to the temporary folder."""
    from overlapcheck.trace.octrace import write_octrace

    try:
        write_octrace(trace, path)
    except OverlapcheckError as problem:
        try:
            spare = Path(tempfile.mkdtemp(prefix="overlapcheck-"), path.name)
            write_octrace(trace, spare)
        except (OSError, OverlapcheckError):
            raise problem from None
        print(f"overlapcheck: {problem} The trace is saved as {spare} instead.", file=sys.stderr)
        return spare
    return path
