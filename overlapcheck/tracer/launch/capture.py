"""Which part of a run to record. Both recorders follow it, and it imports only the standard library."""

import math
from dataclasses import dataclass

from overlapcheck.errors import RecordingError


@dataclass(frozen=True)
class Capture:
    """One stretch of a run; by default all of it.

    It begins once the delay has passed, cudaProfilerStart has been called (if asked for), and after both `skip` more
    instances of the range have gone by. It ends with the duration, the last step or cudaProfilerStop, whichever
    comes first, and never begins again. Each process counts for itself.
    """

    delay_s: float = 0.0
    """Counted from the program's launch."""
    duration_s: float | None = None
    """Counted from the beginning of the capture."""
    range_name: str | None = None
    """The NVTX range, in any domain, that `skip` and `steps` count."""
    skip: int = 0
    steps: int | None = None
    profiler_api: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.delay_s < math.inf:
            raise RecordingError("--delay takes a number of seconds, 0 or more.")
        if self.duration_s is not None and not 0 < self.duration_s < math.inf:
            raise RecordingError("--duration takes a number of seconds above 0.")
        if self.skip < 0 or (self.steps is not None and self.steps < 1):
            raise RecordingError("--skip takes 0 or more, and --steps 1 or more.")
        if self.counts_steps and not self.range_name:
            raise RecordingError("--skip and --steps count instances of an NVTX range. Name it with --range.")

    @property
    def counts_steps(self) -> bool:
        """The capture begins where an instance of the range opens."""
        return self.skip > 0 or self.steps is not None

    @property
    def starts_late(self) -> bool:
        return self.delay_s > 0 or self.profiler_api or self.counts_steps
