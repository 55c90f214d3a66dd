"""What the user has silenced, by a setting or by an `overlapcheck: ignore` comment."""

import re
from collections.abc import Iterator

import polars as pl

from overlapcheck.analyzers.diagnosis import Location
from overlapcheck.analyzers.model.places import site_location
from overlapcheck.analyzers.settings import Settings
from overlapcheck.trace.model import Trace

_COMMENT = re.compile(r"(?:#|//)\s*overlapcheck:\s*ignore(?:\[([^\]]*)\])?")
_STRING_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*""")
_MOST_NAMED = 5


def ignored_rules(place: Location) -> list[str] | None:
    """The rules that a comment on this statement names: an empty list for all of them, and None with no comment."""
    for text in _statement(place):
        if comment := _COMMENT.search(text):
            return [] if comment[1] is None else re.findall(r"[^\s,]+", comment[1]) or None
    return None


def silences(place: Location, rule: str) -> bool:
    rules = ignored_rules(place)
    return rules is not None and (not rules or rule in rules)


def _commented_sites(trace: Trace) -> Iterator[tuple[int, Location]]:
    marked = pl.any_horizontal(pl.col("code", "excerpt").str.contains("overlapcheck:"))
    places = ((site, site_location(trace, site)) for site in trace.sites.select(marked.arg_true()).to_series())
    return ((site, place) for site, place in places if ignored_rules(place) is not None)


def silenced_sites(trace: Trace, rule: str) -> list[int]:
    return [site for site, place in _commented_sites(trace) if silences(place, rule)]


def commented_places(trace: Trace) -> list[Location]:
    """Each line that has such a comment, in the race pass too."""
    parts = filter(None, (trace, trace.race_trace))
    return list({str(place): place for part in parts for _, place in _commented_sites(part)}.values())


def without_comment(code: str | None) -> str:
    return _COMMENT.split(code or "")[0].strip()


def ignore_caveats(trace: Trace, settings: Settings) -> Iterator[str]:
    """A healthy verdict must not hide that it rests on an ignore."""
    names = sorted(settings.ignore)
    names += [f"{', '.join(ignored_rules(place) or ['all rules'])} at {place}" for place in commented_places(trace)]
    if names:
        more = f"; and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        yield f"Ignored, and so left out of the verdict: {'; '.join(names[:_MOST_NAMED])}{more}."


def _statement(place: Location) -> Iterator[str]:
    """The line, and those that follow until its parentheses close, as far as they were captured."""
    following: list[str] = []
    if place.excerpt and place.excerpt_line and place.line:
        following = place.excerpt.split("\n")[place.line - place.excerpt_line + 1 :]
    depth = 0
    for text in (place.code or "", *following):
        yield text
        bare = _STRING_OR_COMMENT.sub("", text)
        depth += bare.count("(") - bare.count(")")
        if depth <= 0:
            return
