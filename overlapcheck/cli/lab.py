import os
from pathlib import Path
from typing import Annotated

import typer

from overlapcheck.cli import options
from overlapcheck.cli.run import PythonOption, RecorderName, RecorderOption
from overlapcheck.cli.streams import tell
from overlapcheck.cli.trace_folder import TracesOption, trace_keeper


def lab(
    recorded: Annotated[bool, typer.Option("--recorded", help="Show the bundled recordings and run nothing.")] = False,
    traces: TracesOption = None,
    recorder: RecorderOption = RecorderName.AUTO,
    python: PythonOption = None,
    json: options.JsonOption = None,
    html: options.HtmlOption = None,
) -> None:
    """Run the bundled workloads on this GPU, as a guided tour.

    It goes from no overlap to a CUDA graph, and writes one report. It needs PyCUDA and nvcc. With no GPU, it shows
    bundled recordings of the same workloads.
    """
    from dataclasses import replace

    from overlapcheck.cli.delivery import make_request, show, write_reports
    from overlapcheck.reports.series.html import lab_html_report
    from overlapcheck.reports.series.lab import lab_json_report, lab_terminal_report
    from overlapcheck.studies.lab import bundled_trace, run_lab, stage_recorder
    from overlapcheck.studies.results.lab import Stage
    from overlapcheck.trace.model import Trace
    from overlapcheck.tracer.launch.record import RecordOptions
    from overlapcheck.tracer.machine.machine import examine

    request = make_request(range_name="step", json=json, html=html or Path("lab.overlap.html"))
    settings = replace(request.settings, ignore=frozenset())  # the project's ignores are about its own program
    keep = trace_keeper(traces)
    because = "`overlapcheck lab` measures yours." if recorded else examine(os.environ, None).gpu_problem
    if because:
        result = run_lab(
            lambda stage: keep(bundled_trace(stage), stage.name), replace(settings, calibrations={}), because
        )
    else:
        with stage_recorder(RecordOptions(recorder.value, python, stdout=2)) as record:

            def trace_of(stage: Stage) -> Trace:
                tell(f"recording {stage.command}")
                return keep(record(stage), stage.name)

            result = run_lab(trace_of, settings)
    show(lab_terminal_report(result), request)
    write_reports(request, json=lambda: lab_json_report(result), html=lambda: lab_html_report(result))
