"""Lays out the page's small chart of every step's time, in the order in which they ran."""

from dataclasses import dataclass

import numpy as np

from overlapcheck.analyzers.diagnosis import Window
from overlapcheck.reports.text import duration_ms

_MOST_COLUMNS = 120


@dataclass(frozen=True)
class Column:
    step: int
    height: float
    """As a share of the slowest step."""
    role: str
    """"typical", "slowest", both or nothing."""
    title: str


@dataclass(frozen=True)
class Spread:
    columns: tuple[Column, ...]
    slowest: int
    caption: str


def step_spread(window: Window) -> Spread | None:
    """Where steps must share a column it shows their slowest, so that no spike is lost."""
    times_ms = np.array(window.elapsed_ms or window.instance_ms)
    if len(times_ms) < 2 or not times_ms.max() > 0:
        return None
    slowest, columns = int(times_ms.argmax()), []
    for steps in np.array_split(np.arange(len(times_ms)), min(len(times_ms), _MOST_COLUMNS)):
        step = int(steps[times_ms[steps].argmax()])
        role = " ".join(name for name, which in (("typical", window.typical), ("slowest", slowest)) if step == which)
        title = f"Step {step + 1:,}: {duration_ms(times_ms[step])}"
        columns.append(Column(step, times_ms[step] / times_ms[slowest], role, title))
    what = "Each step's time" if len(columns) == len(times_ms) else "The slowest of every few steps"
    median, longest = duration_ms(float(np.median(times_ms))), duration_ms(times_ms[slowest])
    return Spread(tuple(columns), slowest, f"{what}: median {median}; step {slowest + 1:,} took {longest}.")
