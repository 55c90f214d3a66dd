"""Decides whether a result fails a check in CI or in a test. Each function says why, or returns None for a pass."""

from collections.abc import Iterable

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.comparison import Comparison
from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Severity, Verdict
from overlapcheck.analyzers.jobs.job import Job

_RISING = list(Severity)


def gate_failure(diagnosis: Diagnosis, fail_on: Severity | None) -> str | None:
    """A trace that could not be judged passes no gate."""
    if fail_on is None:
        return None
    other_kinds = (found for kind in diagnosis.window.other_kinds for found in kind.findings)
    if rules := _rules_reaching((*diagnosis.findings, *other_kinds), fail_on):
        return f"found {rules}"
    return _unjudged(diagnosis)


def job_failure(job: Job, fail_on: Severity | None) -> str | None:
    if fail_on is None:
        return None
    if rules := _rules_reaching((shared.finding for shared in job.findings), fail_on):
        return f"found {rules}"
    unjudged = sum(not rank.judged for rank in job.ranks)
    return f"{counted(unjudged, 'rank')} could not be judged" if unjudged else None


def comparison_failure(comparison: Comparison, max_slowdown: float | None, fail_on: Severity | None) -> str | None:
    """Of the warnings, only new ones count. Noise excuses no slowdown: the limit is where the user allows for it."""
    if max_slowdown is None and fail_on is None:
        return None
    after = comparison.after
    if after.verdict is Verdict.UNSAFE:
        return f"the second trace is unsafe ({_rules_reaching(after.findings, Severity.ERROR)})"
    if after.trace.info.incomplete:
        return f"the second trace is incomplete: {after.trace.info.incomplete.rstrip('.')}"
    if max_slowdown is not None:
        if not comparison.comparable or comparison.change is None:
            return "a race pass has no times" if after.trace.info.race_pass else "the comparison is inconclusive"
        if comparison.change > max_slowdown + 1e-9:
            return f"{comparison.change:.1%} slower, and the limit is {max_slowdown * 100:g}%"
    if fail_on is None:
        return None
    if rules := _rules_reaching(comparison.new, fail_on):
        return f"newly found {rules}"
    return _unjudged(comparison.after)


def _unjudged(diagnosis: Diagnosis) -> str | None:
    if diagnosis.verdict is Verdict.INCONCLUSIVE:
        return "the trace is inconclusive"
    if diagnosis.safety is not None and not diagnosis.safety.checked:
        return "the race check is inconclusive"
    return None


def _rules_reaching(findings: Iterable[Finding], least: Severity) -> str:
    rules = (found.rule for found in findings if _RISING.index(found.severity) >= _RISING.index(least))
    return ", ".join(dict.fromkeys(rules))
