"""A comparison as Markdown, for a pull request."""

from overlapcheck.analyzers.comparison import Comparison
from overlapcheck.reports import wording
from overlapcheck.reports.comparison import changes, kernels
from overlapcheck.reports.diagnosis.markdown import brief, code, document, prose, table

_MOST_CHANGES = 10


def markdown_comparison(comparison: Comparison, names: tuple[str, str]) -> str:
    outcome, headline = wording.split_headline(comparison.outcome, changes.headline(comparison))
    blocks = [
        f"## overlapcheck: {outcome}",
        f"**{prose(headline)}**",
        f"{code(names[0])} → {code(names[1])} · {prose(' · '.join(changes.context(comparison)))}",
        table(("", "Before", "After"), changes.figures(comparison)),
        prose(changes.gains(comparison) or ""),
        *(f"**{label}** {prose(text)}" for label, text in changes.remarks(comparison)),
    ]
    for title, findings, diagnosis in changes.groups(comparison):
        blocks += [f"### {title}", brief(findings, diagnosis, with_fixes=diagnosis is comparison.after)]
    if tables := kernels.gpu_changes(comparison).tables(_MOST_CHANGES):
        blocks.append("### GPU time that grew or shrank")
        blocks += [
            table((heading, *kernels.HEADINGS), [(code(name), *cells) for name, *cells in rows])
            for heading, rows in tables
        ]
    return document(blocks, comparison.caveats)
