"""A comparison for a terminal."""

from rich.console import Group, RenderableType
from rich.padding import Padding

from overlapcheck.analyzers.comparison import Comparison
from overlapcheck.reports import wording
from overlapcheck.reports.comparison import changes
from overlapcheck.reports.diagnosis.terminal import (
    engine_strips,
    finding_title,
    labelled,
    line,
    paragraphs,
    typical_ns,
    verdict_line,
)


def terminal_comparison(comparison: Comparison) -> Group:
    sides = {"Before": comparison.before, "After": comparison.after}
    length_ns = max(typical_ns(side) for side in sides.values())
    sections: list[list[RenderableType]] = [
        [line(" · ".join([name, *wording.context(side)]), "bold"), *engine_strips(side, length_ns)]
        for name, side in sides.items()
    ]
    for title, findings, side in changes.groups(comparison):
        titles = [finding_title(found, wording.saving(found, side)) for found in findings]
        sections.append([line(f"{title}:", "bold"), *(Padding(row, (0, 0, 0, 2)) for row in titles)])
    ending: list[RenderableType] = [verdict_line(changes.tone(comparison), changes.headline(comparison))]
    ending += [line(gains)] if (gains := changes.gains(comparison)) else []
    if rows := [*changes.remarks(comparison), *(("Caveat:", caveat) for caveat in comparison.caveats)]:
        ending.append(labelled(rows))
    return paragraphs([*sections, ending])
