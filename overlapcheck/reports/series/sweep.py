"""A sweep in words, for the terminal, and as JSON."""

import re
from typing import Any

from rich.bar import Bar
from rich.console import Group
from rich.table import Table

from overlapcheck.analyzers.comparison.units import Unit
from overlapcheck.analyzers.diagnosis import Lane, Severity, Verdict
from overlapcheck.reports import wording
from overlapcheck.reports.diagnosis.json import SCHEMA, finding_data, to_json
from overlapcheck.reports.diagnosis.terminal import labelled, line, paragraphs
from overlapcheck.reports.text import duration_ms, duration_pair, percent
from overlapcheck.studies.results.sweep import Measurement, Sweep, is_slower, new_findings

_BAR_CELLS, _MOST_OPEN = 16, 3
_SATURATED, _MOSTLY_IDLE = 0.85, 0.1
_AMOUNT = re.compile(r"(?i)([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?:([kmg])(?:i?b)?)?")
_UNLIKE = (
    "No best value: the runs have different steps and do different amounts of work. "
    "Name the step with `--step-at` or `--range`, or pass `--whole`."
)
_OTHER_UNITS: dict[Unit | None, str] = {
    Unit.WORK: "The values cut the work into different steps, so each time is for the work of the first run's step.",
    Unit.WORKING_PART: "No step is the same in all runs, so each time is a run's working part, without start-up.",
}


def headline(sweep: Sweep) -> str:
    index, contenders = sweep.best(), [sweep.measured[index] for index in sweep.contenders()]
    if index is None:
        return _UNLIKE if contenders else "No best value: every point is unsafe or inconclusive."
    best, label = sweep.measured[index], sweep.points[index].trial.label
    slowest = max(contenders, key=lambda found: found.step_ms)
    if len(contenders) == 1:
        return f"Only {label} {'was measured' if len(sweep.measured) == 1 else 'counts'}: {duration_ms(best.step_ms)}."
    if not is_slower(slowest, best):
        which = "value" if len(contenders) == len(sweep.measured) else "value that counts"
        return f"No {which} is faster than {label}, at {duration_ms(best.step_ms)}."
    gain = wording.speedup(slowest.step_ms, best.step_ms)
    return f"Best: {label}, at {duration_ms(best.step_ms)}, {gain} as fast as the slowest."


def context(sweep: Sweep) -> str:
    best = sweep.best()
    return sweep.measured[min(sweep.measured) if best is None else best].context


def explanations(sweep: Sweep) -> list[tuple[str, str]]:
    """Why less is worse, why more is no better, what would still help and what does not count, each with a label."""
    best = sweep.best()
    rows = [] if best is None else _beside_the_best(sweep, best)
    rows += [("Compared:", _OTHER_UNITS[sweep.unit])] if sweep.unit in _OTHER_UNITS else []
    for index, found in sweep.measured.items():
        label = sweep.points[index].trial.label
        if found.verdict is Verdict.UNSAFE:
            rows.append(("Unsafe:", f"{label} has an error, so its time does not count: {_rules(found)}."))
        elif found.verdict is Verdict.INCONCLUSIVE:
            rows.append(("In doubt:", f"The time of {label} does not count. {found.headline}"))
    rows += [("Failed:", f"{point.trial.label}. {point.failure}") for point in sweep.points if point.failure]
    if sweep.interrupted:
        rows.append(("Stopped:", "The sweep was interrupted, and the remaining values were not run."))
    return rows


def _beside_the_best(sweep: Sweep, index: int) -> list[tuple[str, str]]:
    best, contenders = sweep.measured[index], sweep.contenders()
    less, more = contenders[: contenders.index(index)], contenders[contenders.index(index) + 1 :]
    sides = {"Others:": less + more} if sweep.order() is None else {"Less:": less, "More:": more}
    rows = []
    for label, others in sides.items():
        if others:
            worst = max(others, key=lambda other: sweep.measured[other].step_ms)
            rows.append((label, _comparison(sweep.points[worst].trial.label, sweep.measured[worst], best)))
    return rows + [
        ("Still open:", f"{wording.titled(found)}. {found.fix}")
        for found in best.findings[:_MOST_OPEN]
        if found.severity is not Severity.NOTE
    ]


def _comparison(label: str, other: Measurement, best: Measurement) -> str:
    if not is_slower(other, best):
        return "Gains nothing. " + _limit(best)
    opening = f"{label} is {percent(other.step_ms - best.step_ms, best.step_ms)} slower."
    if causes := new_findings(other, best):
        return f"{opening} {wording.titled(causes[0])}: {causes[0].message}"
    half_the_gap_ms = (other.step_ms - best.step_ms) / 2
    if other.submission_ms and best.submission_ms and other.submission_ms - best.submission_ms > half_the_gap_ms:
        times = duration_pair(best.submission_ms, " to ", other.submission_ms)
        return f"{opening} The host's time in submitting calls grows from {times}."
    lane = max(other.engine_use, key=other.engine_use.__getitem__)
    busy_ms, best_busy_ms = other.engine_use[lane] * other.step_ms, best.engine_use.get(lane, 0.0) * best.step_ms
    if busy_ms - best_busy_ms > half_the_gap_ms:
        return f"{opening} The {lane} engine's busy time grows from {duration_pair(best_busy_ms, ' to ', busy_ms)}."
    if other.engine_use[lane] < _MOSTLY_IDLE:
        return f"{opening} The GPU is mostly idle, so the time goes to the host."
    shares = f"{other.engine_use[lane]:.0%} of the time instead of {best.engine_use.get(lane, 0.0):.0%}"
    return f"{opening} Less of the work overlaps: the {lane} engine is busy {shares}."


def _limit(best: Measurement) -> str:
    if warnings := [found for found in best.findings if found.severity is not Severity.NOTE]:
        return f"The time is held up by {wording.titled(warnings[0])}."
    lane, share = max(best.engine_use.items(), key=lambda use: use[1])
    if share >= _SATURATED:
        return f"The {lane} engine is already busy {share:.0%} of the time."
    return f"The busiest engine, {lane}, stays at {share:.0%}."


def _rules(measurement: Measurement) -> str:
    return ", ".join(dict.fromkeys(found.rule for found in measurement.findings if found.severity is not Severity.NOTE))


def lanes(sweep: Sweep) -> list[Lane]:
    return [lane for lane in Lane if any(lane in found.engine_use for found in sweep.measured.values())]


def shown_order(sweep: Sweep) -> list[int]:
    """The points by their values: numbers and sizes from least to greatest, and words as they were typed."""
    ranks = []
    for name in sweep.names:
        values = list(dict.fromkeys(point.trial.values[name] for point in sweep.points))
        amounts = {value: amount for value in values if (amount := _amount(value)) is not None}
        ranks.append(sorted(amounts, key=amounts.__getitem__) + [value for value in values if value not in amounts])

    def key(index: int) -> list[int]:
        return [rank.index(value) for rank, value in zip(ranks, sweep.points[index].trial.values.values(), strict=True)]

    return sorted(range(len(sweep.points)), key=key)


def _amount(value: str) -> float | None:
    """Reads 16, 1e-3, 64k and 4MiB."""
    found = _AMOUNT.fullmatch(value)
    return float(found[1]) * 1024 ** " KMG".index((found[2] or " ").upper()) if found else None


def marks(sweep: Sweep) -> list[str | None]:
    """For each point in the shown order: "best", "unsafe", "inconclusive", "failed" or nothing."""
    best = sweep.best()

    def mark(index: int) -> str | None:
        if index not in sweep.measured:
            return "failed"
        verdict = sweep.measured[index].verdict
        return str(verdict) if verdict in (Verdict.UNSAFE, Verdict.INCONCLUSIVE) else "best" if index == best else None

    return [mark(index) for index in shown_order(sweep)]


def table(sweep: Sweep) -> tuple[list[str], list[list[str]]]:
    """The headings, and one row for each point in the shown order."""
    used = lanes(sweep)
    rows = []
    for point in (sweep.points[index] for index in shown_order(sweep)):
        cells = ["failed", *[""] * (len(used) + 2)]
        if found := point.measurement:
            shares = [percent(found.engine_use.get(lane, 0.0), 1) for lane in used]
            cells = [
                duration_ms(found.step_ms),
                duration_ms(found.submission_ms),
                *shares,
                _rules(found) or found.verdict,
            ]
        rows.append([*point.trial.values.values(), *cells])
    return [*sweep.names, "step", "CPU submission", *used, "findings"], rows


def sweep_terminal_report(sweep: Sweep) -> Group:
    best, (headings, rows) = sweep.best(), table(sweep)
    longest_ms, bar_column = max(found.step_ms for found in sweep.measured.values()), len(sweep.names) + 1
    grid = Table(box=None, header_style="dim", collapse_padding=True, pad_edge=False)
    for heading in [*headings[:bar_column], "", *headings[bar_column:]]:
        gives_way = heading in ("", "findings")  # on a narrow terminal
        grid.add_column(line(heading), justify="left" if gives_way else "right", no_wrap=not gives_way, overflow="fold")
    for index, row in zip(shown_order(sweep), rows, strict=True):
        bar = Bar(longest_ms, 0, sweep.measured[index].step_ms if index in sweep.measured else 0, width=_BAR_CELLS)
        cells = [line(cell, "bold green" if index == best else "") for cell in row]
        grid.add_row(*cells[:bar_column], bar, *cells[bar_column:])
    conclusion = [line(headline(sweep), "bold"), labelled(explanations(sweep))]
    return paragraphs([[line(context(sweep), "bold")], [grid], conclusion])


def sweep_json_report(sweep: Sweep) -> str:
    points = [
        {"values": point.trial.values, "failure": point.failure, **_measurement_data(point.measurement)}
        for point in sweep.points
    ]
    best = sweep.best()
    return to_json(
        {
            "schema": SCHEMA,
            "best": None if best is None else sweep.points[best].trial.values,
            "headline": headline(sweep),
            "explanations": [" ".join(row) for row in explanations(sweep)],
            "unit": sweep.unit,
            "interrupted": sweep.interrupted,
            "points": points,
        }
    )


def _measurement_data(found: Measurement | None) -> dict[str, Any]:
    return {
        "verdict": found and found.verdict,
        "measured_ms": found and (found.median_ms or found.step_ms),
        "compared_ms": found and found.step_ms,
        "noise_ms": found and found.noise_ms,
        "submission_ms": found and found.submission_ms,
        "engine_use": {lane.name.lower(): share for lane, share in found.engine_use.items()} if found else {},
        "findings": [finding_data(finding) for finding in found.findings] if found else [],
    }
