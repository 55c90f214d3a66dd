"""Ends a command cleanly, whatever stops it: a signal, the kernel's out-of-memory killer, or an abort in Polars.

A process cannot report its own abort or SIGKILL, or clean up after one. So a command that only reads traces runs in a
child process, and its small parent owns the temporary folder and says what happened.
"""

import ctypes
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import IO

from overlapcheck import atomic
from overlapcheck.cli.streams import divert_native_output, pass_on_native_output
from overlapcheck.errors import OverlapcheckError
from overlapcheck.exhaustion import MORE_MEMORY, OUT_OF_MEMORY, says_out_of_memory

_GRACE_S = 0.7
"""For the child to end its workers. Then it is killed, so that Ctrl-C acts within a second even in native code."""
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class Stopped(SystemExit):
    """Raised in place of a signal's default action, which would skip every `finally`."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


def _heeded(*names: str) -> list[signal.Signals]:
    """`nohup` and `&` have the process ignore some signals, and it must go on doing so."""
    numbers = [signal.Signals[name] for name in names if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


@contextmanager
def unwinding_on(*names: str) -> Iterator[None]:
    """The first of these signals unwinds the block, and later ones do not disturb that."""
    numbers = _heeded(*names)

    def stop(number: int, _frame: FrameType | None) -> None:
        for each in numbers:
            signal.signal(each, lambda *_: None)
        raise KeyboardInterrupt if number == signal.SIGINT else Stopped(number)

    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    except Stopped as stopped:
        _die_of(stopped.number)


def _die_of(number: int) -> None:
    """The caller sees the same status as if the signal had not been caught."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    sys.exit(128 + number)


def supervise(command: Callable[[], None]) -> None:
    """Call it before any thread starts. Both processes leave it by `SystemExit`, or the parent by an error."""
    if sys.platform == "win32":
        return command()
    stops = _heeded("SIGINT", "SIGTERM", "SIGHUP")
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, stops)  # until each process has its handlers
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignored, it would lose the child's status
    not_ours = _children()  # a shell leaves us those of `<(...)` and `>(...)`
    with ExitStack() as stack:
        try:
            _prctl(_PR_SET_CHILD_SUBREAPER, 1)
            held = stack.enter_context(_nameless_file())
            scratch = tempfile.mkdtemp(prefix="overlapcheck-")
            stack.callback(_clean_up, Path(scratch))
            child = os.fork()
        except OSError:  # a plain trace needs no temporary folder
            stack.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return command()
        if child == 0:
            stack.pop_all()  # the parent cleans up
            os.environ["TMPDIR"] = tempfile.tempdir = scratch
            atomic.draft_register = Path(scratch)
            _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
            sys.stderr = sys.__stderr__ = divert_native_output(held)  # type: ignore[misc, assignment]
            with unwinding_on("SIGINT", "SIGTERM", "SIGHUP"):
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                command()
            sys.exit()
        status, received = _wait(child, stops, mask)
        if received is not None or status < 0:
            _end_orphans(not_ours)
        held.seek(0)
        said = held.read()
    _conclude(status, received, said)


def _nameless_file() -> IO[bytes]:
    """In memory where that can be, since the disk may be full."""
    with suppress(AttributeError, OSError):
        return open(os.memfd_create("overlapcheck"), "r+b")  # type: ignore[attr-defined, unused-ignore]
    return tempfile.TemporaryFile()


def _clean_up(scratch: Path) -> None:
    for link in scratch.glob(".overlapcheck-*.part"):
        with suppress(OSError):
            link.readlink().unlink()
    shutil.rmtree(scratch, ignore_errors=True)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def _children() -> set[int]:
    try:
        return set(map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()))
    except OSError:
        return set()


def _end_orphans(not_ours: set[int]) -> None:
    """As a subreaper, this process inherits the workers of a child that was killed, and then their nsys."""
    while orphans := _children() - not_ours:
        for orphan in orphans:
            try:
                os.kill(orphan, signal.SIGKILL)
            except PermissionError:  # nsys under sudo
                not_ours.add(orphan)
            else:
                os.waitpid(orphan, 0)


def _wait(child: int, stops: list[signal.Signals], mask: set[int | signal.Signals]) -> tuple[int, int | None]:
    """Returns the exit status or minus the signal that ended the child, and the first signal that was passed on."""
    received: list[int] = []

    def forward(number: int, _frame: FrameType | None) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL if number == signal.SIGALRM else number)
        if not received:
            signal.setitimer(signal.ITIMER_REAL, _GRACE_S)
        received.append(number)

    for number in (*stops, signal.SIGALRM):
        signal.signal(number, forward)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for number in (*stops, signal.SIGALRM):
        signal.signal(number, signal.SIG_IGN)  # only the cleaning up is left
    return status, received[0] if received else None


def _conclude(status: int, received: int | None, said: bytes) -> None:
    if received == signal.SIGINT:
        raise KeyboardInterrupt
    if received is not None:
        _die_of(received)
    text = said.decode(errors="replace")
    if status != 0 and says_out_of_memory(text):
        raise OverlapcheckError(OUT_OF_MEMORY)
    pass_on_native_output(said)
    if status >= 0:
        sys.exit(status)
    if -status == signal.SIGKILL:
        raise OverlapcheckError(f"The analysis was killed, most likely for lack of memory. {MORE_MEMORY}")
    if -status in (signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE):
        _die_of(-status)
    cause = re.search(r"panicked at .*\n(.*)", text)
    raise RuntimeError(f"{signal.strsignal(-status)}{f': {cause[1]}' if cause else ''}")
