"""Names ranks in a sentence, and words the finding of a straggler."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from overlapcheck.analyzers.base.phrases import counted, duration
from overlapcheck.analyzers.diagnosis import Confidence, Finding, Location, Severity
from overlapcheck.analyzers.jobs.job import Job, Straggler
from overlapcheck.analyzers.jobs.rank import Rank
from overlapcheck.analyzers.rules import straggler

MOST_NAMED = 6
PARTS = {"compute": "longer kernels", "copies": "more time in copies", "idle": "more idle time on its GPU"}
_LONGEST_LABEL = 120
_UNKNOWN_CAUSE = {
    "compute": "Give it the same amount of work as the others, or check its GPU's clocks and temperature.",
    "copies": "Compare its copies with the others': their sizes, their pinning, and its place on the PCIe bus.",
    "idle": "Its host falls behind. Check that rank's data, disk and CPU; `overlapcheck run` names the host's lines.",
}
_IN_ONE_STEP = "Where the pause cannot go, make all ranks take it in the same step."


def labels(job: Job, ranks: Sequence[Rank]) -> list[str]:
    """Rank numbers, or else the files without their folder if they share one."""
    if job.numbered:
        return [str(rank.number) for rank in ranks]
    one_folder = len({os.path.dirname(rank.file) for rank in job.ranks}) == 1
    files = [os.path.basename(rank.file) if one_folder else rank.file for rank in ranks]
    files = [file if len(file) <= _LONGEST_LABEL else f"{file[: _LONGEST_LABEL - 1]}…" for file in files]
    return [
        f"{file} (process {rank.pid})" if rank.shares_file else file for file, rank in zip(files, ranks, strict=True)
    ]


def named(job: Job, ranks: Sequence[Rank]) -> str:
    """Such as "all 8 ranks" or "ranks 0–3, 7"."""
    if len(ranks) == len(job.ranks) > 1:
        return "both ranks" if len(ranks) == 2 else f"all {len(ranks):,} ranks"
    parts = labels(job, ranks)
    if job.numbered:
        runs = [[part for _, part in run] for _, run in groupby(enumerate(parts), lambda at: int(at[1]) - at[0])]
        parts = [run[0] if len(run) == 1 else f"{run[0]}–{run[-1]}" for run in runs]
    listed = ", ".join(parts[:MOST_NAMED]) + (f", … ({len(ranks):,} in all)" if parts[MOST_NAMED:] else "")
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {listed}" if job.numbered else listed


def straggler_finding(
    job: Job, stragglers: Sequence[Straggler], late_steps: int | None, late_ns: float, moves: bool
) -> Finding:
    """With no price yet. The others wait `late_ns` in each of the `late_steps`, which is None if unknown."""
    worst = max(stragglers, key=lambda each: each.lag_ms)
    who, cause = named(job, [each.rank for each in stragglers]), worst.finding
    if late_steps is None:
        message = f"The other ranks wait for {who}, whose own part of a step is {duration(late_ns)} longer."
    else:
        often = f"{late_steps:,} of {counted(job.steps, 'step')}"
        who = f"the last rank, which changes from step to step ({who})" if moves else who
        message = f"In {often}, the other ranks wait {duration(late_ns)} for {who}."
    if cause:
        message += f" Its own cause is {cause.rule}: {cause.message}"
    else:
        message += f" It mostly has {PARTS[worst.cause]}, and no finding of its own says why."
    message += " It also launches a different number of kernels." if worst.different_work else ""
    fix = cause.fix if cause else _UNKNOWN_CAUSE[worst.cause]
    blank = Finding("", "", Severity.NOTE, Confidence.LIKELY, "", "", Location(), 1)
    return replace(
        cause or blank,
        rule=straggler.RULE.name,
        group=straggler.RULE.group.value,
        severity=Severity.WARNING,
        message=message,
        fix=f"{fix} {_IN_ONE_STEP}" if moves else fix,
        saving_ms=None,
        saving_range_ms=None,
        fix_id=None,
    )
