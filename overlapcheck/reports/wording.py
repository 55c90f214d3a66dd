"""The sentences that the terminal, Markdown and HTML reports share. They are plain text: each report escapes them."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from overlapcheck.analyzers.base.phrases import counted
from overlapcheck.analyzers.diagnosis import (
    Cause,
    Confidence,
    DeviceSummary,
    Diagnosis,
    EngineUse,
    Finding,
    Location,
    Participant,
    Severity,
    StepKind,
    Verdict,
    Window,
)
from overlapcheck.analyzers.headline import Headline
from overlapcheck.analyzers.proposals.proposals import Group
from overlapcheck.analyzers.rules import all_rules
from overlapcheck.reports.text import duration_ms, duration_pair, percent, shortened
from overlapcheck.trace.kinds import Lack

STEP_TIMES = "Step times"
_GRAVE_LACKS = (Lack.GPU_ACTIVITY, Lack.API_CALLS, Lack.EVENT_EDGES)
_MOST_LEADING_NOTES = 2
_SAME_SAVING_SHARE = 0.05
_LEAST_SHOWN_SHARE = 0.05
_LEAST_RECORDING_SHARE = 0.01
_LIMITS = {"h2d": "uploads", "d2h": "downloads", "host": "the host"}


@dataclass(frozen=True)
class Step:
    """A step of the fix plan, with its findings looked up."""

    findings: tuple[Finding, ...]
    predicted_ms: float
    wins_ms: float = 0
    """Against the step before it."""

    def __str__(self) -> str:
        edits = by_edit(self.findings)
        names = " + ".join(titled(found) for found in edits)
        return f"{names} (they only pay together)" if len(edits) > 1 else names

    @property
    def outcome(self) -> str:
        return f"wins {duration_ms(self.wins_ms)} → {duration_ms(self.predicted_ms)}"


def by_edit(findings: Sequence[Finding]) -> list[Finding]:
    """Findings that one edit mends, as one finding in the place of the first."""
    merged = []
    for found in findings:
        alike = [other for other in findings if other.shared_edit == found.shared_edit] if found.shared_edit else []
        if found.shared_edit is None or len(alike) == 1:
            merged.append(found)
        elif found is alike[0]:
            joined = replace(
                found,
                rule=" + ".join(other.rule for other in alike),
                message=" ".join(other.message for other in alike),
                confidence=next((o.confidence for o in alike if o.confidence is Confidence.LIKELY), found.confidence),
                assumptions=tuple(dict.fromkeys(text for other in alike for text in other.assumptions)),
                saving_ms=found.shared_edit.saving_ms,
                saving_range_ms=None,
            )
            merged.append(joined)
    return merged


def timed(diagnosis: Diagnosis) -> bool:
    """Whether the trace's times are the program's own. A race pass slows every launch."""
    return not diagnosis.trace.info.race_pass and bool(diagnosis.window.measured_ms)


def context(diagnosis: Diagnosis) -> list[str]:
    """The GPUs, the window, its time and how much copying is hidden."""
    window, devices = diagnosis.window, diagnosis.devices
    names = Counter(device.name for device in devices)
    parts = [name if count == 1 else f"{count} × {name}" for name, count in names.items()]
    parts.append(window.description if window.spans_ns else diagnosis.trace.info.source)
    if diagnosis.trace.info.race_pass:
        parts.append("race pass, not timed")
    if timed(diagnosis):
        parts.append(
            duration_ms(window.stopwatch_ms) + (" each" if window.instances > 1 else "") + _if_recorded(window)
        )
        if copy_ns := sum(device.copy_busy_ns for device in devices):
            parts.append(f"{percent(sum(device.overlap_ns for device in devices), copy_ns)} of copy time hidden")
    return [shortened(part, 160) for part in parts if part]


def _if_recorded(window: Window) -> str:
    """Also where the difference is small, if the mean would otherwise stand below the fastest step that is shown."""
    if window.mean_ms is None or duration_ms(window.mean_ms) == duration_ms(window.stopwatch_ms):
        return ""
    is_small = window.mean_ms - window.stopwatch_ms < _LEAST_RECORDING_SHARE * window.mean_ms
    if is_small and window.stopwatch_ms >= min(window.instance_ms, default=0):
        return ""
    return f" ({duration_ms(window.mean_ms)} while recording)"


def resource(name: str) -> str:
    return _LIMITS.get(name, name)


def place(location: Location) -> str:
    """The PyTorch profiler's line is where a function starts, so the operator tells its statements apart."""
    vague = location.file and location.operator and not location.code
    return f"{location} ({location.operator})" if vague else str(location)


def titled(finding: Finding) -> str:
    return f"{finding.rule} at {place(finding.location)}" if str(finding.location) else finding.rule


def saving(finding: Finding, diagnosis: Diagnosis) -> str:
    """Such as "saves 7.80 ms (44%)", or nothing where there is no gain to state."""
    if not finding.saving_ms or finding.saving_ms <= 0 or not timed(diagnosis):
        return ""
    verb = "saves at most" if finding.saving_is_ceiling else "saves"
    return f"{verb} {duration_ms(finding.saving_ms)} ({percent(finding.saving_ms, diagnosis.window.stopwatch_ms)})"


def qualities(finding: Finding) -> list[str]:
    parts = [str(finding.severity), *sort_of(finding)]
    if spread := time_range(finding.saving_range_ms):
        parts.append(f"saving between {spread}")
    return parts


def alone(finding: Finding) -> str:
    """Explains a saving that rests on other fixes, or that they take from. Nothing where they leave it as it is."""
    saving_ms = finding.shared_edit.saving_ms if finding.shared_edit else finding.saving_ms
    if finding.alone_ms is None or not saving_ms or abs(finding.alone_ms / saving_ms - 1) < _SAME_SAVING_SHARE:
        return ""
    by_itself = (
        duration_ms(finding.alone_ms) if finding.alone_ms > _SAME_SAVING_SHARE * saving_ms else "next to nothing"
    )
    return f"{by_itself} alone, and {duration_ms(saving_ms)} once the other fixes are in"


def rewritten(finding: Finding) -> list[str]:
    """The user's line before and after, as in a patch."""
    return [f"- {finding.suggestion.before}", f"+ {finding.suggestion.after}"] if finding.suggestion else []


def time_range(range_ms: tuple[float, float] | None) -> str:
    if range_ms is None or duration_ms(range_ms[0]) == duration_ms(range_ms[1]):
        return ""
    return duration_pair(range_ms[0], " and ", range_ms[1])


def participant(party: Participant) -> str:
    return party.description if party.stream is None else f"{party.description}, stream {party.stream}"


def place_and_code(location: Location) -> str:
    return f"{place(location)}  {(location.code or '').strip()}".strip()


def plan(diagnosis: Diagnosis) -> list[Step]:
    by_fix = {found.fix_id: found for found in diagnosis.findings}
    steps, before_ms = [], diagnosis.window.stopwatch_ms
    for step in diagnosis.plan:
        after_ms = step.predicted_unrecorded_ms or step.predicted_mean_ms or step.predicted_ms
        findings = tuple(by_fix[fix] for fix in step.fix_ids if fix in by_fix)
        steps.append(Step(findings, after_ms, max(before_ms - after_ms, 0)))
        before_ms = after_ms
    return steps


def outside_plan(diagnosis: Diagnosis) -> list[Finding]:
    """Errors and warnings whose fixes the prediction does not include."""
    return [found for found in diagnosis.findings if found.severity is not Severity.NOTE and found.fix_id is None]


def leading_notes(diagnosis: Diagnosis) -> list[Finding]:
    """The notes to spell out. With no warning or error, they are all the advice there is."""
    only_notes = all(found.severity is Severity.NOTE for found in diagnosis.findings)
    return list(diagnosis.findings[:_MOST_LEADING_NOTES]) if only_notes else []


def speedup(before_ms: float, after_ms: float) -> str:
    ratio = before_ms / after_ms if after_ms > 0 else 1.0
    return f"{ratio:.2f}×" if ratio < 1.2 else f"{ratio:.1f}×"


def _prediction(window: Window) -> tuple[float | None, tuple[float, float] | None]:
    if window.predicted_unrecorded_ms is not None:
        return window.predicted_unrecorded_ms, window.predicted_unrecorded_range_ms
    if window.predicted_mean_ms is None:
        return window.predicted_ms, window.predicted_range_ms
    return window.predicted_mean_ms, window.predicted_mean_range_ms


def outlook(diagnosis: Diagnosis) -> str | None:
    """What the fixes win together."""
    measured_ms, (predicted_ms, range_ms) = diagnosis.window.stopwatch_ms, _prediction(diagnosis.window)
    fixes = sum(len(by_edit(step.findings)) for step in plan(diagnosis))
    if not fixes or not measured_ms or predicted_ms is None or diagnosis.verdict is Verdict.INCONCLUSIVE:
        return None
    details = speedup(measured_ms, predicted_ms)
    if spread := time_range(range_ms):
        details += f"; between {spread}"
    limit = f", then limited by {resource(diagnosis.bottleneck)}" if diagnosis.bottleneck else ""
    which = "this fix" if fixes == 1 else "these fixes"
    return f"With {which}: {duration_pair(measured_ms, ' → ', predicted_ms)} ({details}){limit}."


def floor(diagnosis: Diagnosis) -> str | None:
    if diagnosis.floor is None or not timed(diagnosis):
        return None
    return f"{duration_ms(diagnosis.floor.time_ms)}, set by {resource(diagnosis.floor.resource)}; no schedule is faster"


def critical_path(diagnosis: Diagnosis) -> list[tuple[str, float]]:
    """Each resource in words with its time, largest first."""
    parts = diagnosis.critical_path_ms.items() if timed(diagnosis) else ()
    return sorted(((resource(name), time_ms) for name, time_ms in parts if time_ms > 0), key=lambda part: -part[1])


def idle_causes(engine: EngineUse) -> list[tuple[Cause, int]]:
    return sorted(((cause, ns) for cause, ns in engine.idle_ns.items() if ns > 0), key=lambda part: -part[1])


def shares(parts: list[tuple[str, float]], whole: float, most: int) -> str:
    return ", ".join(f"{name} {percent(part, whole)}" for name, part in parts[:most] if part >= whole * 0.005)


def device_title(device: DeviceSummary) -> str:
    number = f"GPU {device.device}"
    return number if device.name == number else f"{number} · {device.name}"


def device_totals(device: DeviceSummary) -> str:
    parts = [counted(device.kernels, "kernel"), counted(device.copies, "copy", "copies")]
    parts.append(f"idle {percent(device.idle_ns, device.window_ns)} of the time")
    if device.copy_busy_ns and device.kernel_busy_ns:
        copies, kernels = (percent(device.overlap_ns, ns) for ns in (device.copy_busy_ns, device.kernel_busy_ns))
        parts.append(f"{copies} of copy time and {kernels} of kernel time hidden")
    if device.communication_ns:
        parts.append(f"{percent(device.exposed_communication_ns, device.communication_ns)} of communication exposed")
    return " · ".join(parts)


def caveats(diagnosis: Diagnosis) -> list[str]:
    """Those that bear on the result. Most of what a source lacks is routine."""
    routine = [remedy for part, remedy in diagnosis.trace.info.lacks.items() if part not in _GRAVE_LACKS]
    return [caveat for caveat in diagnosis.caveats if caveat not in routine]


def lacking(diagnosis: Diagnosis) -> str:
    """Names the parts whose caveats `caveats` leaves out."""
    left_out = set(diagnosis.caveats) - set(caveats(diagnosis))
    return ", ".join(_part(part) for part, remedy in diagnosis.trace.info.lacks.items() if remedy in left_out)


def _part(part: Lack) -> str:
    return part.replace("_", " ").replace("api", "API").replace("gpu", "GPU")


def split_headline(verdict: str, headline: str) -> tuple[str, str]:
    """The verdict as the headline words it, such as "probably unsafe", and the rest of the headline."""
    parts = Headline.of(verdict, headline)
    return parts.label.lower(), sentence(parts.detail)


def sentence(text: str) -> str:
    """With a capital, unless it begins with a name that is typed as it is, such as a rule's."""
    return text if text.partition(" ")[0] in all_rules() else text[:1].upper() + text[1:]


def sort_of(finding: Finding) -> list[str]:
    """Its group, where that says anything, and how sure it is."""
    return [*([] if finding.group == Group.OTHER.value else [finding.group]), str(finding.confidence)]


def time_bars(diagnosis: Diagnosis) -> list[tuple[str, float, str, str]]:
    """Label, time, tone and remark for the measured, predicted and best possible times."""
    window = diagnosis.window
    times_ms, (predicted_ms, range_ms) = window.elapsed_ms or window.instance_ms, _prediction(window)
    spread = time_range((min(times_ms), max(times_ms))) if times_ms else ""
    mean_of = f"mean of {len(times_ms):,}, between {spread}" if spread else ""
    bars = [("Measured", window.mean_ms or window.stopwatch_ms, "measured", mean_of)]
    if _if_recorded(window):
        how = "from steps with tracing off" if window.recording_cost_measured else "estimated"
        bars.append(("Unrecorded", window.stopwatch_ms, "measured", f"without the profiler's cost, {how}"))
    if outlook(diagnosis) and predicted_ms is not None:
        remark = f"{speedup(window.stopwatch_ms, predicted_ms)} faster"
        if spread := time_range(range_ms):
            remark += f", between {spread}"
        bars.append(("Predicted", predicted_ms, "predicted", remark))
    if diagnosis.floor is not None:
        remark = f"set by {resource(diagnosis.floor.resource)}; no schedule is faster"
        bars.append(("Floor", diagnosis.floor.time_ms, "floor", remark))
    return bars


def model_check(diagnosis: Diagnosis) -> str | None:
    measured_ms, replayed_ms = diagnosis.window.measured_ms, diagnosis.window.replayed_ms
    if not measured_ms or replayed_ms is None:
        return None
    miss, what = abs(replayed_ms / measured_ms - 1), "median" if diagnosis.window.instances > 1 else "time"
    return f"with no fix, the replay gives {duration_ms(replayed_ms)}, {miss:.1%} from the measured {what}"


def about_window(diagnosis: Diagnosis) -> list[tuple[str, str]]:
    """What one step is, how the steps' times spread, and what else the run holds."""
    window = diagnosis.window
    if not timed(diagnosis):
        return []
    rows = [("One step", window.step), (STEP_TIMES, _step_times(window)), ("Left out", _left_out(window))]
    rows += [("Other steps", _other_kind(kind)) for kind in window.other_kinds]
    return [(label, text) for label, text in rows if text]


def _step_times(window: Window) -> str | None:
    if window.slowest is None or window.mean_ms is None or window.instances < 2:
        return None
    times_ms = window.elapsed_ms
    spread = time_range((min(times_ms), max(times_ms)))
    text = f"between {spread}, median {duration_ms(statistics.median(times_ms))}" if spread else "all alike"
    between_ms = window.mean_ms - statistics.fmean(window.instance_ms)
    if between_ms >= _LEAST_SHOWN_SHARE * window.mean_ms:
        text += f"; {duration_ms(between_ms)} of each lies between the ranges"
    return f"{text}; step {window.slowest + 1:,} is the slowest" if spread else text


def _left_out(window: Window) -> str | None:
    if (margins := window.margins) is None:
        return None
    parts = [
        f"{duration_ms(time_ms)} of {name}"
        + (f" ({percent(work_share, 1)} of the GPU's work)" if work_share >= _LEAST_SHOWN_SHARE else "")
        for name, time_ms, work_share in (
            ("start-up", margins.startup_ms, margins.startup_work_share),
            ("tear-down", margins.teardown_ms, margins.teardown_work_share),
        )
        if time_ms >= _LEAST_SHOWN_SHARE * margins.working_ms
    ]
    return f"{' and '.join(parts)}; --whole takes it in" if parts else None


def _other_kind(kind: StepKind) -> str:
    worst = [found for found in kind.findings if found.severity is not Severity.NOTE][:1]
    cause = "".join(f" See {titled(found)}." for found in worst)
    each = duration_ms(kind.mean_ms) + (" each" if kind.instances > 1 else "")
    more = f"`analyze --kind {kind.kind}` reports on them."
    return f"{shortened(kind.description, 160)}, {each}. {kind.headline}{cause} {more}"


def about(diagnosis: Diagnosis) -> list[tuple[str, str]]:
    trace, submission_ms = diagnosis.trace, diagnosis.window.submission_ms
    facts = [
        ("Source", trace.info.source),
        ("Content", f"{counted(trace.ops.height, 'GPU operation')}, {counted(trace.calls.height, 'API call')}"),
        ("Window", diagnosis.window.description),
        ("Model check", model_check(diagnosis)),
        ("Submitting work", None if submission_ms is None else f"{duration_ms(submission_ms)} of host time"),
    ]
    facts += [(f"Lacks {_part(part)}", remedy) for part, remedy in trace.info.lacks.items()]
    return [(name, value) for name, value in facts if value]
