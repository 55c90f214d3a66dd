"""The diagnosis as JSON. Keys may be added; none is ever renamed or removed within a schema number."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from overlapcheck import __version__
from overlapcheck.analyzers.breakdown import break_down
from overlapcheck.analyzers.diagnosis import DeviceSummary, Diagnosis, Finding, Location, Safety, StepKind

SCHEMA = 1
_MOST_KERNELS = 50


def json_report(diagnosis: Diagnosis) -> str:
    return to_json(diagnosis_data(diagnosis))


def to_json(data: Mapping[str, Any]) -> str:
    """Strict ASCII JSON, so that it is safe on a terminal too."""
    return json.dumps(_tidy(data), indent=2, allow_nan=False).replace("\x7f", "\\u007f") + "\n"


def diagnosis_data(diagnosis: Diagnosis) -> dict[str, Any]:
    window, info, safety = diagnosis.window, diagnosis.trace.info, diagnosis.safety
    index_of_fix = {found.fix_id: index for index, found in enumerate(diagnosis.findings)}
    return {
        "schema": SCHEMA,
        "version": __version__,
        "verdict": diagnosis.verdict,
        "headline": diagnosis.headline,
        "bottleneck": diagnosis.bottleneck,
        "window": {
            "range": window.range,
            "description": window.description,
            "instances": window.instances,
            "measured_ms": window.measured_ms,
            "replayed_ms": window.replayed_ms,
            "predicted_ms": window.predicted_ms,
            "predicted_range_ms": window.predicted_range_ms,
            "submission_ms": window.submission_ms,
            "instance_ms": window.instance_ms,
            "mean_ms": window.mean_ms,
            "predicted_mean_ms": window.predicted_mean_ms,
            "predicted_mean_range_ms": window.predicted_mean_range_ms,
            "unrecorded_ms": window.unrecorded_ms,
            "predicted_unrecorded_ms": window.predicted_unrecorded_ms,
            "predicted_unrecorded_range_ms": window.predicted_unrecorded_range_ms,
            "predicted_without_slow_steps_ms": window.predicted_without_slow_steps_ms,
            "recording_cost_measured": window.recording_cost_measured,
            "elapsed_ms": window.elapsed_ms,
            "slowest": window.slowest,
            "priced": window.priced,
            "step": window.step,
            "margins": asdict(window.margins) if window.margins else None,
            "name": window.name,
            "kind": window.kind,
            "other_kinds": [_kind_data(kind) for kind in window.other_kinds],
        },
        "devices": [device_data(device) for device in diagnosis.devices],
        "findings": [finding_data(found) for found in diagnosis.findings],
        "plan": [
            {
                "findings": [index_of_fix[fix] for fix in step.fix_ids if fix in index_of_fix],
                "predicted_ms": step.predicted_ms,
                "predicted_mean_ms": step.predicted_mean_ms,
                "predicted_unrecorded_ms": step.predicted_unrecorded_ms,
            }
            for step in diagnosis.plan
        ],
        "floor": asdict(diagnosis.floor) if diagnosis.floor else None,
        "critical_path_ms": diagnosis.critical_path_ms,
        "top_kernels": [asdict(kernel) for kernel in break_down(diagnosis).top_kernels()[:_MOST_KERNELS]],
        "caveats": diagnosis.caveats,
        "safety": _safety_data(safety) if safety else None,
        "trace": {
            "source": info.source,
            "program": info.program,
            "library": info.library,
            "lacks": info.lacks,
            "incomplete": info.incomplete,
            "dropped_records": info.dropped_records,
            "race_pass": info.race_pass,
            "rank": info.rank,
        },
    }


def _kind_data(kind: StepKind) -> dict[str, Any]:
    return {**vars(kind), "instances": kind.instances, "findings": [finding_data(found) for found in kind.findings]}


def _safety_data(safety: Safety) -> dict[str, Any]:
    unseen = [{**vars(entry), "location": _location(entry.location)} for entry in safety.unseen]
    return {"checked": safety.checked, "summary": safety.summary, "unseen": unseen}


def finding_data(finding: Finding) -> dict[str, Any]:
    return {
        "rule": finding.rule,
        "group": finding.group,
        "severity": finding.severity,
        "confidence": finding.confidence,
        "saving_ms": finding.saving_ms,
        "saving_range_ms": finding.saving_range_ms,
        "saving_is_ceiling": finding.saving_is_ceiling,
        "alone_ms": finding.alone_ms,
        "count": finding.count,
        "location": _location(finding.location),
        "also_at": [_location(place) for place in finding.also_at],
        "host_frames": [asdict(frame) for frame in finding.host_frames],
        "message": finding.message,
        "fix": finding.fix,
        "example": finding.example,
        "suggestion": asdict(finding.suggestion) if finding.suggestion else None,
        "assumptions": finding.assumptions,
        "evidence": {"start_ns": finding.evidence.start_ns, "end_ns": finding.evidence.end_ns},
        "participants": [
            {
                "role": party.role,
                "description": party.description,
                "stream": party.stream,
                "location": _location(party.location),
            }
            for party in finding.participants
        ],
    }


def _location(location: Location) -> dict[str, Any]:
    return {key: value for key, value in asdict(location).items() if not key.startswith("excerpt")}


def device_data(device: DeviceSummary) -> dict[str, Any]:
    engines = [
        {
            "lane": engine.lane.name.lower(),
            "busy_ns": engine.busy_ns,
            "idle_ns": {cause.name.lower(): time_ns for cause, time_ns in engine.idle_ns.items()},
        }
        for engine in device.engines
    ]
    return {**vars(device), "engines": engines}


def _tidy(value: Any) -> Any:
    """Rounds milliseconds to the nanosecond. JSON has no word for infinity."""
    if isinstance(value, float):
        return round(value, 6) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: _tidy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tidy(item) for item in value]
    return value
