"""Diagnoses each file of a job in a process of its own, on this machine or on a Dask cluster."""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from overlapcheck.analyzers.diagnose_ranks import diagnose_ranks
from overlapcheck.analyzers.jobs.rank import Failure, Rank
from overlapcheck.analyzers.settings import Settings
from overlapcheck.errors import OverlapcheckError
from overlapcheck.exhaustion import lacks_memory
from overlapcheck.tracer.load import load_trace

CONNECT_TIMEOUT_S = 10
NO_WORKER_TIMEOUT_S = 60
_MOST_DEFAULT_WORKERS = 16
_POLL_S = 1
_GRACE_S = 0.5
"""For the workers to end their nsys and remove their copies. One that takes longer is deep in native code."""


@dataclass(frozen=True)
class Task:
    name: str
    paths: tuple[str, ...]
    settings: Settings
    nsys: str | None


Outcome = tuple[Rank, ...] | Failure
"""The ranks in a task's trace."""


def run_tasks(
    tasks: Sequence[Task], scheduler: str | None, workers: int | None, on_outcome: Callable[[], None] = lambda: None
) -> list[Outcome]:
    """In the order of the tasks. With `workers` 0, this process does the work."""
    if scheduler:
        running = _on_cluster(tasks, scheduler)
    else:
        running = _in_processes(tasks, workers) if workers != 0 else (pair for pair in enumerate(map(_diagnose, tasks)))
    outcomes: dict[int, Outcome] = {}
    with contextlib.closing(running) as arriving:
        for index, outcome in arriving:
            outcomes[index] = outcome
            on_outcome()
    return [outcomes[index] for index in sorted(outcomes)]


def _diagnose(task: Task) -> Outcome:
    try:
        return tuple(rank for rank, _ in diagnose_ranks(load_trace(task.paths, task.nsys), task.settings, task.name))
    except OverlapcheckError as problem:
        return Failure(task.name, str(problem))
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as fault:  # a panic inside Polars is no Exception
        if lacks_memory(fault):
            return Failure(task.name, "Its worker ran out of memory. Try again with fewer --workers.")
        return Failure(
            task.name, f"A fault in overlapcheck itself ({_brief(fault)}). Analyze this file alone for more."
        )


def _brief(fault: BaseException) -> str:
    return f"{type(fault).__name__}: {fault}".partition("\n")[0][:200]


def _serve(parent: Connection, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # which unwinds, where the default would leave things behind
    os.environ.setdefault("POLARS_MAX_THREADS", str(threads))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the parent reports each failure; Polars would add a backtrace
    with contextlib.suppress(EOFError, OSError):
        while True:
            parent.send(_diagnose(parent.recv()))


def _in_processes(tasks: Sequence[Task], workers: int | None) -> Generator[tuple[int, Outcome]]:
    """Each worker has its own pipe: in a shared pool, one that is killed takes the others' work with it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = min(workers or min(cores, _MOST_DEFAULT_WORKERS), len(tasks))
    context = multiprocessing.get_context("spawn")  # Polars' threads do not survive a fork
    waiting, idle = deque(enumerate(tasks)), deque[Any]()
    busy: dict[Any, int] = {}
    processes: dict[Any, BaseProcess] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < count:
                if not idle:
                    ours, theirs = context.Pipe()
                    process = context.Process(target=_serve, args=(theirs, max(cores // count, 1)), daemon=True)
                    processes[ours] = process
                    _start(process)
                    theirs.close()
                    idle.append(ours)
                pipe, (index, task) = idle.popleft(), waiting.popleft()
                busy[pipe] = index
                with contextlib.suppress(OSError):  # the loss shows when its answer is read
                    pipe.send(task)
            ready: list[Any] = wait(list(busy))
            for pipe in ready:
                index = busy.pop(pipe)
                try:
                    outcome = pipe.recv()
                    idle.append(pipe)
                except (EOFError, OSError):
                    reason = "Its worker was killed, perhaps for lack of memory. Try again with fewer --workers."
                    outcome = Failure(tasks[index].name, reason)
                yield index, outcome
    finally:
        _end(processes.values())
        for pipe in processes:
            pipe.close()


def _start(process: BaseProcess) -> None:
    """A worker inherits the blocked signal, so a Ctrl-C during its imports prints no traceback."""
    if sys.platform == "win32":
        return process.start()
    resource_tracker.ensure_running()  # starting it unblocks the signal
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _end(processes: Iterable[BaseProcess]) -> None:
    running = [process for process in processes if process.is_alive()]
    for process in running:
        process.terminate()
    deadline = time.monotonic() + _GRACE_S
    for process in running:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as problem:
        raise OverlapcheckError("--scheduler needs Dask. Run `pip install 'overlapcheck[dask]'`.") from problem
    try:
        return Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, RuntimeError) as problem:
        raise OverlapcheckError(
            f"No Dask scheduler answers at {address} ({_brief(problem)}). "
            "Pass the address that `dask scheduler` printed, such as tcp://HOST:8786."
        ) from problem


def _on_cluster(tasks: Sequence[Task], address: str) -> Generator[tuple[int, Outcome]]:
    """Dask gives a lost worker's ranks to the others. Only a cluster left with none ends the wait."""
    with _connect(address) as client:
        futures = {client.submit(_diagnose, task, pure=False): index for index, task in enumerate(tasks)}
        staffed_at = checked_at = time.monotonic()
        while futures and checked_at - staffed_at < NO_WORKER_TIMEOUT_S:
            for future in [future for future in futures if future.done()]:
                index = futures.pop(future)
                try:
                    outcome = future.result(timeout=NO_WORKER_TIMEOUT_S)
                except Exception as fault:
                    reason = f"The cluster gave no result ({_brief(fault)}). Check the workers' logs and memory."
                    outcome = Failure(tasks[index].name, reason)
                yield index, outcome
            time.sleep(_POLL_S / 50)
            if time.monotonic() - checked_at > _POLL_S:
                checked_at = time.monotonic()
                with contextlib.suppress(Exception):  # a lost scheduler has no workers
                    staffed_at = checked_at if client.nthreads() else staffed_at
        for index in futures.values():
            reason = f"The cluster had no worker for {NO_WORKER_TIMEOUT_S} s. Start one with `dask worker {address}`."
            yield index, Failure(tasks[index].name, reason)
