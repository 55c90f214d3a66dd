"""What `doctor` reports: each part that recording uses, and the remedy where one is missing."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from overlapcheck.errors import RecordingError
from overlapcheck.trace.calibration import Calibration
from overlapcheck.tracer.cupti.launch import NO_COLLECTOR, collector_path, cupti_candidates
from overlapcheck.tracer.cupti.sanitizer import sanitizer_candidates
from overlapcheck.tracer.importers.nsys.report import find_nsys
from overlapcheck.tracer.launch.program import users_python
from overlapcheck.tracer.machine.calibration import calibrate, load_calibrations
from overlapcheck.tracer.machine.machine import WITHOUT_A_GPU, Machine, examine
from overlapcheck.tracer.machine.observation import examine_observation

_ASK_VERSION = "import platform; print(platform.python_version())"
_ASK_PYCUDA = "import pycuda, pycuda.driver; print(pycuda.VERSION_TEXT)"
_READABLE_PYTHONS = ("3.10.", "3.11.", "3.12.", "3.13.", "3.14.")
_LONGEST_ANSWER_S = 60


@dataclass(frozen=True)
class Check:
    part: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Checkup:
    checks: tuple[Check, ...]
    conclusion: str


def check_up(chosen_python: str | None, measure_rates: bool) -> Checkup:
    python = users_python(chosen_python, os.environ)
    machine = examine(os.environ, cupti_candidates(os.environ, python))
    if measure_rates and machine.gpu_problem:
        raise RecordingError(f"{machine.gpu_problem} --calibrate measures a GPU, so run it on a machine with one.")
    rates = calibrate() if measure_rates else load_calibrations()
    pycuda = _pycuda(python)
    libraries = (_collector(), _cupti(machine), _sanitizer(machine, python))
    checks = (*_hardware(machine, rates), *libraries, _python(python), pycuda, _nsys())
    if machine.gpu_problem:
        conclusion = f"This machine cannot record. {WITHOUT_A_GPU}"
    elif machine.cupti:
        conclusion = "`overlapcheck run` can record any CUDA program here."
    elif pycuda.passed:
        conclusion = "`overlapcheck run` can record only PyCUDA programs here, with the events recorder."
    else:
        conclusion = "`overlapcheck run` needs CUPTI, or PyCUDA for the events recorder. `overlapcheck analyze` works."
    return Checkup(checks, conclusion)


def _hardware(machine: Machine, rates: Mapping[str, Calibration]) -> Iterator[Check]:
    if machine.cuda_version is None:
        yield Check("Driver", False, "Install NVIDIA's driver. In a container, pass the GPU in (docker --gpus all).")
    else:
        yield Check("Driver", True, f"supports CUDA {machine.cuda_version}")
    if machine.gpu_problem:
        remedy = " Check `nvidia-smi` and CUDA_VISIBLE_DEVICES." if machine.cuda_version else ""
        yield Check("GPU", False, machine.gpu_problem + remedy)
    for ordinal, gpu in enumerate(machine.gpus):
        engines = {0: "no copy engine, so copies never overlap kernels", 1: "1 copy engine, so copies take turns"}
        yield Check(
            f"GPU {ordinal}",
            True,
            f"{gpu.name}, compute capability {gpu.compute_capability}, "
            + engines.get(gpu.copy_engines, f"{gpu.copy_engines} copy engines"),
        )
    for name in dict.fromkeys(gpu.name for gpu in machine.gpus):
        if rate := rates.get(name):
            alone = f"{rate.upload_gb_s:.1f} GB/s up and {rate.download_gb_s:.1f} down"
            together = f"{rate.duplex_upload_gb_s:.1f} and {rate.duplex_download_gb_s:.1f} both ways at once"
            yield Check("Copy rates", True, f"{name}: {alone}; {together}")
        else:
            yield Check("Copy rates", False, f"Optional. `overlapcheck doctor --calibrate` measures them for {name}.")


def _collector() -> Check:
    built = collector_path() is not None
    return Check("Collector", built, "built" if built else _sentence(NO_COLLECTOR))


def _cupti(machine: Machine) -> Check:
    if machine.cupti:
        cost = f"; adds {machine.call_overhead_ns / 1000:.1f} µs to a launch" if machine.call_overhead_ns else ""
        return Check("CUPTI", True, machine.cupti + cost)
    if machine.gpu_problem or machine.cupti_problem in (None, NO_COLLECTOR):
        return Check("CUPTI", False, f"Not tried: it needs {'a GPU' if machine.gpu_problem else 'the collector'}.")
    return Check("CUPTI", False, _sentence(str(machine.cupti_problem)))


def _sanitizer(machine: Machine, python: str) -> Check:
    part = "Sanitizer API"
    if machine.gpu_problem or collector_path() is None:
        return Check(part, False, f"Not tried: it needs {'a GPU' if machine.gpu_problem else 'the collector'}.")
    observation = examine_observation(os.environ, sanitizer_candidates(os.environ, python))
    if not observation.library:
        return Check(
            part, False, f"Without it, --races guesses what kernels read. {_sentence(str(observation.problem))}"
        )
    limit = "" if observation.sees_tma else "; kernels that use TMA are observed from version 13.3 on"
    return Check(part, True, observation.library + limit)


def _python(python: str) -> Check:
    version, problem = _ask(python, _ASK_VERSION)
    if problem:
        return Check("Python", False, f"{python} does not run ({problem}). Choose another with --python.")
    limit = (
        "" if version.startswith(_READABLE_PYTHONS) else "; the cupti recorder finds source lines in 3.10 to 3.14 only"
    )
    return Check("Python", True, f"{version} at {python}{limit}")


def _pycuda(python: str) -> Check:
    version, problem = _ask(python, _ASK_PYCUDA)
    if not problem:
        return Check("PyCUDA", True, version)
    remedy = "Install it beside a CUDA toolkit with `pip install pycuda`" if "No module" in problem else problem
    return Check("PyCUDA", False, f"Only the events recorder, `lab` and the examples need it. {remedy}.")


def _nsys() -> Check:
    found = find_nsys()
    remedy = "Only .nsys-rep files need it. Install Nsight Systems, or export them to SQLite where they were made."
    return Check("nsys", found is not None, found or remedy)


def _ask(python: str, code: str) -> tuple[str, str | None]:
    """What the code printed, and the last line of its error if it failed."""
    try:
        answer = subprocess.run(
            [python, "-c", code], capture_output=True, text=True, errors="replace", timeout=_LONGEST_ANSWER_S
        )
    except (OSError, subprocess.TimeoutExpired) as problem:
        return "", str(problem)
    complaint = answer.stderr.strip().rpartition("\n")[2] or f"exit status {answer.returncode}"
    return answer.stdout.strip(), complaint if answer.returncode else None


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
