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


def test_every_rule_has_a_test_file_of_its_own():
    files = {name: folders.ROOT / f"tests/analyzers/rules/test_{name.replace('-', '_')}.py" for name in all_rules()}
    assert [name for name, file in files.items() if not (file.is_file() and "def test_" in file.read_text())] == []
