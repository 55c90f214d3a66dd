"""A comparison as Markdown, for a pull request."""

from overlapcheck.analyzers.comparison import Comparison
from overlapcheck.reports import wording
from overlapcheck.reports.comparison import changes
from overlapcheck.reports.diagnosis.markdown import brief, code, document, prose, table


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
    return document(blocks, comparison.caveats)
