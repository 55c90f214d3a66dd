"""How well the predicted time matches the fixed program's own clock, over seeded random programs.

    python benchmarks/accuracy.py record FOLDER [--seed N]    needs a GPU, PyCUDA and PyTorch
    python benchmarks/accuracy.py score FOLDER                needs none of them

Each prediction sees only a recording of its own program's slow form. The fixed forms run in other processes, with no
recorder.
"""

import argparse
import dataclasses
import json
import os
import re
from functools import partial
from pathlib import Path

import accuracy_loops
import accuracy_pipelines
import polars as pl
from accuracy_score import MANIFEST, score
from turns import Player, Turn, play

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.trace.model import Trace, make_trace
from overlapcheck.trace.octrace import read_octrace, write_octrace
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.machine.calibration import calibrate

HERE = Path(__file__).resolve().parent
BATCHES = {"pipelines": {}, "blocking": {"CUDA_LAUNCH_BLOCKING": "1"}}  # the slow pipelines share these two processes


def record_pipelines(folder: Path, seed: int, count: int, alone: list[str]) -> dict[str, dict]:
    """Returns each pipeline's copy rates, measured after its recording, as by `overlapcheck run` with none stored."""
    calibrations = {}

    def measure_rates(name: str) -> None:
        calibrations[name] = {gpu: dataclasses.asdict(rates) for gpu, rates in calibrate().items()}

    script = [str(HERE / "accuracy_pipelines.py"), str(seed), str(count)]
    players = [Player(name, [*script, "slow"], True, (), Capture(), added) for name, added in BATCHES.items()]
    players += [Player(name, [*script, "fixed"], imports=()) for name in alone]
    schedule = []
    for pipeline in accuracy_pipelines.generate(seed, count):
        batch = "blocking" if "launch-blocking" in pipeline.faults else "pipelines"
        forms = accuracy_pipelines.FIXED_FORMS
        first, *others = (Turn(f"{pipeline.name}-{form}-{name}", name) for form in forms for name in alone)
        recorded = Turn(f"{pipeline.name}-slow-{batch}", batch, then=partial(measure_rates, pipeline.name))
        schedule += [first, recorded, *others]
    play(players, folder, adds=True, schedule=schedule)
    return calibrations


def record_loops(folder: Path, seed: int, count: int, alone: list[str]) -> None:
    script, loops = [str(HERE / "accuracy_loops.py"), str(seed), str(count)], accuracy_loops.generate(seed, count)
    players = [Player(loop.name, [*script, str(at)], True) for at, loop in enumerate(loops)]
    players += [Player(name, script) for name in alone]
    schedule = []
    for loop in loops:
        first, *others = (Turn(f"{loop.name}-{each.form}-{name}", name) for each in loop.forms() for name in alone)
        recorded = Turn(loop.name, loop.name, advised_workers if loop.fault == "data-loading" else None)
        schedule += [first, recorded, *others]
    play(players, folder, adds=True, schedule=schedule)


def advised_workers(trace: Trace) -> str:
    """As a user would read it off the report. With no such advice, the loader stays as it is."""
    advice = re.search(r"num_workers=(\d+)", " ".join(finding.fix for finding in diagnose(trace).findings))
    return advice[1] if advice else ""


def record(folder: Path, seed: int, pipelines: int, loops: int, runs: int) -> None:
    """A shared machine's speed drifts from minute to minute, so all runs of one program follow each other."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "times.json").write_text("{}")
    os.chdir(HERE)
    alone = [f"alone{run}" for run in range(runs)]
    calibrations = record_pipelines(folder, seed, pipelines, alone) if pipelines else {}
    if loops:
        record_loops(folder, seed, loops, alone)
    manifest = {
        "seed": seed,
        "calibrations": calibrations,
        "pipelines": [dataclasses.asdict(each) for each in accuracy_pipelines.generate(seed, pipelines)],
        "loops": [dataclasses.asdict(each) for each in accuracy_loops.generate(seed, loops)],
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))
    for batch in (folder / f"{name}.octrace" for name in BATCHES):
        if batch.exists():
            trace = read_octrace(batch)
            for name in trace.ranges.filter(pl.col("name").cast(pl.String).str.starts_with("pipeline"))["name"]:
                write_octrace(cut_out(trace, name), folder / f"{name}.octrace")
            batch.unlink()


def cut_out(trace: Trace, range_name: str) -> Trace:
    """The part of a trace inside one range, as if it had been recorded alone."""
    start_ns, end_ns = trace.ranges.filter(pl.col("name") == range_name).select("start_ns", "end_ns").row(0)
    inside = pl.col("start_ns").is_between(start_ns, end_ns)
    tables = trace.tables()
    tables |= {name: tables[name].filter(inside) for name in ("calls", "ops", "ranges", "overheads", "samples")}
    tables["ranges"] = tables["ranges"].filter(pl.col("name") != range_name)
    return make_trace(trace.info, **tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pipelines", type=int, default=24)
    parser.add_argument("--loops", type=int, default=24)
    parser.add_argument("--runs", type=int, default=5, help="of each form with no recorder")
    parser.add_argument("--uncalibrated", action="store_true", help="score without the machine's copy rates")
    parser.add_argument("--estimated", action="store_true", help="score without the steps timed after the capture")
    options = parser.parse_args()
    if options.action == "record":
        record(options.folder.resolve(), options.seed, options.pipelines, options.loops, options.runs)
    else:
        score(options.folder, not options.uncalibrated, not options.estimated)


if __name__ == "__main__":
    main()
