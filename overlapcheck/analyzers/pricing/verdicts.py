"""Says what a diagnosis comes to, when to abstain, and what the reader should know besides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.base.intervals import Intervals
from overlapcheck.analyzers.base.phrases import counted, duration
from overlapcheck.analyzers.diagnosis import Cause, Confidence, DeviceSummary, Finding, Lane, Severity, Verdict, Window
from overlapcheck.analyzers.headline import Headline
from overlapcheck.analyzers.model.model import Model
from overlapcheck.analyzers.model.steps import Steps
from overlapcheck.analyzers.proposals.proposals import Group
from overlapcheck.analyzers.replay.critical_path import CriticalPath
from overlapcheck.analyzers.window.activity import QUERIES, TRANSFERS
from overlapcheck.trace.kinds import CallKind, Lack, OpKind
from overlapcheck.trace.model import Trace

_TWO_DECIMALS_BELOW = 1.2
_UNSEEN = "The GPU has work that the trace does not show: from another process, or from before the capture."
_LIMITS = {"h2d": "uploads", "d2h": "downloads", "host": "the host"}


def no_activity(trace: Trace) -> str:
    """Why a trace with no GPU operations has none."""
    submitted = trace.calls["kind"].is_in([CallKind.LAUNCH, CallKind.COPY_SYNC, CallKind.COPY_ASYNC]).any()
    usual = (
        "The calls were captured, but not their work."
        if submitted
        else "The program submitted no work while it was recorded."
    )
    return f"the trace has no GPU activity. {trace.info.lacks.get(Lack.GPU_ACTIVITY, usual)}"


def reason_to_abstain(model: Model, devices: Sequence[DeviceSummary], replayed: Steps) -> str | None:
    info, recorded = model.trace.info, model.recorded_steps
    if info.dropped_records:
        return f"the profiler dropped {counted(info.dropped_records, 'record')}. Record a shorter stretch."
    if (model.activity.ops_of(OpKind.UNKNOWN_COPY) & (model.ops.instance >= 0)).any():
        return "the trace does not say which way some copies went. Record with `overlapcheck run`."
    if recorded.median_ns <= 0:
        return "most instances end before earlier work on the GPU does. Choose a longer window with --range or --whole."
    launches = model.calls_in_window(model.activity.calls_of(CallKind.LAUNCH))
    lost = np.count_nonzero(model.calls.op[launches] < 0)
    if lost > tuning.pricing.LOST_KERNELS_SHARE * len(launches):
        return f"the kernels of {lost:,} of {counted(len(launches), 'launch', 'launches')} are missing from the trace."
    if miss := _replay_miss(model, replayed):
        return f"the replay takes {duration(miss[0])} where the recording took {duration(miss[1])}. {_UNSEEN}"
    compute = [use for device in devices for use in device.engines if use.lane == Lane.COMPUTE]
    unexplained = sum(use.idle_ns.get(Cause.UNEXPLAINED, 0) for use in compute) / sum(d.window_ns for d in devices)
    if unexplained > tuning.pricing.UNEXPLAINED_IDLE_SHARE and len(model.trace.calls):
        return f"submitted kernels wait for no visible reason during {unexplained:.0%} of the window. {_UNSEEN}"
    return None


def _replay_miss(model: Model, replayed: Steps) -> tuple[float, float] | None:
    """The replayed and the recorded time, where they are far apart. A slow step must not hide a miss in the others."""
    recorded = model.recorded_steps
    times_ns = (
        (replayed.mean_ns, recorded.mean_ns),
        (replayed.median_ns, recorded.median_ns),
        (replayed.time_ns[model.usual].mean(), recorded.time_ns[model.usual].mean()),
    )
    in_all, in_median, in_usual = (abs(new - old) > tuning.pricing.REPLAY_ERROR_SHARE * old for new, old in times_ns)
    return times_ns[0] if in_all else times_ns[1] if in_median and in_usual else None


def reason_not_to_clear(model: Model) -> str | None:
    """Why finding nothing in this trace does not make the program healthy."""
    if not len(model.trace.calls):
        return "the trace has no API calls, so it cannot show what the host waited for."
    if model.trace.info.incomplete and model.instances == 1:
        return "the recording stopped before a step repeated. Record a run that gets further."
    return None


@dataclass(frozen=True)
class Limit:
    """What bounds the program once its fixes are in."""

    resource: str
    remark: str = ""
    """What follows from that, as a sentence."""

    def __str__(self) -> str:
        return _LIMITS.get(self.resource, self.resource)


def conclude(
    findings: Sequence[Finding], window: Window, limit: Limit, led_by_slow_steps: bool = False
) -> tuple[Verdict, Headline]:
    """The verdict on a trace that could be judged."""
    if unsafe := _unsafe(findings):
        return unsafe
    if not any(finding.severity == Severity.WARNING for finding in findings):
        return Verdict.HEALTHY, Headline("Healthy", ", ", f"limited by {limit}.").followed_by(limit.remark)
    before_ms, after_ms = window.stopwatch_ms, window.predicted_unrecorded_ms or window.predicted_mean_ms
    assert after_ms is not None
    priced = any(finding.fix_id is not None for finding in findings)
    gain = _gain(before_ms, after_ms)
    if led_by_slow_steps and window.predicted_without_slow_steps_ms is not None:
        at_best = _gain(before_ms, window.predicted_without_slow_steps_ms)
        slow = f"a few steps are slow. With them like the others{' and the fixes in' if priced else ''}, {at_best}."
        return Verdict.FIXABLE, Headline("Fixable", ": ", slow)
    larger = _larger_ceiling(findings, before_ms - after_ms)
    if not priced and (larger is None or larger.group == Group.OTHER.value):
        return Verdict.FIXABLE, Headline("Fixable on the host", ". ", limit.remark)
    if larger:
        most = f"{larger.rule} costs up to {duration((larger.saving_ms or 0) * 1e6)}, the most of any finding"
        others = f" With the other fixes alone, {gain}." if priced else ""
        return Verdict.FIXABLE, Headline("Fixable on the host", ": ", f"{most}.{others}")
    return Verdict.FIXABLE, Headline("Fixable", ": ", f"{gain}, then limited by {limit}.")


def _larger_ceiling(findings: Sequence[Finding], planned_ms: float) -> Finding | None:
    """A warning outside the plan that dwarfs all of the plan's gain."""
    ceilings = [found for found in findings if found.saving_is_ceiling and found.severity is Severity.WARNING]
    largest = max(ceilings, key=lambda found: found.saving_ms or 0, default=None)
    dwarfs = largest and (largest.saving_ms or 0) > tuning.host.HEADLINE_CEILING_RATIO * planned_ms
    return largest if dwarfs else None


def _gain(before_ms: float, after_ms: float) -> str:
    speed_up = before_ms / max(after_ms, 1e-6)
    factor = f"{speed_up:.{2 if speed_up < _TWO_DECIMALS_BELOW else 1}f}×"
    return f"{duration(before_ms * 1e6)} can become {duration(after_ms * 1e6)} ({factor})"


def abstain(findings: Sequence[Finding], reason: str) -> tuple[Verdict, Headline]:
    """The verdict on a trace that could not be judged. An error stands all the same."""
    return _unsafe(findings) or (Verdict.INCONCLUSIVE, Headline("Inconclusive", ", because ", reason))


def _unsafe(findings: Sequence[Finding]) -> tuple[Verdict, Headline] | None:
    errors = [finding for finding in findings if finding.severity == Severity.ERROR]
    if errors:
        rules = " and ".join(dict.fromkeys(finding.rule for finding in errors))
        sure = any(finding.confidence == Confidence.PROVEN for finding in errors)
        opening = "Unsafe" if sure else "Probably unsafe"
        detail = f"the results may be wrong ({rules}). Mend that before you trust any timing."
        return Verdict.UNSAFE, Headline(opening, ": ", detail)
    return None


def describe_limit(model: Model, resource: str, path: CriticalPath, findings: Sequence[Finding]) -> Limit:
    """With the first remark that applies to a program that no fix here would speed up."""
    if len(model.calls_in_window(model.waits.feedback & ~model.waits.ends_step)) >= model.instances:
        return Limit(resource, "Streams cannot help: each download decides the next upload.")
    if resource == "host":
        return Limit(resource, _host_remark(model, path))
    remark = _further_change(path, findings) or _foreign_work(model, path) or _exposed_communication(path)
    return Limit(resource, remark or (_kernel_remark(model) if resource == "compute" else ""))


def _host_remark(model: Model, path: CriticalPath) -> str:
    if path.outside_share >= 0.5:
        share = f"{path.outside_share:.0%} of the {'step' if model.instances > 1 else 'time'}"
        return f"Streams cannot help: the host is busy outside CUDA for {share}."
    return "Streams cannot help: the GPU finishes work as fast as the host submits it."


def _further_change(path: CriticalPath, findings: Sequence[Finding]) -> str | None:
    best = max(findings, key=lambda finding: finding.saving_ms or 0, default=None)
    if (
        best
        and best.saving_ms
        and best.saving_ms * 1e6 >= tuning.pricing.FURTHER_CHANGE_SHARE * sum(path.mean_ns.values())
    ):
        return f"A further change could win up to {duration(best.saving_ms * 1e6)}: see {best.rule}."
    return None


def _foreign_work(model: Model, path: CriticalPath) -> str | None:
    ops = model.ops
    foreign = path.op[(path.op >= 0) & (ops.instance[path.op] < 0)]
    beside_ns = model.window.within(ops.start[foreign], ops.end[foreign]).sum()
    if beside_ns > tuning.pricing.FOREIGN_WORK_SHARE * model.window.total_ns:
        return "It mostly waits for work that was submitted outside the window."
    return None


def _exposed_communication(path: CriticalPath) -> str | None:
    share = path.mean_ns.get("communication", 0) / max(sum(path.mean_ns.values()), 1)
    if share >= tuning.pricing.EXPOSED_COMMUNICATION_SHARE:
        return f"Communication that no kernel hides takes {share:.0%} of the time."
    return None


def _kernel_remark(model: Model) -> str:
    activity, share = model.activity, model.engines.share
    work_ns = model.engines.work * (model.ops.instance >= 0)
    computing_ns = work_ns * activity.ops_of(OpKind.KERNEL, OpKind.GRAPH)
    few_copies = work_ns[activity.ops_of(*TRANSFERS)].sum() < tuning.pricing.FEW_COPIES_RATIO * computing_ns.sum()
    if few_copies and computing_ns[share >= 1].sum() > tuning.pricing.FILLING_KERNELS_SHARE * computing_ns.sum():
        return "Streams cannot help: each kernel fills the GPU."
    used = float((computing_ns * share).sum() / max(model.recorded_ns, 1))
    in_turn = computing_ns.sum() < tuning.pricing.SERIAL_KERNELS_RATIO * model.recorded_ns
    if in_turn and used < tuning.pricing.UNDERUSED_GPU_SHARE:
        return f"Its kernels use {max(used, 0.01):.0%} of the GPU, so independent ones could run side by side."
    return ""


def trace_caveats(trace: Trace) -> Iterator[str]:
    info = trace.info
    if info.incomplete:
        yield f"The recording is incomplete: {info.incomplete.rstrip('.')}."
    yield from info.notices
    yield from (text for lack, text in info.lacks.items() if lack != Lack.GPU_ACTIVITY or len(trace.ops))


def distortions(model: Model) -> Iterator[str]:
    """What skews the picture: the profiler's own work, and waits on the unknown."""
    trace = model.trace
    start, end = (
        (trace.overheads[name] - model.activity.origin_ns).cast(pl.Float64).to_numpy()
        for name in ("start_ns", "end_ns")
    )
    own_share = Intervals.union(start, end).shared_ns(model.window) / max(model.window.total_ns, 1)
    if own_share >= tuning.pricing.RECORDING_COST_SHARE:
        yield f"The profiler did work of its own during {own_share:.0%} of the window. That can look like host gaps."
    # A query of an event from before the capture holds nothing up.
    if unknown := np.count_nonzero(~model.activity.calls_of(*QUERIES)[model.ordering.unresolved]):
        waits = counted(int(unknown), "wait")
        yield f"The trace does not say what {waits} waited for, so that was inferred from timing."
