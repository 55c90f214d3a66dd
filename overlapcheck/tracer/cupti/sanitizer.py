"""Finds NVIDIA's Sanitizer API, through which a race pass observes kernels."""

import os
from collections.abc import Mapping
from pathlib import Path

from overlapcheck.tracer.cupti.launch import library_folders

NO_SANITIZER = (
    "Install it with `pip install nvidia-cuda-sanitizer-api` (CUDA 13 driver) "
    "or `nvidia-cuda-sanitizer-api-cu12` (CUDA 12)"
)

_VARIABLE, _NAME = "OVERLAPCHECK_SANITIZER", "libsanitizer-public.so"
_IN_WHEELS = ("nvidia/cu13/compute-sanitizer", "nvidia/cu13/lib", "nvidia/cuda_sanitizer_api/lib")
_IN_TOOLKITS = ("compute-sanitizer", "lib")
_FEATURES = {"tma": "SANITIZER_INSTRUCTION_TMA_STORE", "zero-fill": "zFillSize"}
_PATCHES = Path(__file__).resolve().parents[1] / "collector" / "races" / "patches.fatbin"


def sanitizer_candidates(environment: Mapping[str, str], python: str | None = None) -> list[str]:
    """Best first. An empty OVERLAPCHECK_SANITIZER leaves none."""
    if _VARIABLE in environment:
        return [path for path in environment[_VARIABLE].split(":") if path]
    paths = (folder / _NAME for folder in library_folders(environment, python, _IN_WHEELS, _IN_TOOLKITS))
    found = dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isfile(path))
    return sorted(found, key=lambda library: -len(patch_features(library)))


def patch_features(library: str) -> list[str]:
    """The library has no version to ask for, so the header that comes with it is read. Without one it counts as old."""
    folder = Path(library).parent
    headers = (place / "include" / "sanitizer_patching.h" for place in (folder, folder.parent))
    text = next((header.read_text(errors="replace") for header in headers if header.is_file()), "")
    return [feature for feature, word in _FEATURES.items() if word in text]


def sanitizer_environment(library: str | None) -> dict[str, str]:
    """The further variables for a race pass. Without a library, it takes its calls from CUPTI."""
    features = " ".join(patch_features(library)) if library else ""
    return {_VARIABLE: library or "", "OVERLAPCHECK_PATCHES": str(_PATCHES), "OVERLAPCHECK_PATCH_FEATURES": features}
