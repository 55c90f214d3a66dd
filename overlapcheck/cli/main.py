"""The `overlapcheck` command: registers each subcommand, and turns errors into a message and an exit status."""

import errno
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from overlapcheck import __version__
from overlapcheck.cli.analyze import analyze
from overlapcheck.cli.demo import demo
from overlapcheck.cli.diff import diff
from overlapcheck.cli.doctor import doctor
from overlapcheck.cli.explain import explain
from overlapcheck.cli.export import export
from overlapcheck.cli.lab import lab
from overlapcheck.cli.run import PROGRAM_OWNS_ITS_OPTIONS, run
from overlapcheck.cli.streams import open_closed_streams, tell
from overlapcheck.cli.supervisor import supervise, unwinding_on
from overlapcheck.cli.sweep import sweep
from overlapcheck.errors import OverlapcheckError
from overlapcheck.exhaustion import DISK_FULL, OUT_OF_MEMORY, lacks_disk, lacks_memory
from overlapcheck.reports.text import printable

BAD_INPUT_OR_FAULT = 2
INTERRUPTED = 130
_SUPERVISED = ("analyze", "diff", "export")
"""The others start the user's program, which must get the signals and the standard error that it would without us."""

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command(context_settings=PROGRAM_OWNS_ITS_OPTIONS)(run)
app.command()(analyze)
app.command()(demo)
app.command()(diff)
app.command(context_settings=PROGRAM_OWNS_ITS_OPTIONS)(sweep)
app.command()(lab)
app.command()(doctor)
app.command()(explain)
app.command()(export)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"overlapcheck {__version__}")
        raise typer.Exit


@app.callback()
def _overlapcheck(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Says why CUDA copies and kernels do not overlap, which line to change, and what the change wins.

    Exit status: 0 done, 1 a gate failed, 2 bad input or a fault in overlapcheck.
    """


def main(arguments: list[str] | None = None) -> None:
    """With `arguments`, the process is the caller's, and its signals are left alone."""

    def command() -> None:
        with _errors_explained():
            app(args=arguments, prog_name="overlapcheck")

    open_closed_streams()
    if arguments is not None:
        return command()
    with _errors_explained(), unwinding_on("SIGTERM", "SIGHUP"):
        if sys.argv[1:] and sys.argv[1] in _SUPERVISED and not os.environ.get("OVERLAPCHECK_DEBUG"):
            supervise(command)
        else:
            command()


@contextmanager
def _errors_explained() -> Iterator[None]:
    try:
        yield
    except SystemExit:
        raise
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OverlapcheckError as problem:
        tell(str(problem))
        sys.exit(BAD_INPUT_OR_FAULT)
    except BaseException as fault:  # a panic inside Polars is no Exception
        _report_fault(fault)
        sys.exit(BAD_INPUT_OR_FAULT)


def _report_fault(fault: BaseException) -> None:
    if os.environ.get("OVERLAPCHECK_DEBUG"):
        tell("".join(traceback.format_exception(fault)))
    what = printable(f"{type(fault).__name__}: {fault}".partition("\n")[0])
    tell(
        _not_our_fault(fault)
        or f"a fault in overlapcheck {__version__} itself ({what}). "
        "Please report it, with the traceback that OVERLAPCHECK_DEBUG=1 prints."
    )


def _not_our_fault(fault: BaseException) -> str | None:
    """The machine can fail any step, so these are caught here as well as where they are likely."""
    if lacks_memory(fault):
        return OUT_OF_MEMORY
    if lacks_disk(fault):
        return DISK_FULL
    if isinstance(fault, OSError) and fault.errno == errno.ELOOP:
        return f"{fault.filename or 'A path'} leads into a loop of symbolic links. Mend the link, or use another path."
    if isinstance(fault, UnicodeEncodeError) and "surrogates" in fault.reason:
        return f"The path or name {printable(fault.object[:200])} is not UTF-8. Rename the file or its folder."
    return None
