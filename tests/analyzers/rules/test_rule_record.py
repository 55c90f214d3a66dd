import ast
import sys

import folders
import pytest

from overlapcheck.analyzers.proposals.proposals import Group
from overlapcheck.analyzers.rules import Lifts, Rule, all_rules


def nothing(model):
    return ()


@pytest.mark.parametrize(
    ("declared", "said"),
    [
        ({}, "needs a hook"),
        ({"propse": nothing, "lifts": Lifts.NOTHING}, "unexpected keyword"),
        ({"propose": nothing}, "what order its fix takes away"),
    ],
)
def test_a_record_with_a_gap_is_refused(declared, said):
    with pytest.raises(TypeError, match=said):
        Rule("rules.new_rule", "Page.", Group.OTHER, **declared)


@pytest.mark.parametrize("rule", all_rules().values(), ids=all_rules())
def test_every_hook_in_a_module_is_declared(rule):
    for hook in ("propose", "inspect", "check"):
        assert getattr(rule, hook) is getattr(sys.modules[rule.module], hook, None)


def test_no_module_picks_a_rule_by_its_name():
    sources = [
        path
        for folder in ("analyzers", "studies", "reports")
        for path in (folders.ROOT / "overlapcheck" / folder).rglob("*.py")
    ]
    named = [
        (path.name, node.value)
        for path in sources
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and node.value in all_rules()
    ]
    assert named == []
