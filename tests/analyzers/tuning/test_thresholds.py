"""Every threshold has a unit, a reason and a pin. The pins themselves stand among the tests of what they decide."""

import ast
import itertools
import re
from pathlib import Path

import pytest
from folders import ROOT
from pins import FACTORS, pins

from overlapcheck.analyzers import tuning

# A count ends in the plural of what it counts, which also covers NS, BYTES and GB_S.
UNIT = re.compile(r"_(SHARE|RATIO|[A-Z]*S)$")


def reasons():
    """The docstring of each threshold, by "layer.NAME"."""
    found = {}
    for layer in tuning.__all__:
        body = ast.parse(Path(getattr(tuning, layer).__file__).read_text()).body
        for statement, following in itertools.pairwise([*body, None]):
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                (target,) = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                found[f"{layer}.{target.id}"] = following.value.value if isinstance(following, ast.Expr) else ""
    return found


def pinned():
    """(threshold, change) for each pin among the tests that run everywhere."""
    for path in (ROOT / "tests").rglob("test_*.py"):
        if "gpu" in path.relative_to(ROOT).parts or "@pins(" not in (text := path.read_text()):
            continue
        for test in ast.parse(text).body:
            if not isinstance(test, ast.FunctionDef) or "shared" in [argument.arg for argument in test.args.args]:
                continue
            for call in test.decorator_list:
                if isinstance(call, ast.Call) and ast.unparse(call.func) == "pins":
                    yield from itertools.product(map(ast.literal_eval, call.args), FACTORS)
                    yield from ((name, side.arg) for side in call.keywords for name in ast.literal_eval(side.value))


def test_every_threshold_has_a_unit_in_its_name():
    assert [name for name in reasons() if not UNIT.search(name)] == []


def test_every_threshold_has_a_reason():
    assert [name for name, reason in reasons().items() if len(reason.split()) < 5] == []


def test_every_threshold_is_pinned_from_both_sides():
    assert sorted(set(itertools.product(reasons(), FACTORS)) - set(pinned())) == []


def test_a_pin_that_misses_a_change_fails(monkeypatch):
    monkeypatch.setattr(tuning.jobs, "TRIAL_STEPS", 6, raising=False)

    def one_sided():
        assert tuning.jobs.TRIAL_STEPS < 10

    pins(tripled=["jobs.TRIAL_STEPS"])(one_sided)()
    with pytest.raises(AssertionError, match=r"still passes with jobs.TRIAL_STEPS \(third\)$"):
        pins("jobs.TRIAL_STEPS")(one_sided)()
