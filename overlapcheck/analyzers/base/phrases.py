"""Numbers as they read in a sentence."""

_ROUNDS_TO_ONE, _ROUNDS_TO_A_HUNDRED = 0.9995, 99.95
"""At three digits."""


def duration(ns: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if abs(ns) >= size * _ROUNDS_TO_ONE:
            return f"{three_digits(ns / size)} {unit}"
    return f"{ns:.0f} ns"


def size(count: float) -> str:
    for unit, step in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= step:
            return f"{three_digits(count / step).removesuffix('.00').removesuffix('.0')} {unit}"
    return counted(count, "byte")


def counted(count: float, singular: str, plural: str | None = None) -> str:
    """ "1 copy", "4 copies"."""
    return f"{count:,.0f} {singular if round(count) == 1 else plural or singular + 's'}"


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= _ROUNDS_TO_A_HUNDRED or value == 0 else f"{value:#.3g}"
