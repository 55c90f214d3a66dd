"""Starts the user's program as their shell would, and passes signals on to it."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from overlapcheck.errors import RecordingError

_PYTHON_NAME = re.compile(r"python[\d.]*t?")
_LAUNCHER = re.compile(r"python[\d.]*t?|torchrun|accelerate|deepspeed|mpirun|mpiexec|srun|uv|env")
_RANK_LAUNCHER = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|accelerate|deepspeed(\.launcher\.launch)?|mpirun|mpiexec|prterun|srun|uv"
)
_POLL_S = 0.05
_STOPPING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_FORWARDED = (*_STOPPING, "SIGUSR1", "SIGUSR2")


def users_python(chosen: str | Path | None, environment: Mapping[str, str]) -> str:
    """`--python`, else the active environment's, else the one that overlapcheck was installed into."""
    path = environment.get("PATH")
    if chosen:
        inside = Path(chosen, "bin", "python")
        if found := shutil.which(str(inside if inside.is_file() else chosen), path=path):
            return found
        raise RecordingError(f"--python {chosen} is not a program that can be run. Give the path of an interpreter.")
    active = [environment.get("VIRTUAL_ENV")]
    # conda activates its base environment in every shell, which says nothing of what the user wants.
    if environment.get("CONDA_DEFAULT_ENV") != "base" or sys.prefix == sys.base_prefix:
        active.append(environment.get("CONDA_PREFIX"))
    for prefix in filter(None, active):
        if found := shutil.which(os.path.join(prefix, "bin", "python")):
            return found
    isolated = any(Path(sys.prefix, mark).exists() for mark in ("pipx_metadata.json", "uv-receipt.toml"))
    return (isolated and shutil.which("python3", path=path)) or sys.executable


def full_command(command: Sequence[str], python: str, replace_python: bool, path: str | None) -> list[str]:
    """A script, or `-m module`, gets the interpreter put in front. Anything else is run as it is."""
    if not command:
        raise RecordingError("Name the program to record, as in `overlapcheck run pipeline.py`.")
    first, *arguments = command
    if first.endswith(".py") and not os.path.isfile(first) and not shutil.which(first, path=path):
        raise RecordingError(f"{first} does not exist. Check the path.")
    if first == "-m" or (first.endswith(".py") and os.path.isfile(first)):
        return [python, *command]
    if replace_python and _PYTHON_NAME.fullmatch(first):
        return [python, *arguments]
    if shutil.which(first, path=path):
        return list(command)
    if shutil.which(os.path.join(".", first)):
        return [os.path.join(".", first), *arguments]
    why = "is not executable. Check its permissions" if os.path.exists(first) else "was not found. Check the name"
    raise RecordingError(f"{first} {why}.")


def interpreter_of(command: Sequence[str], fallback: str, path: str | None) -> str:
    """The Python that `command` will run, as far as can be told beforehand."""
    program = Path(shutil.which(command[0], path=path) or command[0])
    if _PYTHON_NAME.fullmatch(program.name):
        return str(program)
    beside = program.with_name("python")  # torchrun, accelerate and the like are installed next to theirs
    return str(beside) if beside.is_file() and program.parent not in (Path("/bin"), Path("/usr/bin")) else fallback


def program_name(command: Sequence[str]) -> str:
    """What the user thinks of as the program: the script or module rather than its interpreter or launcher."""
    if not command:
        return "program"
    first = os.path.basename(command[0])
    if "/" in command[0] and not _LAUNCHER.fullmatch(first):
        return first
    script = next((word for word in command if word.endswith(".py")), first)
    if "-m" in command[:-1] and script == first and (first == "-m" or _LAUNCHER.fullmatch(first)):
        return command[command.index("-m") + 1]
    return os.path.basename(script)


def starts_ranks(command: Sequence[str]) -> bool:
    """Whether all that this command does is to run workers and wait for them."""
    words = [os.path.basename(word) for word in command]
    if words and _PYTHON_NAME.fullmatch(words[0]):
        words = [word for word in words[1:] if not word.startswith("-")]
    return bool(words) and _RANK_LAUNCHER.fullmatch(words[0]) is not None


def run_to_end(
    command: Sequence[str],
    environment: Mapping[str, str],
    stdout: int | None,
    stdin: int | None = None,
    stderr: int | None = None,
    on_stop: Callable[[], None] = lambda: None,
    supervise: Callable[[int, bool], bool] | None = None,
) -> int:
    """Returns the exit status, or minus the signal that ended the program.

    `on_stop` is called at each signal that asks the program to stop. The status hides one that the program handles.
    `supervise` is called many times a second with the program's pid and whether it runs, and after its end for as long
    as it returns true.
    """
    children: list[subprocess.Popen[bytes]] = []
    with _signals_forwarded(children, on_stop):
        try:
            children.append(
                subprocess.Popen(command, env=environment, stdin=stdin, stdout=stdout, stderr=stderr, close_fds=False)
            )
        except OSError as problem:
            raise RecordingError(f"Cannot start {command[0]}: {problem.strerror}. Check that it runs.") from problem
        with children[0] as child:
            while child.returncode is None:
                # A timeout makes this poll. A signal that another thread takes would never end a blocking wait.
                with suppress(subprocess.TimeoutExpired):
                    child.wait(timeout=_POLL_S)
                if supervise:
                    supervise(child.pid, child.returncode is None)
            while supervise and supervise(child.pid, False):
                time.sleep(_POLL_S)
            return child.returncode


@contextmanager
def _signals_forwarded(children: Sequence[subprocess.Popen[bytes]], on_stop: Callable[[], None]) -> Iterator[None]:
    """A signal sent to the whole process group, as Ctrl-C is, has reached the program already and must not go twice."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [number for name in _FORWARDED if signal.getsignal(number := signal.Signals[name]) != signal.SIG_IGN]
    witness = _Witness(numbers)

    def forward(number: int, _frame: FrameType | None) -> None:
        if signal.Signals(number).name in _STOPPING:
            on_stop()
        if not witness.also_got(number):
            for child in children:
                with suppress(ProcessLookupError):
                    os.kill(child.pid, number)

    before = {number: signal.signal(number, forward) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        witness.dismiss()


class _Witness:
    """An idle process in this process group. It blocks the signals, so those sent to the group stay pending in it."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self._numbers = numbers
        self._summon()

    def _summon(self) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)
        try:
            idle = [sys.executable, "-I", "-S", "-c", "import os; os.read(0, 1)"]
            self._process = subprocess.Popen(idle, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def also_got(self, number: int) -> bool:
        status = ""
        with suppress(OSError):
            status = Path(f"/proc/{self._process.pid}/status").read_text()
        pending = re.search(r"ShdPnd:\s*([0-9a-f]+)", status)
        if not pending:  # no /proc to ask: only a terminal is known to signal the group
            return number in (signal.SIGINT, signal.SIGQUIT) and os.isatty(0)
        if not int(pending[1], 16) >> (number - 1) & 1:
            return False
        self.dismiss()
        self._summon()
        return True

    def dismiss(self) -> None:
        with self._process:
            self._process.kill()
