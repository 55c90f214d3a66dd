"""A comparison for a terminal."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table

from overlapcheck.analyzers.comparison import Comparison
from overlapcheck.reports import wording
from overlapcheck.reports.comparison import changes, kernels
from overlapcheck.reports.diagnosis.terminal import (
    engine_strips,
    finding_title,
    labelled,
    line,
    paragraphs,
    typical_ns,
    verdict_line,
)

_MOST_CHANGES = 5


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
    sections += [[_changes_grid(*table)] for table in kernels.gpu_changes(comparison).tables(_MOST_CHANGES)]
    ending: list[RenderableType] = [verdict_line(changes.tone(comparison), changes.headline(comparison))]
    ending += [line(gains)] if (gains := changes.gains(comparison)) else []
    if rows := [*changes.remarks(comparison), *(("Caveat:", caveat) for caveat in comparison.caveats)]:
        ending.append(labelled(rows))
    return paragraphs([*sections, ending])


def _changes_grid(heading: str, rows: list[tuple[str, ...]]) -> Table:
    grid = Table(box=None, header_style="dim", pad_edge=False)
    grid.add_column(line(f"GPU time by {heading.lower()}:", "bold not dim"), overflow="fold")
    for title in kernels.HEADINGS:
        grid.add_column(title.lower(), justify="right", no_wrap=True)
    for name, *cells in rows:
        grid.add_row(line(f"  {name}", "cyan"), *map(line, cells))
    return grid
