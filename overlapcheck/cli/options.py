"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Gate(StrEnum):
    """The severities, repeated here so that `--help` need not import the analyzers."""

    NOTE = "note"
    WARNING = "warning"
    ERROR = "error"


RangeOption = Annotated[
    str | None,
    typer.Option(
        "--range", metavar="NAME", help="The NVTX range or PyTorch annotation that marks one step; * matches any text."
    ),
]
WholeOption = Annotated[bool, typer.Option("--whole", help="Judge the entire trace, start-up included.")]
KindOption = Annotated[
    int, typer.Option("--kind", min=1, metavar="N", help="Where the steps are of several kinds, the one to report on.")
]
AllStepsOption = Annotated[
    bool, typer.Option("--all-steps", help="Price every step of a long window, not a stretch that stands for them.")
]
IgnoreOption = Annotated[
    list[str] | None,
    typer.Option("--ignore", metavar="RULE", help="Leave a rule out of the findings and the prediction. Repeatable."),
]
JsonOption = Annotated[
    Path | None,
    typer.Option("--json", metavar="FILE|-", help="Write the result as JSON; - is standard output."),
]
HtmlOption = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Write the report as one offline HTML file.")
]
MarkdownOption = Annotated[
    Path | None,
    typer.Option("--markdown", metavar="FILE|-", help="Write Markdown for a pull request; - is standard output."),
]
FailOnOption = Annotated[
    Gate | None,
    typer.Option("--fail-on", help="Exit 1 on a finding this severe or worse, or on an inconclusive trace."),
]
VerboseOption = Annotated[
    bool, typer.Option("--verbose", "-v", help="Print every finding in full, and each engine's idle time by cause.")
]
NsysOption = Annotated[
    Path | None,
    typer.Option(
        "--nsys", metavar="FILE", help="The nsys that reads .nsys-rep files, where it is not found by itself."
    ),
]
NcuOption = Annotated[
    Path | None,
    typer.Option("--ncu", metavar="FILE", help="Nsight Compute's CSV for the same program, to check memory accesses."),
]
