"""The host's causes, in recordings of `tests/programs/host` on an H100. There, the right line ends in `# cause`."""

import folders
import pytest
from invariants import broken_invariants

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.trace.octrace import read_octrace

PROGRAMS = folders.ROOT / "tests" / "programs" / "host"


def recorded(name):
    return diagnose(read_octrace(folders.DATA / "host" / f"{name}.octrace"))


@pytest.mark.parametrize(
    ("name", "rule", "advice"),
    [
        ("case21_dataset-plain", "data-loading", "DataLoader(..., num_workers="),
        ("case21_collate-trainer", "data-loading", "TrainingArguments(dataloader_num_workers="),
        ("case22_few_workers-plain", "data-loading", "Go from 1 to"),
        ("case22_few_workers-trainer", "data-loading", "dataloader_num_workers="),
        ("case23_automatic-plain", "gc-pause", "gc.freeze()"),
        ("case23_collect-plain", "gc-pause", "Take `gc.collect()` out"),
        ("case23_collect-trainer", "gc-pause", "Take `gc.collect()` out"),
        ("case24_busy_thread-plain", "gil-contention", "another process"),
        ("case24_busy_thread-trainer", "gil-contention", "another process"),
        ("case25_recompile-plain", "compilation", "dynamic=True"),
        ("case25_recompile-lightning", "compilation", "dynamic=True"),
        ("case26_checkpoint-plain", "slow-steps", "less often"),
        ("case26_checkpoint-lightning", "slow-steps", "less often"),
    ],
)
def test_the_rule_and_the_line_are_named(name, rule, advice):
    diagnosis = recorded(name)
    found = next(found for found in diagnosis.findings if found.rule == rule)
    source = (PROGRAMS / found.location.file.rpartition("/")[2]).read_text().splitlines()
    assert (found.severity, source[found.location.line - 1].endswith("# cause")) == ("warning", True)
    assert (found.host_frames[0].file, found.host_frames[0].line) == (found.location.file, found.location.line)
    assert advice in found.fix
    assert broken_invariants(diagnosis) == []


def test_a_query_of_an_event_from_before_the_capture_earns_no_caveat():
    assert recorded("case21_dataset-plain").caveats == ()


def test_a_slow_function_of_a_cpp_program_is_named():
    first = recorded("slow_function").findings[0]
    assert (first.rule, first.location.file, first.location.function) == (
        "host-gap",
        "slow_function.cu",
        "build_schedule",
    )
