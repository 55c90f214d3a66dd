"""Makes a trace's strings safe to show, and words its quantities the same way in every report."""

import re

from overlapcheck.analyzers.base.phrases import duration, three_digits

_UNITS_PER_MS = {"s": 1e-3, "ms": 1.0, "µs": 1e3, "ns": 1e6}

# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line that cannot move a cursor or reorder its neighbours: such characters are spelled as escapes."""
    return _UNPRINTABLE.sub(lambda found: ascii(found.group())[1:-1], text)


def printable_lines(text: str) -> list[str]:
    return [printable(line.removesuffix("\r").expandtabs(4)) for line in text.rstrip("\n").split("\n")]


def code_parts(sentence: str) -> list[tuple[str, bool]]:
    """Splits a sentence at `quoted code`. The flag marks the code."""
    parts = re.split(r"`([^`]+)`", sentence)
    return [(part, index % 2 == 1) for index, part in enumerate(parts) if part]


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def duration_ms(time_ms: float | None) -> str:
    return "unknown" if time_ms is None else duration(time_ms * 1e6)


def duration_pair(first_ms: float, joint: str, second_ms: float) -> str:
    """Two times in the unit of the larger: 17.7 → 9.87 ms."""
    _, unit = duration_ms(max(abs(first_ms), abs(second_ms))).split()
    first, second = (three_digits(time_ms * _UNITS_PER_MS[unit]) for time_ms in (first_ms, second_ms))
    return f"{first}{joint}{second} {unit}"


def percent(part: float, whole: float) -> str:
    share = part / whole if whole else 0.0
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"
