"""Keeps the exit status and the messages right, whatever standard output and standard error are connected to."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from typing import IO, TextIO

from overlapcheck.errors import OverlapcheckError
from overlapcheck.reports.text import printable_lines

_STANDARD_ERROR = 2
_RUST_REPORT = re.compile(rb"\n?(thread '.*' .*panicked at|memory allocation of \d+ bytes failed)")


def open_closed_streams() -> None:
    """Python leaves a stream as None where the caller closed it, as `>&-` does."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115


def tell(message: str) -> None:
    """Prints on standard error, where a failure has nowhere left to be reported."""
    with suppress(OverlapcheckError), reader_may_leave(sys.stderr):
        print("overlapcheck:", "\n".join(printable_lines(message)), file=sys.stderr, flush=True)


@contextmanager
def reader_may_leave(stream: TextIO) -> Iterator[None]:
    """`| head` must change neither the files written nor the exit status."""
    try:
        yield
    except OSError as problem:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Python flushes it again at exit
        if not isinstance(problem, BrokenPipeError):
            raise OverlapcheckError(f"Cannot write the output: {problem.strerror}. Send it elsewhere.") from problem


def divert_native_output(held: IO[bytes]) -> TextIO:
    """Sends what native code writes to standard error to `held`. Returns the real standard error, for Python's use."""
    encoding = getattr(sys.__stderr__, "encoding", None)
    real = open(os.dup(_STANDARD_ERROR), "w", 1, encoding, "backslashreplace")  # noqa: SIM115
    os.dup2(held.fileno(), _STANDARD_ERROR)
    return real


def pass_on_native_output(said: bytes) -> None:
    """Polars prints a Rust backtrace before it raises. That is dropped, since the error gets a message of its own."""
    if not os.environ.get("OVERLAPCHECK_DEBUG"):
        said = _RUST_REPORT.split(said, maxsplit=1)[0]
    with suppress(OSError):
        os.write(_STANDARD_ERROR, said)


@contextmanager
def panics_unprinted() -> Iterator[None]:
    """Holds back native output during the block, unless a supervisor does. Python's own output is not held."""
    import tempfile

    with ExitStack() as stack:
        held = real = None
        with suppress(OSError):
            if sys.__stderr__ is not None and sys.__stderr__.fileno() == _STANDARD_ERROR:
                held = stack.enter_context(tempfile.TemporaryFile())
                real = stack.enter_context(divert_native_output(held))
        if held is None or real is None:
            yield
            return
        if sys.stderr is sys.__stderr__:
            stack.enter_context(redirect_stderr(real))
        try:
            yield
        finally:
            os.dup2(real.fileno(), _STANDARD_ERROR)
            held.seek(0)
            pass_on_native_output(held.read())
