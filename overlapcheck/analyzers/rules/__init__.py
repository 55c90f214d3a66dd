"""The rules. Each is one module, named for the problem, whose docstring is its page.

A module sets `GROUP` and defines one or more of:

- `propose(model)`, which yields a `Proposal` for each place where the timing model shows the problem;
- `inspect(trace, selection)`, the same for what needs no timing. `selection` is None if the GPU did nothing;
- `check(races)`, the same for what a race pass shows. See `races.judgement.Races`.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from inspect import cleandoc
from types import ModuleType

from overlapcheck.analyzers.proposals.proposals import Group, Proposal


@dataclass(frozen=True)
class Rule:
    name: str
    group: str
    summary: str
    page: str
    """Markdown."""
    module: ModuleType

    def proposals(self, hook: str, *arguments: object) -> Iterator[Proposal]:
        if hasattr(self.module, hook):
            yield from getattr(self.module, hook)(*arguments)


@cache
def all_rules() -> dict[str, Rule]:
    """By name, in the playbook's order."""
    names = [found.name for found in pkgutil.iter_modules(__path__) if found.name != "__main__"]
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    rules = {}
    for module in sorted(modules, key=lambda module: list(Group).index(module.GROUP)):
        name, page = module.__name__.rpartition(".")[2].replace("_", "-"), cleandoc(module.__doc__ or "")
        rules[name] = Rule(name, module.GROUP.value, page.partition("\n")[0], page, module)
    return rules
