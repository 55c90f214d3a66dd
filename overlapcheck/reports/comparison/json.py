"""A comparison as JSON, under the same schema number as a diagnosis."""

from dataclasses import asdict
from typing import Any

from overlapcheck import __version__
from overlapcheck.analyzers.comparison import Comparison
from overlapcheck.reports.comparison import changes
from overlapcheck.reports.comparison.kernels import gpu_changes
from overlapcheck.reports.diagnosis.json import SCHEMA, diagnosis_data, finding_data, to_json


def json_comparison(comparison: Comparison) -> str:
    return to_json(
        {
            "schema": SCHEMA,
            "version": __version__,
            "outcome": comparison.outcome,
            "comparable": comparison.comparable,
            "before_ms": comparison.before.window.measured_ms,
            "after_ms": comparison.after.window.measured_ms,
            "predicted_ms": comparison.predicted_ms,
            "change": comparison.change,
            "compared": _compared(comparison),
            "noise_ms": comparison.noise_ms,
            "exceeds_noise": comparison.exceeds_noise,
            "fixed": [finding_data(found) for found in comparison.fixed],
            "new": [finding_data(found) for found in comparison.new],
            "remaining": [finding_data(found) for found in comparison.remaining],
            "unchecked": [finding_data(found) for found in comparison.unchecked],
            "gpu_changes": asdict(gpu_changes(comparison)),
            "caveats": comparison.caveats,
            "before": diagnosis_data(comparison.before),
            "after": diagnosis_data(comparison.after),
        }
    )


def _compared(comparison: Comparison) -> dict[str, Any] | None:
    basis, gain_ms = comparison.basis, comparison.predicted_gain_ms
    if basis is None:
        return None
    before, after = comparison.before.window.margins, comparison.after.window.margins
    return {
        "unit": basis.unit,
        "description": changes.what_is_compared(comparison, basis),
        "before_ms": basis.before_ms,
        "after_ms": basis.after_ms,
        "predicted_ms": None if gain_ms is None else basis.before_ms - gain_ms,
        "before_instances": basis.before_instances,
        "after_instances": basis.after_instances,
        "before_startup_ms": before and before.startup_ms,
        "after_startup_ms": after and after.startup_ms,
    }
