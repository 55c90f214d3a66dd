"""What a rule hands in: a cause, its place, and an edit for the replay to price. No rule computes a saving."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from overlapcheck.analyzers.base.arrays import Ints, no_indices
from overlapcheck.analyzers.base.phrases import times
from overlapcheck.analyzers.diagnosis import (
    Confidence,
    Evidence,
    HostFrame,
    Location,
    Participant,
    Severity,
    Suggestion,
)
from overlapcheck.analyzers.model.links import Outlook
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.proposals.examples import Example
from overlapcheck.analyzers.replay.replay import Edit


class Group(Enum):
    """The playbook's names for the kinds of cause."""

    PINNED = "missing pinned memory"
    EARLY_SYNCS = "early syncs"
    SERIALIZATION = "false serialization"
    SLOWER = "more streams make it slower"
    STALE = "stale data"
    OVERHEAD = "overhead"
    """What `SLOWER` is called in a program that has only one stream."""
    OTHER = "other"


class Role(Enum):
    FIX = auto()
    """A warning and part of the prediction if it saves enough, else a note."""
    OPTION = auto()
    """A redesign. Priced on top of the fixes, and always a note."""
    CEILING = auto()
    """Priced as the most that could be won, outside the prediction. A warning only if the host is the limit."""
    REMAINDER = auto()
    """A ceiling on top of every other finding's edit, so it keeps only the time that none of them explains."""
    FACT = auto()
    """Not priced. It has the severity that the rule gives it."""


@dataclass(frozen=True)
class Remedy:
    text: str
    example: Example | None = None
    buffering: str | None = None
    """What must change first about a buffer that the chunks share. A race pass can word it more exactly."""
    suggestion: Suggestion | None = None
    change: str | None = None
    """Names the edit where it can mend several rules' findings. Those that share it and a line read as one."""

    def after(self, first: str) -> "Remedy":
        return replace(self, text=f"{first} {self.full_text}", buffering=None)

    @property
    def full_text(self) -> str:
        return f"{self.buffering} {self.text}" if self.buffering else self.text


@dataclass(frozen=True, eq=False)
class Proposal:
    message: str
    remedy: Remedy
    calls: Ints = field(default_factory=no_indices)
    """The model's calls at fault. They give the place, the count and the evidence."""
    ops: Ints = field(default_factory=no_indices)
    """The model's operations that show the effect."""
    edit: Edit | Callable[[Outlook], Edit] | None = None
    role: Role = Role.FIX
    severity: Severity = Severity.NOTE
    confidence: Confidence = Confidence.LIKELY
    assumptions: tuple[str, ...] = ()
    always_reported: bool = False
    """Report it as a note even if its edit wins nothing."""
    warns: bool | None = None
    """Whether a `Role.CEILING` is a warning. By default it is one where the host is the limit."""
    limit: str | None = None
    """Report it only where this resource is the limit once the fixes are in. Not for a `Role.FIX`."""
    location: Location | None = None
    """With `count` and `evidence`, for a rule that has no calls of the model to point at."""
    count: int | None = None
    evidence: Evidence | None = None
    participants: tuple[Participant, ...] = ()
    host_frames: tuple[HostFrame, ...] = ()

    def edit_at(self, outlook: Outlook) -> Edit:
        return self.edit(outlook) if callable(self.edit) else self.edit or Edit()


def per_step(model: Model, calls: Ints) -> int:
    """How many of these calls an instance has, among the instances that have any."""
    counts = np.bincount(model.calls.instance[calls] + 1)[1:]
    return int(np.median(counts[counts > 0])) if counts.any() else len(calls)


def how_often(model: Model, calls: Ints) -> str:
    affected = len(np.unique(model.calls.instance[calls]))
    if 0 < 2 * affected < model.instances:
        return f"{times(per_step(model, calls))} in {affected:,} of {model.instances:,} steps"
    return times(per_step(model, calls)) + (" a step" if model.instances > 1 else "")
