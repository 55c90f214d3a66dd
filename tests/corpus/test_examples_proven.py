"""Each example's program, as recorded on an H100 by `examples/fixes/prove.py`."""

import re

import pytest
from corpus.examples import proofs, warnings
from folders import ROOT, unpacked
from race_expectations import mistakes

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.trace.octrace import read_octrace

FOLDER, SOURCES = unpacked("corpus/examples"), ROOT / "examples" / "fixes"
PROOFS = proofs(FOLDER)
READS_ONCE = {"jax_fixes-keep_on_gpu"}
"""Its fixed form's one read ends the timed step, so a much smaller finding remains."""


def quick_or_all(proof):
    """Of the like cases in several libraries, an everyday run takes PyTorch's and JAX's."""
    marks = [] if proof.program.startswith(("pytorch", "jax")) else [pytest.mark.all_traces]
    return pytest.param(proof, id=proof.name, marks=marks)


def source_of(proof):
    [program] = SOURCES.glob(f"{proof.program}.*")
    cases = re.split(r"(?m)^(?=@case\(|CASE\()", program.read_text())
    return next(text for text in cases if re.search(rf"(?m)^(def |CASE\(){proof.case}\b", text))


@pytest.mark.parametrize("proof", list(map(quick_or_all, PROOFS)))
def test_the_advice_is_its_own_example_and_keeps_its_promise(proof):
    found = warnings(proof.slow)
    lines = {line.strip() for line in source_of(proof).splitlines()}
    assert any(each.example and {line.strip() for line in each.example.splitlines()} <= lines for each in found)
    low_ms, high_ms = proof.promised_ms
    assert low_ms <= proof.fixed_ms <= high_ms
    left_ms = sum(each.saving_ms for each in warnings(proof.fixed) if each.rule in proof.rules)
    assert left_ms <= (0.2 * found[0].saving_ms if proof.name in READS_ONCE else 0)


def test_every_timed_case_has_been_recorded():
    texts = [file.read_text() for file in (*SOURCES.glob("*.py"), *SOURCES.glob("*.cu"))]
    timed = [line for text in texts for line in re.findall(r"(?m)^(?:@case|CASE)\(.*", text) if "racy" not in line]
    assert len(PROOFS) == len(timed)


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.races.octrace")), ids=lambda file: file.name)
def test_the_fixed_forms_have_no_race(file):
    assert mistakes(read_octrace(file)) == []


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.racy.octrace")), ids=lambda file: file.name)
def test_the_racy_forms_are_found(file):
    [program] = SOURCES.glob(file.name.partition(".")[0] + ".*")
    racy = re.findall(r"(?m)^(?:@case|CASE)\(.*racy.*", program.read_text())
    rules = sorted(rule for line in racy for rule in re.findall(r'"([a-z-]+)"', line))
    assert sorted(found.rule for found in warnings(diagnose(read_octrace(file)))) == rules
