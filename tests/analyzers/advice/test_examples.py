"""Every example that the tool can print is cut from a program in `examples/fixes`."""

import ast
import runpy

from folders import ROOT

from overlapcheck.analyzers.proposals.examples import all_examples
from overlapcheck.trace.kinds import Library

CUTTER = runpy.run_path(ROOT / "examples/fixes/cut.py")
ANALYZERS = {file: ast.parse(file.read_text()) for file in (ROOT / "overlapcheck/analyzers").rglob("*.py")}


def calls_of(name):
    for file, tree in ANALYZERS.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == name:
                yield file, node


def test_the_examples_are_what_the_programs_say():
    assert CUTTER["CUT"].read_text() == CUTTER["cut"](), "run: python examples/fixes/cut.py"


def test_no_example_is_written_anywhere_else():
    assert {file.name for file, _ in calls_of("Example")} == {"examples.py"}


def test_every_example_is_for_a_library_and_is_whole_code():
    for libraries in all_examples().values():
        for library, example in libraries.items():
            if Library(library) != Library.CUDA:
                ast.parse(example.code)
            assert example.code.count("{") == example.code.count("}")
