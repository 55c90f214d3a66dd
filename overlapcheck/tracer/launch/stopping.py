"""Ends a program whose capture is over. collector/record/stop.c is the other side, in each recorded process."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from overlapcheck.tracer.launch.program import starts_ranks

WAIT_FOR_OTHERS_S = 5.0
"""Ranks finish within a step of each other. A helper process that uses the GPU may never count a step."""
ESCALATION = ((10.0, signal.SIGTERM), (15.0, signal.SIGKILL))
"""For what still runs this long after it was asked to leave: a thread that never ends, or a rank in a collective."""


class Stopper:
    def __init__(self, folder: Path, now_s: Callable[[], float] = time.monotonic) -> None:
        self._folder, self._now_s = folder, now_s
        self._done: set[int] = set()
        self._last_done_s = 0.0
        self._asked_s: float | None = None
        self._processes: set[tuple[int, str]] = set()
        self._escalation = list(ESCALATION)

    @property
    def has_stopped_it(self) -> bool:
        return self._asked_s is not None

    def poll(self, program: int, is_running: bool) -> bool:
        """Returns whether a process that was asked to leave is still there."""
        if self._asked_s is None:
            if is_running and self._all_are_done():
                self._ask(program)
            return self.has_stopped_it
        self._processes = {(pid, born) for pid, born in self._processes if _status(pid)[1] == born}
        if self._escalation and self._now_s() - self._asked_s > self._escalation[0][0]:
            _send(self._escalation.pop(0)[1], (pid for pid, _ in self._processes))
        return bool(self._processes and self._escalation)

    def _announced(self, state: str) -> set[int]:
        return {int(file.stem) for file in self._folder.glob(f"*.{state}")}

    def _all_are_done(self) -> bool:
        done, working = self._announced("done"), self._announced("working")
        if done != self._done:
            self._done, self._last_done_s = done, self._now_s()
        return bool(done) and (working <= done or self._now_s() - self._last_done_s > WAIT_FOR_OTHERS_S)

    def _ask(self, program: int) -> None:
        statuses = {int(entry): _status(int(entry)) for entry in os.listdir("/proc") if entry.isdecimal()}
        family = [program]
        for member in family:
            family += [pid for pid, (parent, _) in statuses.items() if parent == member]
        self._processes = {(pid, born) for pid in family if (born := _status(pid)[1])}
        above: set[int] = set()
        for pid in self._done.intersection(family):
            while pid != program:
                above.add(pid := statuses[pid][0])
        above -= self._announced("working")
        # A script would take the early end for success, and go on to evaluate or publish a half-trained model.
        _send(signal.SIGTERM, (pid for pid in family if pid in above and not _starts_ranks(pid)))
        (self._folder / "stop").touch()
        self._asked_s = self._now_s()


def _status(pid: int) -> tuple[int, str | None]:
    """The parent, and the time of birth that tells a process from a later one of its number, or None if it ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
        return int(fields[1]), None if fields[0] in "ZX" else fields[19]
    except (OSError, IndexError):
        return 0, None


def _starts_ranks(pid: int) -> bool:
    """Such a launcher ends quietly with its workers, and prints a traceback if it is signalled."""
    try:
        words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
    except OSError:
        return False
    return starts_ranks(words)


def _send(number: int, pids: Iterable[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
