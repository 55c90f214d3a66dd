from pathlib import Path
from typing import Annotated

import typer

from overlapcheck.cli import options
from overlapcheck.cli.allocators import spare_memory
from overlapcheck.errors import OverlapcheckError


def analyze(
    traces: Annotated[  # Typer's own check would lose every rank to one unreadable file
        list[Path],
        typer.Argument(
            metavar="TRACE", readable=False, help="Trace files, a folder, zip or tar of them, or - for standard input."
        ),
    ],
    range_name: options.RangeOption = None,
    whole: options.WholeOption = False,
    kind: options.KindOption = 1,
    all_steps: options.AllStepsOption = False,
    ignore: options.IgnoreOption = None,
    json: options.JsonOption = None,
    html: options.HtmlOption = None,
    markdown: options.MarkdownOption = None,
    fail_on: options.FailOnOption = None,
    verbose: options.VerboseOption = False,
    nsys: options.NsysOption = None,
    ncu: options.NcuOption = None,
    rank: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Of a trace that holds several ranks, report on this one alone."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="How many ranks to diagnose at once here. Default: one a core, up to 16."
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Diagnose the ranks on the Dask cluster of this scheduler.")
    ] = None,
) -> None:
    """Diagnose a recording, an nsys export or a PyTorch profiler trace.

    Several traces, or a folder of them, are the ranks of one job. So are the processes of one trace of a job.
    """
    # Parsing JSON and building a page both free much, and set the peak of memory.
    spare_memory(tightly=html is not None or any(".json" in trace.name for trace in traces))

    from overlapcheck.cli.delivery import make_request
    from overlapcheck.cli.ranks import deliver_job, deliver_trace, one_rank
    from overlapcheck.tracer.importers.ncu import with_counters
    from overlapcheck.tracer.inputs import opened_inputs
    from overlapcheck.tracer.load import load_ncu, load_trace, noting_skipped

    with opened_inputs(traces, unpack=scheduler is None) as inputs:
        files = [Path(inputs.in_users_terms(str(path))) for group in inputs.traces for path in group]
        request = make_request(
            range_name=range_name,
            whole=whole,
            kind=kind,
            all_steps=all_steps,
            ignore=ignore,
            json=json,
            html=html,
            markdown=markdown,
            fail_on=fail_on,
            verbose=verbose,
            inputs=[*files, *traces, *([ncu] if ncu else [])],
        )
        if len(inputs.traces) > 1 or scheduler is not None:
            if ncu:
                raise OverlapcheckError(
                    "--ncu goes with one trace. Analyze the rank that it was measured on by itself."
                )
            if rank is not None:
                raise OverlapcheckError("--rank goes with one trace. Analyze the file that holds that rank.")
            raise typer.Exit(deliver_job(inputs, request, nsys, scheduler, workers))
        launches = load_ncu(ncu) if ncu else None
        trace = noting_skipped(load_trace(inputs.traces[0], nsys=nsys), inputs.skipped)
    trace = with_counters(trace, launches, str(ncu)) if launches else trace
    raise typer.Exit(deliver_trace(trace if rank is None else one_rank(trace, rank), request, str(files[0])))
