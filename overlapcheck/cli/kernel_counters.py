"""Where `run` gets Nsight Compute's counters: from a file, or by running the program again."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.top_kernels import top_kernels
from overlapcheck.errors import OverlapcheckError
from overlapcheck.reports.text import printable
from overlapcheck.trace.model import Trace
from overlapcheck.trace.names import function_name
from overlapcheck.tracer.importers.ncu import with_counters
from overlapcheck.tracer.launch.nsight_compute import find_ncu, profile_kernels
from overlapcheck.tracer.launch.record import RecordOptions


def counter_source(
    ncu: Path | None, kernels: bool, command: Sequence[str], options: RecordOptions, settings: Settings
) -> Callable[[Trace], Trace] | None:
    """Returns what adds the counters to a recording. A bad file or a missing ncu is refused now, before the run."""
    if ncu and kernels:
        raise OverlapcheckError("--ncu and --kernels each supply Nsight Compute's counters. Give only one of them.")
    if ncu:
        from overlapcheck.tracer.load import load_ncu  # a plain run needs none of the importers' libraries

        return partial(with_counters, launches=load_ncu(ncu), origin=str(ncu))
    if not kernels:
        return None
    find_ncu(os.environ)
    return partial(with_top_kernels_profiled, settings=settings, command=command, options=options)


def with_top_kernels_profiled(
    trace: Trace, settings: Settings, command: Sequence[str], options: RecordOptions
) -> Trace:
    diagnosis = diagnose(trace, settings)
    kernels = top_kernels(diagnosis)
    if not kernels:
        why = "kernels are not the limit" if diagnosis.bottleneck else "the diagnosis is inconclusive"
        notices = (*trace.info.notices, f"Nsight Compute was not run, because {why}.")
        return replace(trace, info=replace(trace.info, notices=notices))
    names = printable(", ".join(dict.fromkeys(map(function_name, kernels))))
    options.announce(f"running the program again under Nsight Compute, to read the memory counters of {names}")
    return profile_kernels(trace, kernels, command, options)
