"""Records a block of the running program, by loading the collector into it."""

import ctypes
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from overlapcheck.errors import RecordingError
from overlapcheck.trace.model import Trace
from overlapcheck.tracer.cupti.decode import decode_spools, failure
from overlapcheck.tracer.cupti.launch import NO_COLLECTOR, NO_CUPTI, collector_path, cupti_candidates
from overlapcheck.tracer.cupti.spool import read_spools
from overlapcheck.tracer.machine.machine import WITHOUT_A_GPU, spool_folder

_ALREADY_RECORDING, _FAILED = 1, 2


class RecordedBlock:
    """Holds the trace once the block has ended."""

    def __init__(self) -> None:
        self._trace: Trace | None = None

    @property
    def trace(self) -> Trace:
        if self._trace is None:
            raise RecordingError("The block is still being recorded. Read the result after the `with` statement.")
        return self._trace


@contextmanager
def record_block() -> Iterator[RecordedBlock]:
    """Records every thread of this process. On leaving, it waits for the GPU work that the block submitted."""
    path = _usable_collector()
    collector, block, incomplete = ctypes.CDLL(str(path)), RecordedBlock(), None
    with spool_folder() as folder, _variable("NVTX_INJECTION64_PATH", str(path)):
        _begin(collector, folder)
        try:
            with _nvtx_package_connected(collector):
                yield block
        except BaseException as problem:
            incomplete = f"the block raised {type(problem).__name__}"
            raise
        finally:
            collector.overlapcheck_end()
            trace = decode_spools(read_spools(folder), Path.cwd())
            script = os.path.basename(getattr(sys.modules.get("__main__"), "__file__", None) or "") or None
            info = dataclasses.replace(trace.info, program=script, incomplete=incomplete or trace.info.incomplete)
            block._trace = dataclasses.replace(trace, info=info)


def _usable_collector() -> Path:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise RecordingError(f"No NVIDIA driver is installed, and recording needs a GPU. {WITHOUT_A_GPU}") from None
    path = collector_path()
    if path is None:
        raise RecordingError(f"Cannot record: {NO_COLLECTOR}.")
    return path


def _begin(collector: ctypes.CDLL, folder: Path) -> None:
    outcome = collector.overlapcheck_begin(os.fsencode(folder), os.fsencode(":".join(cupti_candidates(os.environ))))
    if outcome == _ALREADY_RECORDING:
        raise RecordingError("This process is already being recorded. Use one record() at a time, outside `run`.")
    if outcome == _FAILED:
        problem = failure(read_spools(folder)) or "the temporary folder is full"
        remedy = NO_CUPTI if "no CUPTI" in problem else "Record in a process where no other profiler has been started"
        raise RecordingError(f"Cannot record: {problem}. {remedy}.")


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    if name in os.environ:
        yield
        return
    os.environ[name] = value
    try:
        yield
    finally:
        os.environ.pop(name, None)


@contextmanager
def _nvtx_package_connected(collector: ctypes.CDLL) -> Iterator[None]:
    """If the `nvtx` package found no tool on its first use, it never calls NVTX again. Its ranges are rerouted."""
    nvtx = sys.modules.get("nvtx")
    if nvtx is None or not nvtx.enabled() or type(getattr(nvtx, "get_domain", str)()).__name__ != "DummyDomain":
        yield
        return

    def push(message: str | None = None, color: object = None, domain: str | None = None, *_: Any, **__: Any) -> None:
        collector.overlapcheck_push(domain and domain.encode(), message and str(message).encode(errors="replace"))

    def pop(domain: str | None = None) -> None:
        collector.overlapcheck_pop(domain and domain.encode())

    def enter(annotation: Any) -> Any:
        push(*annotation.init_args)
        return annotation

    stand_ins: list[tuple[object, str, Callable[..., Any]]] = [
        (nvtx, "push_range", push),
        (nvtx, "pop_range", pop),
        (nvtx.annotate, "__enter__", enter),
        (nvtx.annotate, "__exit__", lambda annotation, *_: pop(annotation.init_args[2])),
    ]
    with ExitStack() as patches:
        for owner, name, stand_in in stand_ins:
            patches.enter_context(mock.patch.object(owner, name, stand_in))
        yield
