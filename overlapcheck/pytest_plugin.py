"""The `overlap_check` fixture. Pytest imports this module in every run, so it loads the rest only when used."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

import pytest

import overlapcheck

if TYPE_CHECKING:
    from overlapcheck.analyzers.diagnosis import Severity

FailOn = Literal["note", "warning", "error"]


class OverlapCheck:
    """Fails the test on a finding at `fail_on` or above, or on an inconclusive trace.

    `fail_on` defaults to the one in `[tool.overlapcheck]`, and else to "warning".
    """

    @contextmanager
    def record(
        self,
        *,
        range: str | None = None,
        whole: bool = False,
        ignore: Iterable[str] = (),
        fail_on: FailOn | None = None,
    ) -> Iterator["overlapcheck.Recording"]:
        """Records the block, and judges it when it ends. An exception in the block is left as it is."""
        __tracebackhide__ = True
        severity = _severity(fail_on)
        with overlapcheck.record(range=range, whole=whole, ignore=ignore) as recording:
            yield recording
        _judge(recording.result, severity)

    def analyze(
        self,
        path: str | os.PathLike[str],
        *,
        range: str | None = None,
        whole: bool = False,
        ignore: Iterable[str] = (),
        fail_on: FailOn | None = None,
    ) -> "overlapcheck.Result":
        """Judges a trace that already exists."""
        __tracebackhide__ = True
        severity = _severity(fail_on)
        result = overlapcheck.analyze(path, range=range, whole=whole, ignore=ignore)
        _judge(result, severity)
        return result


@pytest.fixture
def overlap_check() -> OverlapCheck:
    """Fails a test whose CUDA work has findings: `with overlap_check.record(): ...`."""
    return OverlapCheck()


def _severity(fail_on: FailOn | None) -> "Severity":
    from overlapcheck.config import load_config, parse_severity

    return parse_severity(fail_on or load_config().fail_on or "warning")


def _judge(result: "overlapcheck.Result", fail_on: "Severity") -> None:
    from overlapcheck.studies.gates import gate_failure

    __tracebackhide__ = True
    if failure := gate_failure(result, fail_on):
        pytest.fail(f"overlapcheck: {failure}\n\n{result}", pytrace=False)
