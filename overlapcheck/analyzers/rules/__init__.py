"""The rules. Each is one module, named for the problem, whose docstring is its page and which ends in its `RULE`.

A module whose name begins with an underscore is no rule.
"""

import importlib
import pkgutil
from functools import cache

from overlapcheck.analyzers.proposals.proposals import Group
from overlapcheck.analyzers.rules._rule import Lifts, Rule

__all__ = ["Lifts", "Rule", "all_rules"]


@cache
def all_rules() -> dict[str, Rule]:
    """By name, in the playbook's order."""
    names = [found.name for found in pkgutil.iter_modules(__path__) if not found.name.startswith("_")]
    rules: list[Rule] = [importlib.import_module(f"{__name__}.{name}").RULE for name in names]
    return {rule.name: rule for rule in sorted(rules, key=lambda rule: list(Group).index(rule.group))}
