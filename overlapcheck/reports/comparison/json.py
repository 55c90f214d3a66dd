"""A comparison as JSON, under the same schema number as a diagnosis."""

from overlapcheck import __version__
from overlapcheck.analyzers.comparison import Comparison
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
            "noise_ms": comparison.noise_ms,
            "exceeds_noise": comparison.exceeds_noise,
            "fixed": [finding_data(found) for found in comparison.fixed],
            "new": [finding_data(found) for found in comparison.new],
            "remaining": [finding_data(found) for found in comparison.remaining],
            "unchecked": [finding_data(found) for found in comparison.unchecked],
            "caveats": comparison.caveats,
            "before": diagnosis_data(comparison.before),
            "after": diagnosis_data(comparison.after),
        }
    )
