import sys
from typing import Annotated

import typer


def explain(rule: Annotated[str | None, typer.Argument(metavar="RULE", help="Such as early-sync.")] = None) -> None:
    """Show a rule's page, or list the rules."""
    from rich.markdown import Markdown

    from overlapcheck.analyzers.rules import all_rules
    from overlapcheck.cli.delivery import show
    from overlapcheck.config import known_rules
    from overlapcheck.reports.diagnosis.terminal import labelled, line, paragraphs

    rules = all_rules()
    asked = [rules[name] for name in sorted(known_rules([rule or ""]))]
    for one in asked:
        if sys.stdout.isatty():
            show(Markdown(one.page, code_theme="ansi_dark"))
        else:
            show(one.page, wrap=False)
    if not asked:
        width = max(map(len, rules))
        groups: dict[str, list[tuple[str, str]]] = {}
        for one in rules.values():
            groups.setdefault(one.group.value, []).append((one.name.ljust(width + 1), one.summary))
        show(paragraphs([[line(group.capitalize()), labelled(rows, indent=2)] for group, rows in groups.items()]))
