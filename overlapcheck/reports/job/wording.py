"""The sentences and table cells that every report of a job shares."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence

from overlapcheck.analyzers.base.phrases import counted, size
from overlapcheck.analyzers.diagnosis import Confidence, Diagnosis, Severity, Verdict
from overlapcheck.analyzers.headline import Headline
from overlapcheck.analyzers.jobs.job import CollectiveUse, Job, SharedFinding, Straggler
from overlapcheck.analyzers.jobs.rank import Rank
from overlapcheck.analyzers.jobs.traces import as_diagnosis
from overlapcheck.analyzers.jobs.wording import MOST_NAMED, PARTS
from overlapcheck.analyzers.jobs.wording import labels as labels
from overlapcheck.analyzers.jobs.wording import named as named
from overlapcheck.analyzers.rules import straggler as straggler_rule
from overlapcheck.reports import wording
from overlapcheck.reports.text import duration_ms, percent
from overlapcheck.trace.skipped import skipped_caveats

COLUMNS = ("Rank", "Verdict", "Step", "With fixes", "Compute", "Copies", "Idle", "Communication", "Waiting", "Exposed")
LATE = straggler_rule.RULE.name
BLANK = "–"
_FIGURE = re.compile(r"\d[\d.,]*( [µnm]?s\b)?")


def job_diagnosis(job: Job, base: Diagnosis) -> Diagnosis:
    """For what reads a `Diagnosis`: the gates, `diff` and the Python API."""
    return as_diagnosis(job, base, full_headline(job), caveats(job))


def title(job: Job) -> str:
    present = len(job.ranks) + len(job.failures)
    if job.numbered and present < (job.world_size or 0):
        return f"{present:,} of {job.world_size:,} ranks"
    return counted(present, "rank")


def context(job: Job) -> list[str]:
    gpus = {key: name for rank in job.ranks for key, name in rank.gpus.items()}
    parts = [
        f"{count} × {name}" for name, count in Counter(gpus.values()).most_common(2) if not name.startswith("GPU ")
    ]
    if job.slowest.costs is not None:
        each = "each" if job.replayed and job.slowest.instances > 1 else "on the slowest"
        parts += [job.window.description, f"{duration_ms(job.window.stopwatch_ms)} {each}"]
    return [title(job), *parts]


def verdict(job: Job) -> str:
    """Says "probably" where every error rests on an assumption, as the report of one trace does."""
    errors = [found for rank in job.ranks for found in rank.findings if found.severity is Severity.ERROR]
    doubtful = job.verdict is Verdict.UNSAFE and all(found.confidence is Confidence.LIKELY for found in errors)
    return f"probably {job.verdict}" if doubtful else job.verdict


def headline(job: Job) -> str:
    severity = Severity.ERROR if job.verdict is Verdict.UNSAFE else Severity.WARNING
    serious = [shared for shared in job.findings if shared.finding.severity is severity and not is_told(job, shared)]
    if job.verdict is Verdict.HEALTHY:
        sentence = "nothing holds up the job" if job.replayed else "no rank has a warning"
        sentence += f"; limited by {wording.resource(job.bottleneck)}" if job.bottleneck else ""
    elif job.verdict is Verdict.INCONCLUSIVE or not serious:
        judged = sum(rank.judged for rank in job.ranks)
        sentence = f"{judged:,} of {counted(len(job.ranks) + len(job.failures), 'rank')} could be judged"
    else:
        first = f"{serious[0].finding.rule} on {named(job, serious[0].ranks)}"
        sentence = first + (f", and {counted(len(serious) - 1, f'more {severity}')}" if serious[1:] else "")
    before_ms, after_ms = job.window.stopwatch_ms, job.window.predicted_unrecorded_ms or job.window.predicted_mean_ms
    if job.plan and job.verdict is Verdict.FIXABLE and before_ms and after_ms:
        sentence += (
            f"; {duration_ms(before_ms)} can become {duration_ms(after_ms)} ({wording.speedup(before_ms, after_ms)})"
        )
    sentence += f"; {counted(len(job.stragglers), LATE)}" if job.stragglers and not job.replayed else ""
    return sentence + (f"; {counted(len(job.failures), 'rank')} left out." if job.failures else ".")


def is_told(job: Job, shared: SharedFinding) -> bool:
    """It is a straggler's cause, which the straggler's own finding tells in full."""
    causes = (each.finding for each in job.stragglers if each.finding and job.replayed)
    return any((cause.rule, cause.location) == (shared.finding.rule, shared.finding.location) for cause in causes)


def full_headline(job: Job) -> str:
    return Headline.of(verdict(job), headline(job))


def table(job: Job, ranks: Sequence[Rank]) -> tuple[list[str], list[list[str]]]:
    """The headings and the rows, without the columns that are blank for all these ranks."""
    cells = rows(job, ranks)
    used = [index for index in range(len(COLUMNS)) if any(row[index] != BLANK for row in cells)]
    return [COLUMNS[index] for index in used], [[row[index] for index in used] for row in cells]


def rows(job: Job, ranks: Sequence[Rank]) -> list[tuple[str, ...]]:
    """The cells of `COLUMNS`."""
    late = {found.rank.identity for found in job.stragglers}
    return [
        (label, LATE if rank.identity in late else _own_verdict(job, rank), *_times(job, rank))
        for label, rank in zip(labels(job, ranks), ranks, strict=True)
    ]


def _own_verdict(job: Job, rank: Rank) -> str:
    """What a rank could win by itself means nothing in a job that was replayed whole."""
    return BLANK if job.replayed and rank.verdict in (Verdict.HEALTHY, Verdict.FIXABLE) else str(rank.verdict)


def _times(job: Job, rank: Rank) -> tuple[str, ...]:
    costs, window = rank.costs, rank.window
    if costs is None:
        return (BLANK,) * len(COLUMNS[2:])
    step = duration_ms(window.stopwatch_ms)
    fixed = duration_ms(window.predicted_unrecorded_ms or window.predicted_mean_ms or window.stopwatch_ms)
    exposed = (
        f"{duration_ms(costs.exposed_communication_ms)} ({percent(costs.exposed_communication_ms, costs.step_ms)})"
    )
    return (
        step,
        fixed if rank.verdict is Verdict.FIXABLE and fixed != step and not job.replayed else BLANK,
        duration_ms(costs.compute_ms),
        duration_ms(costs.other_ms) if costs.other_ms else BLANK,
        duration_ms(costs.idle_ms),
        duration_ms(costs.communication_ms) if costs.communication_ms else BLANK,
        BLANK if rank.wait_ms is None else duration_ms(rank.wait_ms),
        exposed if costs.communication_ms else BLANK,
    )


def notable(job: Job, most: int) -> list[Rank]:
    """The ranks for a short table: stragglers, the extremes of exposed communication, then the first."""
    timed = sorted(job.ranks, key=lambda rank: rank.costs.exposed_communication_ms if rank.costs else 0)
    wanted = [*(each.rank for each in job.stragglers[: most - 2]), timed[-1], job.slowest, timed[0], *job.ranks]
    kept = set(list(dict.fromkeys(rank.identity for rank in wanted))[:most])
    return [rank for rank in job.ranks if rank.identity in kept]


def straggler(job: Job, found: Straggler) -> str:
    who = named(job, [found.rank])
    if found.late_steps:
        late = duration_ms(found.lag_ms * job.steps / found.late_steps)
        sentence = f"{who} is last in {found.late_steps:,} of {counted(job.steps, 'step')}, by {late}."
    else:
        sentence = (
            f"{who} needs {duration_ms(found.lag_ms)} ({percent(found.lag_ms, found.usual_ms)}) more a step than the "
            f"others outside communication, mostly through {PARTS[found.cause]}."
        )
    sentence += f" See {wording.titled(found.finding)}." if found.finding else ""
    return sentence + (" It also launches a different number of kernels." if found.different_work else "")


def collective(use: CollectiveUse) -> str:
    what = use.kind + (f" of {size(use.bytes)}" if use.bytes else "")
    rate = f" at {use.gb_s:.3g} GB/s" if use.gb_s else ""
    return (
        f"{what} among {use.ranks:,} ranks, {use.count:.3g} a step: {duration_ms(use.wait_ms)} waiting for a late "
        f"rank, {duration_ms(use.transfer_ms)} transferring{rate}."
    )


def plan(job: Job) -> list[str]:
    by_id = {shared.finding.fix_id: shared.finding for shared in job.findings}
    return [
        " + ".join(wording.titled(by_id[fix]) for fix in step.fix_ids)
        + f" → {duration_ms(step.predicted_unrecorded_ms or step.predicted_mean_ms)}"
        for step in job.plan
    ]


def saving(job: Job, shared: SharedFinding) -> str:
    finding, worst = shared.finding, shared.worst
    if not finding.saving_ms or finding.saving_ms <= 0 or worst.costs is None:
        return ""
    verb = "saves up to" if len(shared.ranks) > 1 and not job.replayed else "saves"
    share = percent(finding.saving_ms, (job if job.replayed else worst).window.stopwatch_ms)
    return f"{'saves at most' if finding.saving_is_ceiling else verb} {duration_ms(finding.saving_ms)} ({share})"


def extent(job: Job, shared: SharedFinding) -> str:
    figures = f"; the figures are those of {named(job, [shared.worst])}" if len(shared.ranks) > 1 else ""
    priced = ", and the saving is the job's" if job.replayed and shared.finding.saving_ms else ""
    return f"On {named(job, shared.ranks)}{figures}{priced}."


def own_report_command(rank: Rank) -> str:
    which = f" --rank {rank.number}" if rank.shares_file else ""
    return f"overlapcheck analyze {shlex.quote(rank.file)}{which} --html rank.html"


def failures(job: Job) -> list[str]:
    return [each.reason if each.file in each.reason else f"{each.file}: {each.reason}" for each in job.failures]


def _gaps(job: Job) -> list[str]:
    runs = [str(run[0]) if len(run) == 1 else f"{run[0]}–{run[-1]}" for run in job.missing]
    count = sum(map(len, job.missing))
    listed = ", ".join(runs[:MOST_NAMED]) + (f", … ({count:,} in all)" if runs[MOST_NAMED:] else "")
    sentence = f"There is no trace of {'rank' if count == 1 else 'ranks'} {listed}, so a straggler there is not seen."
    waiting = " Waiting for one counts as transfer." if job.replayed else ""
    return [sentence + waiting] if runs else []


def caveats(job: Job) -> list[str]:
    """Those about the job and about some of its ranks come first, since a long list is cut short."""
    sentences = [*_gaps(job), *job.caveats, *skipped_caveats(job.skipped)]
    if not job.comparable:
        sentences.append("The ranks have different windows, so only like ones were compared. Name one with --range.")
    if not job.numbered and any(rank.number is not None for rank in job.ranks):
        sentences.append("Rank numbers repeat or are missing, so ranks go by their files. To compare runs, use `diff`.")
    said: dict[str, dict[int, str]] = defaultdict(dict)
    for index, rank in enumerate(job.ranks):
        if not rank.judged:
            said[_FIGURE.sub("", rank.headline)][index] = rank.headline
    unjudged = set(said)
    for index, rank in enumerate(job.ranks):
        for caveat in rank.caveats:
            said[_FIGURE.sub("", caveat)].setdefault(index, caveat)
    routine_last = sorted(said, key=lambda gist: gist not in unjudged and len(said[gist]) == len(job.ranks))
    return sentences + [_said_once(job, said[gist]) for gist in routine_last]


def _said_once(job: Job, texts: dict[int, str]) -> str:
    """`texts` is by position of the rank, and differs at most in its figures."""
    ranks, first = [job.ranks[index] for index in texts], next(iter(texts.values()))
    if len(set(texts.values())) > 1:
        return f"On {named(job, ranks)}, with the figures of {named(job, ranks[:1])}: {first}"
    return first if len(ranks) == len(job.ranks) else f"On {named(job, ranks)}: {first}"
