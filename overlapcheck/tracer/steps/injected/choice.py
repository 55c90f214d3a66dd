"""Decides, while the program runs, which of its loops `--skip` and `--steps` count.

It cannot wait for an outer loop's first pass, which may take hours. The trace's steps are chosen afterwards, with
all the boundaries at hand, by overlapcheck/tracer/steps/decode.py.
"""

from dataclasses import dataclass, field

ASKED, OPTIMIZER, TOKEN, LOOP = "asked", "optimizer", "token", "loop"
KINDS = (ASKED, OPTIMIZER, TOKEN, LOOP)
"""The surest first."""

LONGEST_PASS_S = 2.0
"""A longer pass with a loop inside is an epoch or a request, and a loop that lasts this long is no part of start-up."""
PART_OF_STEP_AFTER_STEPS = 8
"""A loop that has turned in this many steps in a row belongs to the step. Warm-ups are mostly shorter."""


@dataclass(eq=False)
class Marker:
    """A place that the program passes again and again, and that may be where a step ends."""

    number: int
    kind: str
    begins_step: bool = False
    """It is passed before a step's work rather than after."""
    outer: list["Marker"] = field(default_factory=list)
    """The loops around it that could be the step instead."""
    doubtful: bool = False
    """It looks like start-up, or lies in a library."""
    passes: int = 0
    first_s: float = 0.0
    last_s: float = 0.0
    launches: int = 0
    """The process's count of launches at its last pass."""
    steps_in_a_row: int = 0
    last_step: int = 0
    """How many steps had been counted at its last pass."""


class Choice:
    def __init__(self) -> None:
        self.counted: Marker | None = None
        self._steps = 0

    def passed(self, marker: Marker, now_s: float) -> bool:
        """Returns whether this pass is a step."""
        marker.passes += 1
        marker.first_s, marker.last_s = marker.first_s or now_s, now_s
        if marker is not self.counted and self._takes_over(marker):
            self.counted = marker
        if marker is self.counted:
            self._steps += 1
            marker.steps_in_a_row = 0
        elif marker.last_step != self._steps:
            marker.steps_in_a_row = marker.steps_in_a_row + 1 if marker.last_step == self._steps - 1 else 1
        marker.last_step = self._steps
        return marker is self.counted

    def _takes_over(self, marker: Marker) -> bool:
        counted = self.counted
        if counted is not None and KINDS.index(marker.kind) < KINDS.index(counted.kind):
            return True
        if counted is not None:
            # So the main loop follows a warm-up, and a graph's replays follow the optimizer steps that were captured.
            began_afterwards = marker.first_s > counted.last_s
            if not began_afterwards or marker.passes <= counted.passes or counted in marker.outer:
                return False
        if marker.kind != LOOP or not (marker.doubtful or marker.outer):
            return True
        alone_since_s = max([marker.first_s, *(loop.last_s for loop in marker.outer)])
        return marker.last_s - alone_since_s > LONGEST_PASS_S
