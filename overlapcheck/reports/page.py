"""Builds one offline HTML page from a template, with its timelines and charts.

A trace's strings reach a page in two ways only: through Jinja's escaping, and inside packed data that the scripts
write as text. The page's content security policy allows our own scripts and no request of any kind.
"""

import base64
import gzip
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from overlapcheck import __version__
from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.breakdown import Breakdown
from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Lane
from overlapcheck.errors import OverlapcheckError
from overlapcheck.reports import text, wording
from overlapcheck.reports.timeline import DETAIL_ROWS, dataset, has_timeline, in_timeline

_STARTING_SCRIPT = "page.js"
_PLOTLY_ELEMENT = re.compile(r'<script id="plotly"[^>]*>[^<]*</script>')


@dataclass(frozen=True)
class TimelineFigure:
    """Timelines on one axis, for the `timeline` macro of parts.html."""

    packed: str
    omissions: tuple[str, ...]
    toggles: tuple[Finding, ...]
    standing: int
    breakdown: Breakdown
    """That of the first panel, whose runs a kernel table finds."""


def timeline_figure(
    panels: Sequence[tuple[str, Diagnosis]], predicted: bool = False, budget: int = DETAIL_ROWS
) -> TimelineFigure | None:
    """One titled panel for each diagnosis that has a timeline, or None where none has.

    `predicted` adds the last one's prediction under it. `budget` is the number of rows kept in full detail.
    """
    drawn = [(title, diagnosis) for title, diagnosis in panels if has_timeline(diagnosis)]
    if not drawn:
        return None
    sets = [
        (title, dataset(diagnosis, predicted and number == len(drawn), budget // len(drawn)))
        for number, (title, diagnosis) in enumerate(drawn, 1)
    ]
    omissions = [f"{title}: {note}" if len(sets) > 1 else note for title, made in sets for note in made.omissions]
    data = packed([{"title": text.printable(title), **made.data} for title, made in sets])
    return TimelineFigure(data, tuple(omissions), sets[-1][1].toggles, sets[-1][1].standing, sets[0][1].breakdown)


def chart_figure(
    x_title: str,
    labels: Sequence[str],
    y_title: str,
    series: Mapping[str, Sequence[float | None]],
    bars: bool = False,
    marks: Sequence[str | None] = (),
    stacked: Sequence[str] = (),
) -> str:
    """Lines or grouped bars over labelled points, for the `chart` macro of parts.html. None leaves a gap.

    A point's mark is "best", "unsafe", "inconclusive" or "failed". A series named after an engine has its colour.
    `stacked` makes the series parts of one bar, and names the page's colour for each.
    """
    return packed(
        {
            "xTitle": text.printable(x_title),
            "yTitle": text.printable(y_title),
            "labels": [text.printable(label) for label in labels],
            "series": [{"name": text.printable(name), "values": list(values)} for name, values in series.items()],
            "bars": bars,
            "stacked": list(stacked),
            "marks": list(marks),
            "lanes": list(Lane),
        }
    )


def render_page(template: str, **context: Any) -> str:
    """Renders a file of `templates/` that extends page.html."""
    return _environment().get_template(template).render(context)


def packed(data: Any) -> str:
    """A figure's data, as the page's scripts unpack it."""
    return _gzipped(json.dumps(data, separators=(",", ":"), allow_nan=False).encode())


def packed_page(page: str) -> str:
    """A whole page, for another to hold. That one has Plotly already, and puts it back when it opens this one."""
    return _gzipped(_PLOTLY_ELEMENT.sub("<!-- plotly -->", page, count=1).encode())


def _gzipped(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, compresslevel=4, mtime=0)).decode()


def _digest(script: bytes) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(script).digest()).decode()


def _plotly_script() -> bytes:
    """The library that the plotly package ships, found without the cost of importing that package."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise OverlapcheckError("The HTML report needs Plotly. Run `pip install plotly`.")
    return (Path(spec.origin).parent / "package_data/plotly.min.js").read_text(encoding="utf-8").encode()


def _prose(sentence: str) -> Markup:
    """Escapes a sentence, and sets its `quoted code` as code."""
    parts = text.code_parts(text.printable(sentence))
    return Markup().join(Markup("<code>{}</code>").format(part) if code else escape(part) for part, code in parts)


def _finalize(value: Any) -> Any:
    return value if isinstance(value, Markup) else text.printable(str(value))


@cache
def _environment() -> jinja2.Environment:
    assets = files("overlapcheck.reports") / "assets"
    # The others only define things, so their order does not matter.
    names = sorted(
        (file.name for file in assets.iterdir() if file.name.endswith(".js")),
        key=lambda name: (name == _STARTING_SCRIPT, name),
    )
    script = "\n".join((assets / name).read_text(encoding="utf-8") for name in names)
    plotly = _plotly_script()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("overlapcheck.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"duration_ms": text.duration_ms, "prose": _prose, "lines": text.printable_lines}
    environment.globals |= {
        "version": __version__,
        "wording": wording,
        "percent": text.percent,
        "counted": counted,
        "in_timeline": in_timeline,
        "style": Markup("".join((assets / name).read_text(encoding="utf-8") for name in ("page.css", "job.css"))),
        "script": Markup(script),
        "script_digests": [_digest(script.encode()), _digest(plotly)],
        "packed_plotly": Markup(_gzipped(plotly)),
    }
    return environment
