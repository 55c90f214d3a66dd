"""Reads `[tool.overlapcheck]` from the nearest pyproject.toml, and merges it with what the caller chose."""

import difflib
import math
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overlapcheck.analyzers.diagnosis import Severity
from overlapcheck.analyzers.proposals.ignores import commented_places, ignored_rules
from overlapcheck.analyzers.rules import all_rules
from overlapcheck.analyzers.settings import Settings
from overlapcheck.errors import OverlapcheckError
from overlapcheck.trace.model import Trace
from overlapcheck.tracer.machine.calibration import load_calibrations

_KEYS: dict[str, tuple[type, str]] = {
    "range": (str, 'a name, such as "step"'),
    "whole": (bool, "true or false"),
    "ignore": (list, 'a list of rules, such as ["unchunked"]'),
    "fail-on": (str, '"note", "warning" or "error"'),
    "max-slowdown": (str, 'a percentage, such as "5%"'),
}


@dataclass(frozen=True)
class Config:
    """A project's defaults."""

    range: str | None = None
    whole: bool = False
    ignore: frozenset[str] = frozenset()
    fail_on: Severity | None = None
    max_slowdown: float | None = None
    """A fraction: 0.05 is 5%."""

    def settings(self, range_name: str | None = None, whole: bool = False, ignore: Iterable[str] = ()) -> Settings:
        """A window that the caller chose replaces the project's. Ignored rules add up."""
        if range_name is not None and whole:
            raise OverlapcheckError("A range and the whole trace are two different windows. Choose one.")
        if range_name is None and not whole:
            range_name, whole = self.range, self.whole
        return Settings(range_name, whole, self.ignore | known_rules(ignore), load_calibrations())


def load_config(folder: Path | None = None) -> Config:
    """Looks in `folder` (the current one by default) and its parents for the first file with our table."""
    start = (folder or Path.cwd()).resolve()
    for path in (parent / "pyproject.toml" for parent in (start, *start.parents)):
        try:
            content = path.read_bytes() if path.is_file() else b""
        except OSError:
            continue
        if b"overlapcheck" not in content:  # another project's broken file is not our concern
            continue
        try:
            tools = tomllib.loads(content.decode("utf-8-sig")).get("tool")
            if isinstance(tools, dict) and "overlapcheck" in tools:
                return _config(tools["overlapcheck"])
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as problem:
            raise OverlapcheckError(f"{path} is not valid TOML: {problem}. Correct it.") from problem
        except OverlapcheckError as problem:
            raise OverlapcheckError(f"In [tool.overlapcheck] of {path}: {problem}") from problem
    return Config()


def known_rules(names: Iterable[str]) -> frozenset[str]:
    """Checks rule names. One string can hold several, with commas between them."""
    given = [names] if isinstance(names, str) else names
    asked = frozenset(name.strip() for listed in given for name in listed.split(",") if name.strip())
    for name in sorted(asked):
        if name not in all_rules():
            close = difflib.get_close_matches(name, all_rules(), n=1)
            hint = f'Did you mean "{close[0]}"? ' if close else ""
            raise OverlapcheckError(f'There is no rule "{name}". {hint}`overlapcheck explain` lists them.')
    return asked


def misspelled_ignores(trace: Trace) -> Iterator[str]:
    """A sentence for each `# overlapcheck: ignore[...]` comment that names no rule, and so silences nothing."""
    for place in commented_places(trace):
        try:
            known_rules(ignored_rules(place) or ())
        except OverlapcheckError as problem:
            yield f"{place}: {problem}"


def parse_severity(text: str) -> Severity:
    try:
        return Severity(text)
    except ValueError:
        raise OverlapcheckError(f'"{text}" is not a severity. Use "note", "warning" or "error".') from None


def parse_percentage(text: str) -> float:
    """The sign is required, because a bare 0.05 could mean 5% or 0.05%."""
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    if not text.strip().endswith("%") or not 0 <= value < math.inf:
        raise OverlapcheckError(f'"{text}" is not a percentage of zero or more. Write it like 5%.')
    return value / 100


def _config(table: Any) -> Config:
    if not isinstance(table, dict):
        raise OverlapcheckError("it must be a table of settings.")
    for key, value in table.items():
        if key not in _KEYS:
            raise OverlapcheckError(f'there is no setting "{key}". Use {", ".join(_KEYS)}.')
        kind, expected = _KEYS[key]
        if not isinstance(value, kind) or (isinstance(value, list) and not all(isinstance(v, str) for v in value)):
            raise OverlapcheckError(f"{key} must be {expected}.")
    if "range" in table and table.get("whole"):
        raise OverlapcheckError("range and whole are two different windows. Keep one.")
    return Config(
        table.get("range"),
        table.get("whole", False),
        known_rules(table.get("ignore", ())),
        parse_severity(table["fail-on"]) if "fail-on" in table else None,
        parse_percentage(table["max-slowdown"]) if "max-slowdown" in table else None,
    )
