"""Keeps new thresholds from hiding in the analyzers' comparisons."""

import ast

import pytest
from folders import ROOT

ANALYZERS = ROOT / "overlapcheck" / "analyzers"
# None, one, a pair or a majority; and the steps between units.
NO_JUDGEMENT = {0, 1, 2, 0.5, 1e3, 1e6, 1e9}
BOUNDS = {"min", "max", "minimum", "maximum", "min_horizontal", "max_horizontal"}


def numbers_in(node):
    """The literals that a side of a comparison is computed from. Indices and other calls' arguments are not."""
    match node:
        case ast.Constant(value=int() | float() as value):
            yield value
        case ast.BinOp(left=left, right=right):
            yield from (*numbers_in(left), *numbers_in(right))
        case ast.UnaryOp(operand=operand):
            yield from numbers_in(operand)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=arguments) if name in BOUNDS:
            for argument in arguments:
                yield from numbers_in(argument)


def bare_thresholds(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE):
            numbers = {number for side in (node.left, *node.comparators) for number in numbers_in(side)}
            if numbers - NO_JUDGEMENT:
                yield f"{node.lineno}: {ast.unparse(node)}"


def test_no_comparison_holds_a_bare_threshold():
    files = ANALYZERS.rglob("*.py")
    bare = [f"{file.relative_to(ROOT)}:{found}" for file in files for found in bare_thresholds(file.read_text())]
    assert not bare, "Move each number to analyzers/tuning, or name it if it is a fact:\n" + "\n".join(bare)


@pytest.mark.parametrize(
    ("source", "is_bare"),
    [
        ("lost > 0.2 * total", True),
        ("work < np.maximum(period, 50_000)", True),
        ("size >= 1 << 20", True),
        ("late.mean() > 0.5 and len(group) >= 2", False),
        ("times[3] < limit_ms * 1e6", False),
        ("code == 700", False),
    ],
)
def test_what_counts_as_bare(source, is_bare):
    assert bool(list(bare_thresholds(source))) == is_bare
