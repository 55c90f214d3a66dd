"""The code that goes with a remedy. All of it is cut from the programs in `examples/fixes`, which are run on a GPU."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import resources

from overlapcheck.trace.kinds import Library


@dataclass(frozen=True)
class Example:
    """Only `example` makes one."""

    program: str
    code: str


def example(name: str, library: Library | None) -> Example | None:
    """None where no program shows this fix in that library. A name that no program has at all is a `KeyError`."""
    return all_examples()[name].get(library or "")


@cache
def all_examples() -> dict[str, dict[str, Example]]:
    """By name, then by library."""
    cut = tomllib.loads(resources.files(__package__).joinpath("examples.toml").read_text(encoding="utf-8"))
    return {name: {library: Example(**fields) for library, fields in each.items()} for name, each in cut.items()}
