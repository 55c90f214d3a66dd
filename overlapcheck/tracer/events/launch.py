"""The environment that makes a program's own Python record itself."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from overlapcheck.errors import RecordingError
from overlapcheck.tracer.events.injected.attach import SETTINGS_VARIABLE
from overlapcheck.tracer.events.injected.window import clock_ns
from overlapcheck.tracer.launch.capture import Capture

_STARTUP = Path(__file__).resolve().with_name("startup")


def events_environment(folder: Path, capture: Capture, base: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Variables to set over `base`, the program's environment. A delay counts from this call."""
    window = {
        "earliest_ns": clock_ns() + round(capture.delay_s * 1e9),
        "duration_ns": None if capture.duration_s is None else round(capture.duration_s * 1e9),
        "range_name": capture.range_name if capture.counts_steps else None,
        "skip": capture.skip,
        "steps": capture.steps,
        "profiler_api": capture.profiler_api,
        "step_at": capture.step_at,
        "stop": capture.stop,
    }
    return {
        SETTINGS_VARIABLE: json.dumps({"folder": str(folder.resolve()), "window": window}),
        "PYTHONPATH": startup_path(base),
    }


def startup_path(base: Mapping[str, str]) -> str:
    """A PYTHONPATH with which every Python that the program starts loads our `sitecustomize`."""
    if os.pathsep in str(_STARTUP):
        raise RecordingError(f"The recorder cannot load from {_STARTUP}. Install it in a path without a colon.")
    return os.pathsep.join(filter(None, [str(_STARTUP), base.get("PYTHONPATH")]))
