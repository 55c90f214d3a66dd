"""Tells the user where the steps that they asked for cannot be, or were not, seen."""

from pathlib import Path
from types import CodeType

import polars as pl

from overlapcheck.errors import RecordingError
from overlapcheck.trace.kinds import ASKED_STEP_DOMAIN, STEP_DOMAIN
from overlapcheck.trace.model import Trace
from overlapcheck.tracer.launch.capture import Capture


def check_step_at(step_at: str | None) -> None:
    """Refuses a line with no code before the program starts. A file that is not here may lie in a package."""
    file, _, line = (step_at or "").rpartition(":")
    try:
        lines = _lines_with_code(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True))
    except (OSError, SyntaxError, ValueError):  # the program's Python may be newer than this one
        return
    if int(line) not in lines:
        raise RecordingError(f"--step-at {step_at} is a line with no code. Give the first line of a statement.")


def _lines_with_code(code: CodeType) -> set[int | None]:
    inner = (_lines_with_code(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return {line for _, _, line in code.co_lines()}.union(*inner)


def steps_notice(trace: Trace, capture: Capture) -> str | None:
    seen = trace.ranges["domain"].cast(pl.String).is_in([STEP_DOMAIN, ASKED_STEP_DOMAIN]).any()
    if seen or trace.ops.is_empty():
        return None
    if capture.step_at:
        return (
            f"The program did not pass --step-at {capture.step_at} twice with a launch between. Check the name. "
            "A compiled function does not run its Python lines, so give the line that calls it."
        )
    if capture.counts_steps and not capture.range_name:
        return (
            "No step was seen, so --steps had nothing to count. Name the step with --step-at in Python, or with an "
            "NVTX range and --range in any language, or use --duration."
        )
    return None
