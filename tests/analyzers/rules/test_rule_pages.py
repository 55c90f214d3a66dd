import folders
import pytest

from overlapcheck.analyzers.rules import all_rules
from overlapcheck.analyzers.rules.__main__ import manual


@pytest.mark.parametrize("rule", all_rules().values(), ids=all_rules())
def test_every_rule_has_a_summary_and_a_fix(rule):
    assert rule.summary.endswith(".")
    assert "**Fix.**" in rule.page


def test_the_manual_is_current():
    written = (folders.ROOT / "docs/rules.md").read_text()
    assert written == manual(), "run: python -m overlapcheck.analyzers.rules > docs/rules.md"
