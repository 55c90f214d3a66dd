"""Runs a program under Nsight Compute, to read the memory counters of some of its kernels."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from glob import glob
from pathlib import Path

from overlapcheck.errors import BadTraceError, RecordingError
from overlapcheck.trace.kinds import OpKind
from overlapcheck.trace.model import Trace
from overlapcheck.trace.names import function_name
from overlapcheck.tracer.importers.ncu import with_counters
from overlapcheck.tracer.importers.ncu_csv import METRICS, ncu_problem, read_launches
from overlapcheck.tracer.importers.nsys.sheets import decode_text
from overlapcheck.tracer.launch.program import full_command, run_to_end, users_python
from overlapcheck.tracer.launch.record import RecordOptions

_INSTALLS = ("/usr/local/cuda/bin", "/opt/nvidia/nsight-compute/*")
_MOST_LAUNCHES = 300
"""ncu saves and restores the GPU's memory for each, and one name can stand for many templates and shapes."""


def find_ncu(environment: Mapping[str, str]) -> str:
    toolkit = environment.get("CUDA_HOME")
    folders = [environment.get("PATH"), toolkit and os.path.join(toolkit, "bin")]
    folders += [folder for pattern in _INSTALLS for folder in sorted(glob(pattern), reverse=True)]
    if found := shutil.which("ncu", path=os.pathsep.join(filter(None, folders))):
        return found
    raise RecordingError(
        "Reading kernels' counters needs Nsight Compute, and ncu was not found. Install it, put it on PATH, or run it "
        "on another machine and pass its CSV with --ncu."
    )


def profile_kernels(trace: Trace, kernels: Sequence[str], command: Sequence[str], options: RecordOptions) -> Trace:
    """Runs `command` again, and returns `trace` with the counters of the kernels of these names."""
    environment = {**os.environ, **options.environment}
    python = users_python(options.python, environment)
    program = full_command(command, python, options.python is not None, environment.get("PATH"))
    functions = "|".join(dict.fromkeys(re.sub(r"\W", ".", function_name(kernel)) for kernel in kernels))
    with tempfile.TemporaryDirectory(prefix="overlapcheck-") as folder:
        log = Path(folder, "ncu.csv")
        arguments = {
            "--clock-control": "none",  # by default ncu locks the clocks, for every user of the GPU
            "--target-processes": "all",
            "--kernel-name-base": "demangled",
            "--kernel-id": rf"::regex:\b({functions})\b:1",
            "--launch-count": str(_MOST_LAUNCHES),
            "--metrics": ",".join(METRICS),
            "--page": "raw",
            "--log-file": str(log),
        }
        if options.capture.stop:  # nothing else ends this run, so ncu kills it once it has had each kernel
            arguments |= {"--launch-count": str(_variants(trace, kernels)), "--kill": "yes"}
        ncu = [find_ncu(environment), "--csv", *(word for pair in arguments.items() for word in pair)]
        status = run_to_end([*ncu, *program], environment, options.stdout)
        text = decode_text(log.read_bytes()) if log.is_file() else ""
    try:
        launches = read_launches(text, log)
    except BadTraceError as problem:
        why = ncu_problem(text) or f"ended with status {status} and no counters. Check that it runs by itself."
        raise RecordingError(f"Nsight Compute {why}") from problem
    return with_counters(trace, launches, "Nsight Compute's run")


def _variants(trace: Trace, kernels: Sequence[str]) -> int:
    """How many kernels of the trace have the functions of these. ncu takes the first launch of each."""
    functions = set(map(function_name, kernels))
    names = trace.ops.filter(kind=OpKind.KERNEL)["name"].unique()
    return min(sum(function_name(name) in functions for name in names), _MOST_LAUNCHES)
