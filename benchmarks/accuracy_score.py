"""Scores what `accuracy.py` recorded."""

import json
import statistics
from dataclasses import dataclass, replace
from pathlib import Path

from overlapcheck.analyzers import tuning
from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.analyzers.diagnosis import Diagnosis
from overlapcheck.analyzers.settings import Calibration, Settings
from overlapcheck.trace.octrace import read_octrace

MANIFEST = "programs.json"


@dataclass(frozen=True)
class Result:
    name: str
    faults: tuple[str, ...]
    shape: str
    diagnosis: Diagnosis
    alone_ms: dict[str, list[float]]
    """By form, the mean step of each run with no recorder."""

    @property
    def warned(self) -> list[str]:
        return sorted({finding.rule for finding in self.diagnosis.findings if finding.severity != "note"})

    @property
    def fixed_runs_ms(self) -> list[float]:
        """Of the form that follows the advice."""
        waits = [
            found for found in self.diagnosis.findings if (found.rule, found.severity) == ("early-sync", "warning")
        ]
        if "ahead" in self.alone_ms and any("# ends the step" in (found.location.code or "") for found in waits):
            return self.alone_ms["ahead"]
        graph = "graph" in self.alone_ms and ("launch-bound" in self.warned or "fixed" not in self.alone_ms)
        return self.alone_ms["graph" if graph else "fixed"]

    @property
    def fixed_ms(self) -> float:
        return statistics.median(self.fixed_runs_ms)

    @property
    def promised_ms(self) -> tuple[float, float, float] | None:
        """The time promised for a form with no fault left, and the ends of its range."""
        window = self.diagnosis.window
        if window.predicted_unrecorded_ms is None:
            return None
        expected = window.predicted_unrecorded_ms
        mended = window.predicted_without_slow_steps_ms
        if mended and "slow-steps" in (*self.faults, *self.warned):
            least_doubt = tuning.recorder.GPU_VARIATION_SHARE * mended  # this time is printed without a range
            return mended, mended - least_doubt, mended + least_doubt
        return expected, *(window.predicted_unrecorded_range_ms or (expected, expected))


def results(folder: Path, calibrated: bool, with_laps: bool) -> list[Result]:
    manifest, times_ms = (json.loads((folder / name).read_text()) for name in (MANIFEST, "times.json"))
    programs = [(each["name"], each["faults"], each["shape"], "step") for each in manifest["pipelines"]]
    programs += [(each["name"], [each["fault"]], each["model"], None) for each in manifest["loops"]]
    found = []
    for name, faults, shape, step in programs:
        alone_ms: dict[str, list[float]] = {}
        for key, time_ms in times_ms.items():
            if key.startswith(f"{name}-") and "-alone" in key:
                alone_ms.setdefault(key.split("-")[1], []).append(time_ms)
        if not (folder / f"{name}.octrace").exists() or not alone_ms.keys() - {"slow"}:
            print(f"{name} did not run to its end.")
            continue
        trace = read_octrace(folder / f"{name}.octrace")
        trace = trace if with_laps else replace(trace, laps=trace.laps.clear())
        measured = manifest["calibrations"][name] if calibrated and name.startswith("pipeline") else {}
        rates = {gpu: Calibration(**fields) for gpu, fields in measured.items()}
        diagnosis = diagnose(trace, Settings(range=step, calibrations=rates))
        found.append(Result(name, tuple(faults), shape, diagnosis, alone_ms))
    return found


def score(folder: Path, calibrated: bool, with_laps: bool) -> None:
    found = results(folder, calibrated, with_laps)
    print("| Program | Faults | Shape | Recorded | Unrecorded | Alone | Predicted | Fixed | Error | Warnings |")
    print("|---" * 10 + "|")
    for result in found:
        print(f"| {' | '.join(row(result))} |")
    for title, start in (("All", ""), ("Pipelines", "pipeline"), ("Loops", "loop")):
        summarize(title, [result for result in found if result.name.startswith(start)])


def row(result: Result) -> list[str]:
    window, promised = result.diagnosis.window, result.promised_ms
    return [
        result.name,
        ", ".join(result.faults),
        result.shape,
        *(times([time_ms]) for time_ms in (window.mean_ms, window.unrecorded_ms)),
        times(result.alone_ms.get("slow", [])),
        "{:.2f} ({:.2f} to {:.2f})".format(*promised) if promised else result.diagnosis.verdict,
        times(result.fixed_runs_ms),
        f"{promised[0] / result.fixed_ms - 1:+.1%}" if promised else "",
        ", ".join(result.warned),
    ]


def times(times_ms: list[float | None]) -> str:
    return ", ".join(f"{time_ms:.2f}" for time_ms in times_ms if time_ms is not None)


def summarize(title: str, found: list[Result]) -> None:
    predicted = [(result, *result.promised_ms) for result in found if result.promised_ms]
    inside = sum(low <= result.fixed_ms <= high for result, _, low, high in predicted)
    named = sum(bool(set(result.faults) & set(result.warned)) for result in found)
    print(f"\n{title}: {len(predicted)} of {len(found)} predicted, {inside} in range, {named} with a fault named")
    print(f"  Prediction: {distribution([time_ms / result.fixed_ms for result, time_ms, _, _ in predicted])}")
    print(f"  Fixed form, run to run: {noise([result.fixed_runs_ms for result in found])}")
    timed = [result for result in found if "slow" in result.alone_ms and result.diagnosis.window.unrecorded_ms]
    for key in ("unrecorded_ms", "mean_ms") if timed else ():
        ratios = [getattr(each.diagnosis.window, key) / statistics.median(each.alone_ms["slow"]) for each in timed]
        print(f"  {key}, against the slow form alone: {distribution(ratios)}")
    if timed:
        print(f"  Slow form, run to run: {noise([result.alone_ms['slow'] for result in timed])}")


def noise(runs_ms: list[list[float]]) -> str:
    """The error of predicting one run by the run before it."""
    return distribution([runs[at - 1] / runs[at] for runs in runs_ms for at in range(1, len(runs))])


def distribution(ratios: list[float]) -> str:
    errors = sorted(abs(ratio - 1) for ratio in ratios)
    if not errors:
        return "no figures"
    ninetieth = errors[-(-len(errors) * 9 // 10) - 1]
    return f"median {statistics.median(errors):.1%}, 90th percentile {ninetieth:.1%}, worst {errors[-1]:.1%}"
