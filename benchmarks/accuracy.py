"""How well the predicted time matches the fixed program's, over seeded random pipelines.

    python benchmarks/accuracy.py record FOLDER [--seed N] [--count N]    needs a GPU and PyCUDA
    python benchmarks/accuracy.py score FOLDER                            needs neither

Each prediction sees only its own pipeline's slow form. The fixed forms run in another process.
"""

import argparse
import dataclasses
import json
import statistics
import sys
import tempfile
from pathlib import Path

import polars as pl
from accuracy_pipelines import Pipeline, generate

from overlapcheck.analyzers.settings import Calibration, Settings
from overlapcheck.trace.model import Trace, make_trace
from overlapcheck.trace.octrace import read_octrace, write_octrace

PROGRAM = Path(__file__).with_name("accuracy_pipelines.py")
MANIFEST = "pipelines.json"


def record(folder: Path, seed: int, count: int, recorder: str) -> None:
    from overlapcheck.tracer.machine.calibration import calibrate

    pipelines = generate(seed, count)
    folder.mkdir(parents=True, exist_ok=True)
    manifest = {
        "seed": seed,
        "calibrations": {name: dataclasses.asdict(rates) for name, rates in calibrate().items()},
        "pipelines": [dataclasses.asdict(pipeline) for pipeline in pipelines],
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))
    blocking = [pipeline for pipeline in pipelines if "launch-blocking" in pipeline.faults]
    batches = [
        ("slow", [pipeline for pipeline in pipelines if pipeline not in blocking], {}),
        ("slow", blocking, {"CUDA_LAUNCH_BLOCKING": "1"}),
        ("fixed", [pipeline.fixed() for pipeline in pipelines], {}),
    ]
    for form, batch, environment in batches:
        if batch:
            trace = record_batch(batch, environment, recorder)
            for pipeline in batch:
                write_octrace(cut_out(trace, f"pipeline {pipeline.name}"), folder / f"{pipeline.name}-{form}.octrace")


def record_batch(pipelines: list[Pipeline], environment: dict[str, str], recorder: str) -> Trace:
    from overlapcheck.tracer.launch.record import RecordOptions, record_program

    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump([dataclasses.asdict(pipeline) for pipeline in pipelines], file)
        file.flush()
        options = RecordOptions(recorder=recorder, environment=environment)
        recording = record_program([sys.executable, str(PROGRAM), file.name], options)
    if recording.exit_status:
        raise SystemExit(f"The pipelines exited with status {recording.exit_status}.")
    return recording.trace


def cut_out(trace: Trace, range_name: str) -> Trace:
    """The part of a trace inside one range, as if it had been recorded alone."""
    start_ns, end_ns = trace.ranges.filter(pl.col("name") == range_name).select("start_ns", "end_ns").row(0)
    inside = pl.col("start_ns").is_between(start_ns, end_ns)
    tables = trace.tables()
    tables |= {name: tables[name].filter(inside) for name in ("calls", "ops", "ranges", "overheads")}
    tables["ranges"] = tables["ranges"].filter(pl.col("name") != range_name)
    return make_trace(trace.info, **tables)


def score(folder: Path, calibrated: bool) -> None:
    from overlapcheck.analyzers.diagnose import diagnose

    manifest = json.loads((folder / MANIFEST).read_text())
    rates = {name: Calibration(**fields) for name, fields in manifest["calibrations"].items()}
    settings = Settings(range="step", calibrations=rates if calibrated else {})
    print(f"Seed {manifest['seed']} on {', '.join(rates)}, {'with' if calibrated else 'without'} calibration\n")
    print("| # | Faults | Shape | Chunks | Streams | Threads | Slow ms | Predicted ms | Fixed ms | Error | Warnings |")
    print("|---" * 11 + "|")
    errors, replay_errors, false_alarms = [], [], []
    for pipeline in (Pipeline(**fields) for fields in manifest["pipelines"]):
        slow, fixed = (
            diagnose(read_octrace(folder / f"{pipeline.name}-{form}.octrace"), settings) for form in ("slow", "fixed")
        )
        slow_ms, fixed_ms, predicted_ms = slow.window.measured_ms, fixed.window.measured_ms, slow.window.predicted_ms
        outcome = f"none | {fixed_ms:.2f} | {slow.verdict}"
        if predicted_ms is not None:
            errors.append(abs(predicted_ms / fixed_ms - 1))
            outcome = f"{predicted_ms:.2f} | {fixed_ms:.2f} | {predicted_ms / fixed_ms - 1:+.1%}"
        if slow.window.replayed_ms is not None:
            replay_errors.append(abs(slow.window.replayed_ms / slow_ms - 1))
        if alarms := [rule for rule in warned_rules(fixed) if (rule, pipeline.shape) != ("host-gap", "host-bound")]:
            false_alarms.append(f"{pipeline.name} ({', '.join(alarms)})")
        print(
            f"| {pipeline.name} | {', '.join(pipeline.faults)} | {pipeline.shape} "
            f"| {pipeline.chunks} × {max(pipeline.upload_bytes, pipeline.download_bytes) >> 20} MiB "
            f"| {pipeline.streams} | {pipeline.threads} | {slow_ms:.2f} | {outcome} | {', '.join(warned_rules(slow))} |"
        )
    print(f"\nPredicted {len(errors)} of {len(manifest['pipelines'])} pipelines.")
    print(f"Prediction error: {distribution(errors)}")
    print(f"Unedited replay error: {distribution(replay_errors)}")
    print(f"Fixed forms with a warning: {'; '.join(false_alarms) or 'none'}")


def warned_rules(diagnosis) -> list[str]:
    return sorted({finding.rule for finding in diagnosis.findings if finding.severity != "note"})


def distribution(errors: list[float]) -> str:
    if not errors:
        return "no figures"
    ninetieth = sorted(errors)[-(-len(errors) * 9 // 10) - 1]
    return f"median {statistics.median(errors):.1%}, 90th percentile {ninetieth:.1%}, worst {max(errors):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=36)
    parser.add_argument("--recorder", choices=["cupti", "events"], default="cupti")
    parser.add_argument("--calibrated", action="store_true", help="score with the rates measured when recording")
    options = parser.parse_args()
    if options.action == "record":
        record(options.folder, options.seed, options.count, options.recorder)
    else:
        score(options.folder, options.calibrated)


if __name__ == "__main__":
    main()
