"""The sentences and table cells that every report of a job shares."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.diagnosis import Confidence, Headline, Severity, Verdict
from overlapcheck.analyzers.jobs.job import Job, Rank, SharedFinding, Straggler
from overlapcheck.reports import wording
from overlapcheck.reports.text import duration_ms, percent, shortened
from overlapcheck.trace.skipped import skipped_caveats

COLUMNS = ("Rank", "Verdict", "Step", "With fixes", "Compute", "Idle", "Communication", "Exposed")
BLANK = "–"
_MOST_NAMED = 6
_CAUSES = {"compute": "longer kernels", "copies": "more time in copies", "idle": "more idle time on its GPU"}


def labels(job: Job, ranks: Sequence[Rank]) -> list[str]:
    """Rank numbers, or else the files without their folder if they share one."""
    if job.numbered:
        return [str(rank.number) for rank in ranks]
    one_folder = len({os.path.dirname(rank.file) for rank in job.ranks}) == 1
    return [shortened(os.path.basename(rank.file) if one_folder else rank.file, 120) for rank in ranks]


def named(job: Job, ranks: Sequence[Rank]) -> str:
    """Such as "all 8 ranks" or "ranks 0–3, 7"."""
    if len(ranks) == len(job.ranks) > 1:
        return "both ranks" if len(ranks) == 2 else f"all {len(ranks):,} ranks"
    parts = labels(job, ranks)
    if job.numbered:
        runs = [[part for _, part in run] for _, run in groupby(enumerate(parts), lambda at: int(at[1]) - at[0])]
        parts = [run[0] if len(run) == 1 else f"{run[0]}–{run[-1]}" for run in runs]
    listed = ", ".join(parts[:_MOST_NAMED]) + (f", … ({len(ranks):,} in all)" if parts[_MOST_NAMED:] else "")
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {listed}" if job.numbered else listed


def context(job: Job) -> list[str]:
    gpus = Counter(device.name for rank in job.ranks for device in rank.devices)
    parts = [counted(len(job.ranks) + len(job.failures), "rank")]
    parts += [f"{count} × {name}" for name, count in gpus.most_common(2) if not name.startswith("GPU ")]
    if job.slowest.costs is not None:
        parts += [job.slowest.window.description, f"{duration_ms(job.slowest.window.measured_ms)} on the slowest"]
    return parts


def verdict(job: Job) -> str:
    """Says "probably" where every error rests on an assumption, as the report of one trace does."""
    errors = [found for rank in job.ranks for found in rank.findings if found.severity is Severity.ERROR]
    doubtful = job.verdict is Verdict.UNSAFE and all(found.confidence is Confidence.LIKELY for found in errors)
    return f"probably {job.verdict}" if doubtful else job.verdict


def headline(job: Job) -> str:
    severity = Severity.ERROR if job.verdict is Verdict.UNSAFE else Severity.WARNING
    serious = [shared for shared in job.findings if shared.finding.severity is severity]
    if job.verdict is Verdict.HEALTHY:
        sentence = "no rank has a warning" + (
            f"; limited by {wording.resource(job.bottleneck)}" if job.bottleneck else ""
        )
    elif job.verdict is Verdict.INCONCLUSIVE or not serious:
        judged = sum(rank.judged for rank in job.ranks)
        sentence = f"{judged:,} of {counted(len(job.ranks) + len(job.failures), 'rank')} could be judged"
    else:
        first = f"{serious[0].finding.rule} on {named(job, serious[0].ranks)}"
        sentence = first + (f", and {counted(len(serious) - 1, f'more {severity}')}" if serious[1:] else "")
    sentence += f"; {counted(len(job.stragglers), 'straggler')}" if job.stragglers else ""
    return sentence + (f"; {counted(len(job.failures), 'rank')} left out." if job.failures else ".")


def full_headline(job: Job) -> str:
    return Headline.of(verdict(job), headline(job))


def row(job: Job, rank: Rank) -> tuple[str, ...]:
    costs, window = rank.costs, rank.window
    start = (labels(job, [rank])[0], str(rank.verdict))
    if costs is None:
        return (*start, *[BLANK] * (len(COLUMNS) - len(start)))
    step, exposed_ms = duration_ms(window.measured_ms), costs.exposed_communication_ms
    gains = rank.verdict is Verdict.FIXABLE and duration_ms(window.predicted_ms or window.measured_ms) != step
    return (
        *start,
        step,
        duration_ms(window.predicted_ms) if gains else BLANK,
        duration_ms(costs.compute_ms),
        duration_ms(costs.idle_ms),
        duration_ms(costs.communication_ms) if costs.communication_ms else BLANK,
        f"{duration_ms(exposed_ms)} ({percent(exposed_ms, costs.step_ms)})" if costs.communication_ms else BLANK,
    )


def notable(job: Job, most: int) -> list[Rank]:
    """The ranks for a short table: stragglers, the extremes of exposed communication, then the first."""
    timed = sorted(job.ranks, key=lambda rank: rank.costs.exposed_communication_ms if rank.costs else 0)
    wanted = [*(each.rank for each in job.stragglers), job.slowest, timed[-1], timed[0], *job.ranks]
    kept = set(list(dict.fromkeys(rank.file for rank in wanted))[:most])
    return [rank for rank in job.ranks if rank.file in kept]


def straggler(job: Job, found: Straggler) -> str:
    share = percent(found.lag_ms, found.rank.costs.step_ms if found.rank.costs else 0)
    sentence = (
        f"{named(job, [found.rank])} needs {duration_ms(found.lag_ms)} ({share}) more a step than the others "
        f"outside communication, mostly through {_CAUSES[found.cause]}."
    )
    return sentence + (" It also launches a different number of kernels." if found.different_work else "")


def saving(shared: SharedFinding) -> str:
    finding, worst = shared.finding, shared.worst
    if not finding.saving_ms or finding.saving_ms <= 0 or worst.costs is None:
        return ""
    verb = "saves at most" if finding.saving_is_ceiling else "saves up to" if len(shared.ranks) > 1 else "saves"
    return f"{verb} {duration_ms(finding.saving_ms)} ({percent(finding.saving_ms, worst.window.measured_ms or 0)})"


def extent(job: Job, shared: SharedFinding) -> str:
    figures = f"; the figures are those of {named(job, [shared.worst])}" if len(shared.ranks) > 1 else ""
    return f"On {named(job, shared.ranks)}{figures}."


def _gaps(job: Job) -> list[str]:
    runs = [str(run[0]) if len(run) == 1 else f"{run[0]}–{run[-1]}" for run in job.missing]
    count = sum(map(len, job.missing))
    listed = ", ".join(runs[:_MOST_NAMED]) + (f", … ({count:,} in all)" if runs[_MOST_NAMED:] else "")
    sentence = f"There is no trace of {'rank' if count == 1 else 'ranks'} {listed}, so a straggler there is not seen."
    return [sentence] if runs else []


def caveats(job: Job) -> list[str]:
    sentences = _gaps(job) + skipped_caveats(job.skipped)
    if not job.comparable:
        sentences.append("The ranks have different windows, so only like ones were compared. Name one with --range.")
    if not job.numbered and any(rank.number is not None for rank in job.ranks):
        sentences.append("Rank numbers repeat or are missing, so ranks go by their files. To compare runs, use `diff`.")
    if job.verdict is Verdict.FIXABLE and any(rank.costs and rank.costs.communication_ms for rank in job.ranks):
        sentences.append(
            "Each rank is replayed alone, with collectives as long as recorded: the job's gain can differ."
        )
    said_by: dict[str, list[Rank]] = defaultdict(list)
    for rank in job.ranks:  # first, since a long list is cut short
        if not rank.judged:
            said_by[rank.headline].append(rank)
    for rank in job.ranks:
        for caveat in dict.fromkeys(rank.caveats):
            said_by[caveat].append(rank)
    return sentences + [
        caveat if len(ranks) == len(job.ranks) else f"On {named(job, ranks)}: {caveat}"
        for caveat, ranks in said_by.items()
    ]
