"""Finds out what this machine can record, by trying it in a process of its own."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overlapcheck.errors import RecordingError
from overlapcheck.tracer.cupti.decode import failure
from overlapcheck.tracer.cupti.launch import NO_COLLECTOR, NO_CUPTI, collector_path, cupti_environment
from overlapcheck.tracer.cupti.spool import Record, Spool, Status, read_spools
from overlapcheck.tracer.launch.capture import Capture

WITHOUT_A_GPU = (
    "Without a GPU, `overlapcheck analyze TRACE` diagnoses a recording made elsewhere, "
    "and `overlapcheck demo` shows an example."
)

_PROBE = Path(__file__).with_name("probe.py")
_LONGEST_PROBE_S = 120


@dataclass(frozen=True)
class Gpu:
    name: str
    copy_engines: int
    compute_capability: str


@dataclass(frozen=True)
class Machine:
    cuda_version: str | None
    """The newest CUDA that the driver supports; None without a driver."""
    gpus: tuple[Gpu, ...] = ()
    gpu_problem: str | None = None
    cupti: str | None = None
    """The CUPTI library that worked."""
    cupti_problem: str | None = None
    call_overhead_ns: int = 0


def examine(environment: Mapping[str, str], cupti: Sequence[str] | None) -> Machine:
    """Tries the driver in `environment`, and the collector too if CUPTI candidates are given."""
    collector, problem = collector_path(), None
    if collector is None:
        problem = NO_COLLECTOR
    elif environment.get("CUDA_INJECTION64_PATH"):
        problem = "another profiler is attached (CUDA_INJECTION64_PATH is set). Run without it"
    if collector is None or problem or cupti is None:
        return _machine(run_probe(environment), cupti_problem=problem)
    with spool_folder() as folder:
        facts = run_probe(
            {**environment, **cupti_environment(collector, cupti, folder, Capture(profiler_api=True))}, True
        )
        spools = read_spools(folder)
    if facts.get("crashed"):
        problem = "a trial run under CUPTI crashed or hung. Set OVERLAPCHECK_CUPTI to a libcupti that suits the driver"
        return _machine(run_probe(environment), cupti_problem=problem)
    if problem := _cupti_problem(spools, launched="traced_launch_ns" in facts):
        return _machine(facts, cupti_problem=problem)
    used = next((note.text for spool in spools for note in spool.noted("cupti")), None)
    overhead_ns = max(0, facts.get("traced_launch_ns", 0) - facts.get("bare_launch_ns", 0))
    return _machine(facts, cupti=used, call_overhead_ns=overhead_ns)


@contextmanager
def spool_folder() -> Iterator[Path]:
    """A private folder for raw records."""
    try:
        folder = tempfile.TemporaryDirectory(prefix="overlapcheck-", ignore_cleanup_errors=True)
    except OSError as problem:
        raise RecordingError(
            f"Cannot create a temporary folder: {problem.strerror}. Set TMPDIR to a writable folder with free space."
        ) from problem
    with folder as name:
        yield Path(name)


def _cupti_problem(spools: Sequence[Spool], launched: bool) -> str | None:
    if problem := failure(spools):
        remedy = NO_CUPTI if "no CUPTI" in problem else "Stop any other profiler, and check that the driver allows them"
        return f"{problem}. {remedy}"
    if any(spool.status == Status.NO_SPACE for spool in spools):
        return "the temporary folder is full. Set TMPDIR to a folder with free space"
    if not spools:
        return "the driver did not load the collector. Reinstall overlapcheck on this machine"
    if launched and all(spool.tables[Record.OP].is_empty() for spool in spools):
        return "CUPTI reported no kernel in a trial run, as on some virtual GPUs. Ask for profiling to be enabled"
    return None


def _machine(facts: Mapping[str, Any], **cupti: Any) -> Machine:
    version = facts.get("version")
    gpus = tuple(Gpu(**device) for device in facts.get("devices", ()))
    problem = None
    if facts.get("crashed") and not gpus:
        problem = "The NVIDIA driver crashed or hung when asked for its GPUs."
    elif version is None:
        problem = "No NVIDIA driver is installed (libcuda.so.1 was not found)."
    elif not gpus:
        problem = f"The NVIDIA driver finds no usable GPU ({facts.get('error', 'it lists none')})."
    return Machine(f"{version // 1000}.{version % 1000 // 10}" if version else None, gpus, problem, **cupti)


def run_probe(environment: Mapping[str, str], launch: bool = False) -> dict[str, Any]:
    try:
        answer = subprocess.run(
            [sys.executable, "-I", "-S", _PROBE, *(["launch"] if launch else [])],
            env={name: value for name, value in environment.items() if name != "CUDA_LAUNCH_BLOCKING"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LONGEST_PROBE_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return {"crashed": True}
    facts: dict[str, Any] = {"crashed": answer.returncode != 0}
    for line in answer.stdout.splitlines():
        if line.startswith(b"{"):
            facts.update(json.loads(line))
    return facts
