"""Which part of a run to record. Both recorders follow it, and it imports only the standard library."""

import math
import re
from dataclasses import dataclass

from overlapcheck.errors import RecordingError


@dataclass(frozen=True)
class Capture:
    """One stretch of a run; by default all of it.

    It begins once the delay has passed, cudaProfilerStart has been called (if asked for), and after both `skip` more
    steps have gone by. It ends with the duration, the last step or cudaProfilerStop, whichever comes first, and never
    begins again. Each process counts for itself.
    """

    delay_s: float = 0.0
    """Counted from the program's launch."""
    duration_s: float | None = None
    """Counted from the beginning of the capture."""
    range_name: str | None = None
    """The NVTX range, in any domain, that `skip` and `steps` count. `*` and `?` are wildcards.

    With none, they count the steps that the recorder sees.
    """
    skip: int = 0
    steps: int | None = None
    profiler_api: bool = False
    step_at: str | None = None
    """FILE:LINE or FUNCTION in a Python program, where each step begins."""
    stop: bool = False
    """End the program once the capture is over."""
    graph_nodes: bool = False
    """Time every launch of a graph node by node. Otherwise the later launches of a short graph are timed whole."""

    def __post_init__(self) -> None:
        if not 0 <= self.delay_s < math.inf:
            raise RecordingError("--delay takes a number of seconds, 0 or more.")
        if self.duration_s is not None and not 0 < self.duration_s < math.inf:
            raise RecordingError("--duration takes a number of seconds above 0.")
        if self.skip < 0 or (self.steps is not None and self.steps < 1):
            raise RecordingError("--skip takes 0 or more, and --steps 1 or more.")
        if self.step_at is not None and not re.fullmatch(r".+:[1-9][0-9]*|[^\W\d]\w*(\.\w+)*(?<!\.py)", self.step_at):
            raise RecordingError("--step-at takes FILE:LINE, such as train.py:40, or a function's name.")
        if self.step_at and self.range_name:
            raise RecordingError("--range and --step-at each say what a step is. Give only one of them.")
        if self.stop and self.steps is None and self.duration_s is None and not self.profiler_api:
            raise RecordingError("--stop needs a capture that ends. Add --steps, --duration or --profiler-api.")

    @property
    def counts_steps(self) -> bool:
        return self.skip > 0 or self.steps is not None

    @property
    def starts_late(self) -> bool:
        return self.delay_s > 0 or self.profiler_api or self.skip > 0 or bool(self.steps and self.range_name)
