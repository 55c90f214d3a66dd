import re
from pathlib import Path
from typing import Annotated

import typer

from overlapcheck.cli import options
from overlapcheck.cli.run import PythonOption, RecorderName, RecorderOption, StepAtOption, StopOption, with_step_at
from overlapcheck.cli.streams import tell
from overlapcheck.cli.trace_folder import TracesOption, trace_keeper
from overlapcheck.reports.text import printable


def sweep(
    command: Annotated[
        list[str], typer.Argument(metavar="PROGRAM", help="The program, then its own arguments.", show_default=False)
    ],
    vary: Annotated[
        list[str],
        typer.Option(metavar="NAME=A,B,...", help="The values to try. Repeat it to try every combination."),
    ],
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Set an environment variable; VALUE can hold {NAME}. Repeatable."),
    ] = None,
    traces: TracesOption = None,
    recorder: RecorderOption = RecorderName.AUTO,
    python: PythonOption = None,
    skip: Annotated[int, typer.Option(metavar="N", help="Let N steps pass first.")] = 0,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Record N steps.")] = None,
    step_at: StepAtOption = None,
    stop: StopOption = False,
    range_name: options.RangeOption = None,
    whole: options.WholeOption = False,
    ignore: options.IgnoreOption = None,
    json: options.JsonOption = None,
    html: options.HtmlOption = None,
) -> None:
    """Run a program over values of a parameter, and name the best.

    Each value replaces {NAME} in the program's arguments: sweep --vary streams=1,2,4 pipeline.py --streams {streams}

    A NAME in capitals that no argument uses is set as an environment variable. Options for overlapcheck go before
    PROGRAM. The HTML report is written to the current folder.
    """
    from overlapcheck.cli.delivery import make_request, show, write_reports
    from overlapcheck.reports.series.html import sweep_html_report
    from overlapcheck.reports.series.sweep import sweep_json_report, sweep_terminal_report
    from overlapcheck.studies.results.sweep import Trial
    from overlapcheck.studies.sweep import INTERRUPTED, plan_trials, run_sweep
    from overlapcheck.tracer.launch.capture import Capture
    from overlapcheck.tracer.launch.program import program_name
    from overlapcheck.tracer.launch.record import Recording, RecordOptions, record_program

    trials, program = plan_trials(vary, command, env or ()), program_name(command)
    request = make_request(
        range_name=range_name,
        whole=whole,
        ignore=ignore,
        json=json,
        html=html or Path(program.removesuffix(".py") + ".sweep.html"),
        inputs=[Path(word) for word in command if word.endswith(".py") or word == command[0]],
    )
    request = with_step_at(request, step_at, range_name)
    capture = Capture(range_name=request.settings.range, skip=skip, steps=steps, step_at=step_at, stop=stop)
    keep, stdout = trace_keeper(traces), 2 if request.takes_stdout else None

    def record(trial: Trial) -> Recording:
        number = trials.index(trial) + 1
        tell(f"recording {printable(trial.label)} ({number} of {len(trials)})")
        how = RecordOptions(recorder.value, python, trial.environment, stdout, capture=capture)
        recording = record_program(trial.command, how)
        keep(recording.trace, f"{number}-" + re.sub(r"[^\w=.]+", "_", trial.label, flags=re.ASCII)[:100])
        return recording

    result = run_sweep(trials, record, request.settings)
    show(sweep_terminal_report(result), request)
    write_reports(request, json=lambda: sweep_json_report(result), html=lambda: sweep_html_report(result, program))
    raise typer.Exit(INTERRUPTED if result.interrupted else 0)
