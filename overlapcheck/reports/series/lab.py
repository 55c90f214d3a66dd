"""The lab in words, for the terminal, and as JSON."""

from collections.abc import Sequence
from statistics import fmean, median

import polars as pl
from rich.console import Group, RenderableType
from rich.table import Table

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.comparison import step_noise_ms
from overlapcheck.analyzers.diagnosis import Diagnosis, Finding, Severity, Verdict, Window
from overlapcheck.reports import wording
from overlapcheck.reports.diagnosis.json import SCHEMA, diagnosis_data, to_json
from overlapcheck.reports.diagnosis.terminal import engine_strips, labelled, line, paragraphs
from overlapcheck.reports.text import duration_ms, duration_pair, percent
from overlapcheck.studies.results.lab import Lab, Outcome, Stage, submitted_ms
from overlapcheck.trace.kinds import OpKind

HEADINGS = ("stage", "step", "with fixes", "floor", "submitted after", "verdict")
_LEAST_CHANGE = 0.03
_FEWEST_PAIRS = 5
"""By chance, all of five steps are faster once in 32 times."""


def provenance(lab: Lab) -> str:
    names = (device.name for outcome in lab.outcomes if outcome.diagnosis for device in outcome.diagnosis.devices)
    gpus = list(dict.fromkeys(names)) or ["GPU"]
    if lab.recorded_because is None:
        return f"Measured just now on this machine's {' and '.join(gpus)}."
    origin = " and an ".join(gpus)
    return f"These are bundled recordings from an {origin}, not measurements of this machine. {lab.recorded_because}"


def summary_rows(lab: Lab) -> list[list[str]]:
    rows = []
    for number, outcome in enumerate(lab.outcomes, 1):
        cells = ["", "", "", "", "failed"]
        if found := outcome.diagnosis:
            window = found.window
            predicted = duration_ms(window.predicted_mean_ms) if wording.outlook(found) else ""
            floor = duration_ms(found.floor.time_ms) if found.floor else ""
            cells = [
                duration_ms(window.mean_ms),
                predicted,
                floor,
                duration_ms(submitted_ms(found)),
                _verdict(found, outcome.stage),
            ]
        rows.append([f"{number}. {outcome.stage.title}", *cells])
    return rows


def _shown(found: Diagnosis, stage: Stage) -> list[Finding]:
    """A note counts only in a stage that is there to show a mistake."""
    return [finding for finding in found.findings if finding.severity is not Severity.NOTE or stage.fixed_by]


def _verdict(found: Diagnosis, stage: Stage) -> str:
    """A mistake that the replay cannot price leaves the verdict healthy, so its note is named."""
    notes = _shown(found, stage) if found.verdict is Verdict.HEALTHY else []
    return notes[0].rule if notes else found.verdict


def facts(lab: Lab, outcome: Outcome, with_findings: bool = True) -> list[tuple[str, str]]:
    """A stage's measurement, findings, prediction and limits, each with a label."""
    found, stage = outcome.diagnosis, outcome.stage
    if found is None:
        return [("Failed:", outcome.failure or "")]
    before, after = lab.diagnosis_of(stage.follows), lab.diagnosis_of(stage.fixed_by)
    rows = [("Measured:", _measured(found, before)), ("Submission:", _submission(found, before))]
    outlook = wording.outlook(found)
    rows.append(("Verdict:", "" if outlook else found.headline))
    for finding in _shown(found, stage) if with_findings else ():
        place = f"Line {finding.location.line}. " if finding.location.line else ""
        rows.append((f"{finding.rule}:", place + finding.message))
        rows.append(("Fix:", finding.fix))
    if outlook:
        if after and after.window.mean_ms:
            number = 1 + [other.stage.name for other in lab.outcomes].index(stage.fixed_by or "")
            outlook += f" Stage {number} makes the change and measures {duration_ms(after.window.mean_ms)}."
        rows.append(("Predicted:", outlook))
    rows += [("Floor:", wording.floor(found) or ""), ("Hardware:", _hardware(found))]
    return [(label, text) for label, text in rows if text]


def _measured(found: Diagnosis, before: Diagnosis | None) -> str:
    now_ms, before_ms = found.window.mean_ms, before and before.window.mean_ms
    if not now_ms:
        return ""
    if before is None or not before_ms:
        return f"{duration_ms(now_ms)} a step"
    change, noise_ms = "about the same", _noise_ms(before.window.elapsed_ms, found.window.elapsed_ms)
    if _LEAST_CHANGE * before_ms < abs(now_ms - before_ms) <= noise_ms:
        change = f"within the step-to-step noise of {duration_ms(noise_ms)}"
    elif now_ms < before_ms * (1 - _LEAST_CHANGE):
        change = f"{wording.speedup(before_ms, now_ms)} as fast"
    elif now_ms > before_ms * (1 + _LEAST_CHANGE):
        change = f"{percent(now_ms - before_ms, before_ms)} slower"
    return f"{duration_pair(before_ms, ' → ', now_ms)} a step, {change}{_slow_steps(before.window, found.window)}"


def _noise_ms(before_ms: Sequence[float], now_ms: Sequence[float]) -> float:
    """Stages run the same steps in the same order. A change in every one of them is no noise, however they differ."""
    if (
        len(before_ms) == len(now_ms) >= _FEWEST_PAIRS
        and len({now < then for then, now in zip(before_ms, now_ms, strict=True)}) == 1
    ):
        return 0
    return step_noise_ms(before_ms, now_ms) or 0


def _slow_steps(before: Window, now: Window) -> str:
    """Says so where the typical step shows less than half of a gain."""
    gain_ms = fmean(before.elapsed_ms) - fmean(now.elapsed_ms)
    typical_gain_ms = median(before.elapsed_ms) - median(now.elapsed_ms)
    if gain_ms <= max(_LEAST_CHANGE * fmean(before.elapsed_ms), 2 * typical_gain_ms):
        return ""
    return f". The gain lies in the slow steps: {duration_pair(max(before.elapsed_ms), ' → ', max(now.elapsed_ms))}"


def _submission(found: Diagnosis, before: Diagnosis | None) -> str:
    now_ms, before_ms = submitted_ms(found), before and submitted_ms(before)
    if not now_ms:
        return ""
    times = f"{duration_ms(before_ms)} → {duration_ms(now_ms)}" if before_ms else duration_ms(now_ms)
    in_calls = duration_ms(found.window.submission_ms)
    return f"{times} until the host has submitted the whole step, with {in_calls} of CPU time in the submitting calls"


def _hardware(found: Diagnosis) -> str:
    """The GPU, its engines, and the copy rates that this stage's steps reached."""
    parts = [device.name for device in found.devices[:1]]
    ops = found.trace.ops[found.timeline.ops["op"]] if found.timeline else found.trace.ops
    for sm_count, copy_engines in found.trace.devices.select("sm_count", "copy_engines").head(1).drop_nulls().rows():
        parts += [counted(sm_count, "SM"), counted(copy_engines, "copy engine")]
    rate = (pl.col("bytes") / (pl.col("end_ns") - pl.col("start_ns")).clip(1)).median()
    for kind, name in ((OpKind.UPLOAD, "uploads"), (OpKind.DOWNLOAD, "downloads")):
        if gb_s := ops.filter(pl.col("kind") == kind).select(rate).item():
            parts.append(f"{name} at {gb_s:.1f} GB/s")
    return ", ".join(parts)


def lab_terminal_report(lab: Lab) -> Group:
    sections: list[list[RenderableType]] = [[line(provenance(lab), "bold")]]
    for number, outcome in enumerate(lab.outcomes, 1):
        sections.append([line(f"{number}. {outcome.stage.title}", "bold"), line(outcome.stage.lesson)])
        sections.append(list(engine_strips(outcome.diagnosis)) if outcome.diagnosis else [])
        sections.append([labelled(facts(lab, outcome), indent=2)])
    grid = Table(box=None, header_style="dim", pad_edge=False)
    for heading in HEADINGS:
        grid.add_column(heading, justify="left" if heading in ("stage", "verdict") else "right")
    for row in summary_rows(lab):
        grid.add_row(*map(line, row))
    return paragraphs([*sections, [grid]])


def lab_json_report(lab: Lab) -> str:
    stages = [
        {
            "name": outcome.stage.name,
            "title": outcome.stage.title,
            "follows": outcome.stage.follows,
            "fixed_by": outcome.stage.fixed_by,
            "failure": outcome.failure,
            "submitted_ms": outcome.diagnosis and submitted_ms(outcome.diagnosis),
            "diagnosis": outcome.diagnosis and diagnosis_data(outcome.diagnosis),
        }
        for outcome in lab.outcomes
    ]
    return to_json({"schema": SCHEMA, "recorded": lab.recorded_because is not None, "stages": stages})
