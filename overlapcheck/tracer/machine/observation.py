"""Finds out whether a race pass can observe kernels here, by trying it in a process of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from overlapcheck.tracer.cupti.decode import failure
from overlapcheck.tracer.cupti.launch import collector_path, cupti_environment, race_environment
from overlapcheck.tracer.cupti.sanitizer import NO_SANITIZER, patch_features, sanitizer_environment
from overlapcheck.tracer.cupti.spool import Record, read_spools
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.machine.machine import run_probe, spool_folder


@dataclass(frozen=True)
class Observation:
    library: str | None = None
    """The Sanitizer API library that worked."""
    sees_tma: bool = False
    problem: str | None = None


_working: dict[tuple[str | None, ...], Observation] = {}


def examine_observation(environment: Mapping[str, str], candidates: Sequence[str]) -> Observation:
    key = (environment.get("CUDA_VISIBLE_DEVICES"), environment.get("LD_LIBRARY_PATH"), *candidates)
    found = _working.get(key, Observation(problem=f"NVIDIA's Sanitizer API was not found. {NO_SANITIZER}"))
    for library in () if found.library else candidates:
        found = _try(environment, library)
        if found.library:
            return _working.setdefault(key, found)
    return found


def _try(environment: Mapping[str, str], library: str) -> Observation:
    collector = collector_path()
    if collector is None:
        return Observation(problem="the collector was not built")
    with spool_folder() as folder:
        added = cupti_environment(collector, (), folder, Capture(), races=True)
        facts = run_probe(
            {**environment, **added, **race_environment(environment), **sanitizer_environment(library)}, True
        )
        spools = read_spools(folder)
    patched = any(spool.noted("patched") for spool in spools)
    observed = any(
        s.tables[Record.ACCESS]["observed"].any() and not s.tables[Record.ACCESS]["unseen"].sum() for s in spools
    )
    if facts.get("crashed"):
        problem = "a trial run under the Sanitizer API crashed or hung"
    elif patched and observed and "traced_launch_ns" in facts:
        return Observation(library, sees_tma="tma" in patch_features(library))
    else:
        problem = failure(spools) or "the Sanitizer API could not patch a trial kernel on this GPU"
    return Observation(problem=f"{problem} ({library}). Set OVERLAPCHECK_SANITIZER to a library that suits the driver")
