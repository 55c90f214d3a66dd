"""What lay in a folder or an archive and was not read."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_NAMED = 8
"""For each reason. A job's JSON lists them all."""


@dataclass(frozen=True)
class Skipped:
    file: str
    reason: str
    """A phrase, such as "not a trace"."""


def skipped_caveats(skipped: Sequence[Skipped]) -> list[str]:
    """One sentence that names the files, or none."""
    names: dict[str, list[str]] = defaultdict(list)
    for each in skipped:
        names[each.reason].append(os.path.basename(each.file))
    parts = [f"{_first_few(files)} ({reason})" for reason, files in names.items()]
    return [f"Skipped {_first_few(parts, '; ')}."] if parts else []


def _first_few(names: Sequence[str], joint: str = ", ") -> str:
    more = len(names) - _MOST_NAMED
    return joint.join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
