from typing import Annotated

import typer

from overlapcheck.cli.run import PythonOption


def doctor(
    python: PythonOption = None,
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Measure this machine's pinned copy rates, for later predictions.")
    ] = False,
) -> None:
    """Say what this machine can record, and how to get what is missing."""
    from rich.table import Table
    from rich.text import Text

    from overlapcheck.cli.delivery import show, working
    from overlapcheck.reports.text import printable
    from overlapcheck.tracer.machine.checkup import check_up

    with working("Checking"):
        checkup = check_up(python, calibrate)
    table = Table(box=None, show_header=False, pad_edge=False)
    for fold in (False, False, True):
        table.add_column(no_wrap=not fold, overflow="fold")
    for check in checkup.checks:
        mark = Text("ok", "green") if check.passed else Text("missing", "yellow")
        table.add_row(Text(check.part, "bold"), mark, Text(printable(check.detail)))
    show(table)
    show(Text("\n" + checkup.conclusion))
