"""Prints `docs/rules.md` from the rules' docstrings."""

from itertools import groupby

from overlapcheck.analyzers.rules import all_rules

_INTRODUCTION = """\
# Rules

`overlapcheck explain RULE` prints the same pages. An error is a correctness risk. A warning saves at least 3% of the
window, or a tenth of the time that larger fixes leave. The rest are notes.

This page is made from the rules' docstrings by `python -m overlapcheck.analyzers.rules`.

| Rule | Group | Cause |
|---|---|---|
"""


def manual() -> str:
    rules = all_rules().values()
    text = _INTRODUCTION + "".join(f"| [`{r.name}`](#{r.name}) | {r.group.value} | {r.summary} |\n" for r in rules)
    for group, members in groupby(rules, key=lambda rule: rule.group):
        text += f"\n## {group.value.capitalize()}\n"
        text += "".join(f"\n### {rule.name}\n\n{rule.page}\n" for rule in members)
    return text


if __name__ == "__main__":
    print(manual(), end="")
