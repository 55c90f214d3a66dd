"""Race passes recorded on an H100 or an H200, judged again. `benchmarks/races.py detection` repeats them on a GPU."""

import dataclasses

import folders
import pytest
from race_expectations import CASES, GROUPS, mistakes, together

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.trace.octrace import read_octrace

DATA = folders.DATA / "races"
GUESSED = [case for case in CASES if case.library in ("cpp", "cupy", "pycuda", "pytorch")]
"""`cases.tar.xz` holds these from version 0.1.0, which guessed what kernels read."""
SHARED_BLOCKS = {
    "cpp-case18_padding",
    "cupy-case18",
    "pycuda-case18_slices",
    "pycuda-case18_offsets",
    "pytorch-case18",
}
"""Their streams write parts of one block, and a guess cannot tell that no kernel reads its neighbour's part."""


def recorded(name):
    return read_octrace(folders.unpacked("races/cases") / f"{name}.octrace")


@pytest.mark.parametrize("name", GROUPS)
def test_with_observed_accesses_every_race_is_found_and_every_correct_program_cleared(name):
    trace = read_octrace(folders.unpacked("races/observed") / f"{name}.octrace")
    assert mistakes(trace, together(GROUPS[name])) == []


@pytest.mark.parametrize("case", GUESSED, ids=lambda case: case.name)
def test_a_race_is_found_at_its_lines_and_correct_code_has_no_finding(case):
    assert mistakes(recorded(case.name), case, cleared=case.name not in SHARED_BLOCKS) == []


@pytest.mark.parametrize(("name", "cleared"), [("jax", False), ("torch_prefetch", True)])
def test_healthy_training_loops_have_no_finding(name, cleared):
    """JAX changes its graph node by node, so its launches went unread."""
    assert mistakes(read_octrace(DATA / f"{name}.octrace"), cleared=cleared) == []


def test_dropped_records_withhold_the_verdict():
    trace = recorded("pytorch-case14-fixed")
    trace = dataclasses.replace(trace, info=dataclasses.replace(trace.info, dropped_records=1))
    assert not diagnose(trace).safety.checked


def test_record_stream_keeps_a_block_alive():
    def dropped_by_del(name):
        trace = recorded(name)
        sites = trace.sites.with_row_index().filter(code="del x")["index"].to_list()
        first = next(row for row in trace.allocations.iter_rows(named=True) if row["free_site"] in sites)
        return trace.calls.filter(trace.calls["end_ns"] < first["end_ns"])["kind"][-1]

    assert dropped_by_del("pytorch-case13") == "launch"
    assert dropped_by_del("pytorch-case13-fixed") == "event_query"
