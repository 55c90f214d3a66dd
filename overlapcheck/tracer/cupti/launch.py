"""Finds the collector and CUPTI, and tells them what to record through the program's environment."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from overlapcheck.tracer.events.launch import startup_path
from overlapcheck.tracer.launch.capture import Capture

NO_COLLECTOR = (
    "the collector was not built when overlapcheck was installed. Install a C compiler, then reinstall with "
    "`pip install --force-reinstall --no-deps --no-cache-dir` and the same source"
)
NO_CUPTI = "Install it with `pip install nvidia-cuda-cupti` (CUDA 13 driver) or `nvidia-cuda-cupti-cu12` (CUDA 12)"

_COLLECTOR = Path(__file__).resolve().parents[1] / "collector" / "liboverlapcheck.so"
_OBSERVER = Path(__file__).resolve().parents[1] / "steps" / "injected" / "bootstrap.py"
_NAMES = ("libcupti.so.13", "libcupti.so.12")
_IN_WHEELS = ("nvidia/cu13/lib", "nvidia/cuda_cupti/lib", "torch/lib")
_IN_TOOLKITS = ("extras/CUPTI/lib64", "lib64", "lib", "targets/x86_64-linux/lib", "targets/sbsa-linux/lib")
_LONGEST_PYTHON_START_S = 30


def collector_path() -> Path | None:
    return _COLLECTOR if _COLLECTOR.is_file() else None


def cupti_candidates(environment: Mapping[str, str], python: str | None = None) -> list[str]:
    """Best first. The program's own copy leads, because the libraries it loads later bind to whichever is loaded."""
    if chosen := environment.get("OVERLAPCHECK_CUPTI"):
        return chosen.split(":")
    folders = library_folders(environment, python, _IN_WHEELS, _IN_TOOLKITS)
    found = (os.path.realpath(folder / name) for folder in folders for name in _NAMES if os.path.isfile(folder / name))
    return [*dict.fromkeys(found), *_NAMES]  # bare names are left to the system's loader


def library_folders(
    environment: Mapping[str, str], python: str | None, in_wheels: Sequence[str], in_toolkits: Sequence[str]
) -> list[Path]:
    """Where an NVIDIA library may be: in the program's packages or ours, on the loader's path, or in a toolkit."""
    packages = [*(_module_path(python, environment) if python else []), *sys.path]
    nvcc = shutil.which("nvcc", path=environment.get("PATH"))
    toolkits = [environment.get(name) for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH")]
    toolkits += [nvcc and str(Path(nvcc).resolve().parents[1]), "/usr/local/cuda", "/opt/cuda"]
    toolkits += sorted(map(str, Path("/usr/local").glob("cuda-*")), reverse=True)
    return [
        *_inside(packages, in_wheels),
        *_inside(environment.get("LD_LIBRARY_PATH", "").split(":"), ["."]),
        *_inside(toolkits, in_toolkits),
    ]


def cupti_environment(
    collector: Path, cupti: Sequence[str], folder: Path, capture: Capture, races: bool = False
) -> dict[str, str]:
    """The variables to add to the program's environment. The delay counts from this call."""
    settings = [
        time.monotonic_ns() + round(capture.delay_s * 1e9),
        max(1, round(capture.duration_s * 1e9)) if capture.duration_s else 0,
        capture.skip,
        capture.steps or 0,
        int(capture.profiler_api),
        int(capture.starts_late and not races),
    ]
    return {
        "CUDA_INJECTION64_PATH": str(collector),
        "NVTX_INJECTION64_PATH": str(collector),
        "OVERLAPCHECK_CUPTI": ":".join(cupti),
        "OVERLAPCHECK_SPOOL": str(folder),
        "OVERLAPCHECK_CAPTURE": " ".join(map(str, settings)),
        "OVERLAPCHECK_RANGE": capture.range_name or "",
        "OVERLAPCHECK_STEPS": str(_OBSERVER),
        "OVERLAPCHECK_STEP_AT": capture.step_at or "",
        "OVERLAPCHECK_STOP": str(folder) if capture.stop else "",
        "OVERLAPCHECK_WHOLE_GRAPHS": "" if capture.graph_nodes or races else "1",
    }


def race_environment(base: Mapping[str, str]) -> dict[str, str]:
    """The further variables that make the run a race pass."""
    return {"OVERLAPCHECK_RACES": str(_COLLECTOR.parent / "races" / "probe.ptx"), "PYTHONPATH": startup_path(base)}


def _inside(roots: Iterable[str | None], places: Sequence[str]) -> list[Path]:
    return [Path(root, place) for root in roots if root for place in places]


def _module_path(python: str, environment: Mapping[str, str]) -> list[str]:
    try:
        answer = subprocess.run(
            [python, "-c", "import sys; print('\\n'.join(sys.path))"],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LONGEST_PYTHON_START_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return os.fsdecode(answer.stdout).splitlines()
