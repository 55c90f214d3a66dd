"""The programs in programs/races, and what the findings on each must be."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from overlapcheck.analyzers.diagnose import diagnose

PROGRAMS = Path(__file__).parent / "programs" / "races"
_FUNCTION = re.compile(r"(?:def|static \w+|int|__global__ void) \*?(\w+)\(")


@dataclass(frozen=True)
class Case:
    file: Path
    function: str
    fixed: bool
    marks: tuple[tuple[str, int], ...]
    """The rule and number of each line that a finding must name."""

    @property
    def library(self):
        return self.file.stem.removeprefix("with_")

    @property
    def name(self):
        return f"{self.library}-{self.function}" + "-fixed" * self.fixed

    @property
    def is_cpp(self):
        return self.file.suffix == ".cu"

    def command(self, cpp_program):
        program = [str(cpp_program)] if self.is_cpp else [sys.executable, str(self.file)]
        return [*program, self.function, *["--fixed"] * self.fixed]


def _cases(file):
    marks, function = {}, None
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if start := _FUNCTION.match(line):
            function = start[1]
            marks[function] = []
        if mark := re.search(r"race: ([a-z-]+)$", line):
            marks[function].append((mark[1], number))
    for function, marked in marks.items():
        if marked or function.startswith("case"):
            yield Case(file, function, False, tuple(marked))
        if marked:
            yield Case(file, function, True, ())


CASES = [case for file in sorted(PROGRAMS.glob("with_*")) for case in _cases(file)]
GROUPS = {}
"""One process can run all of a library's racy cases, and another all its correct ones."""
for _case in CASES:
    GROUPS.setdefault(f"{_case.library}-{'racy' if _case.marks else 'correct'}", []).append(_case)


def together(cases):
    """One run of several cases of one file."""
    marks = tuple(mark for case in cases for mark in case.marks)
    return Case(cases[0].file, ",".join(case.function for case in cases), not marks, marks)


def build_cpp(file, folder):
    subprocess.run(["nvcc", "-g", "-arch=native", file, "-o", folder / file.stem], check=True)
    return folder / file.stem


def mistakes(trace, case=None, cleared=True):
    """What is wrong with the diagnosis of a race pass. Without a case, the program is a healthy one."""
    diagnosis = diagnose(trace)
    errors = [finding for finding in diagnosis.findings if finding.severity == "error"]
    named = {(f.rule, side.location.file, side.location.line) for f in errors for side in f.participants}
    marks = case.marks if case else ()
    found = {(rule, line) for rule, file, line in named if case and file and file.endswith(case.file.name)}
    return [
        *([] if diagnosis.safety.checked == cleared else [f"wrong verdict: {diagnosis.safety.summary}"]),
        *(f"missed {rule} at line {line}" for rule, line in marks if (rule, line) not in found),
        *(
            f"false {f.rule} at {f.location}: {f.message}"
            for f in diagnosis.findings
            if not any((f.rule, side.location.line) in marks for side in f.participants)
        ),
    ]
