"""What a user can choose about an analysis."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from overlapcheck.trace.calibration import Calibration as Calibration


@dataclass(frozen=True)
class Settings:
    range: str | None = None
    """The range that marks one step. With neither this nor `whole`, the window is chosen from the trace."""
    whole: bool = False
    ignore: frozenset[str] = frozenset()
    """Rules to leave out of the findings and the prediction."""
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    """By GPU name."""
    kind: int = 1
    """Where the steps are of several kinds, the one to report in full. The first takes the most time."""
    all_steps: bool = False
    """Price every step of a long window, even where a stretch of them could stand for the rest."""
