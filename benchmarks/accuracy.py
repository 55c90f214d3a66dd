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
from collections.abc import Iterator
from pathlib import Path

import accuracy_loops
import accuracy_pipelines
import polars as pl
from accuracy_score import MANIFEST, score
from turns import Player, play

from overlapcheck.analyzers.diagnose import diagnose
from overlapcheck.trace.model import Trace, make_trace
from overlapcheck.trace.octrace import read_octrace, write_octrace
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.machine.calibration import calibrate

HERE = Path(__file__).resolve().parent
BATCHES = {"pipelines": {}, "blocking": {"CUDA_LAUNCH_BLOCKING": "1"}}  # the slow pipelines share these two processes


def command(script: str, seed: int, count: int, *more: str) -> list[str]:
    return [str(HERE / script), str(seed), str(count), *more]


def slow_players(seed: int, pipelines: int, loops: int) -> Iterator[Player]:
    for name, added in BATCHES.items() if pipelines else ():
        yield Player(name, command("accuracy_pipelines.py", seed, pipelines, "slow"), True, (), Capture(), added)
    for at, loop in enumerate(accuracy_loops.generate(seed, loops)):
        yield Player(loop.name, command("accuracy_loops.py", seed, loops, "slow", str(at)), True)


def players_alone(seed: int, pipelines: int, loops: int, workers: dict[str, int], runs: int) -> Iterator[Player]:
    for run in range(runs if pipelines else 0):
        yield Player(f"alone{run}", command("accuracy_pipelines.py", seed, pipelines, "fixed"), imports=())
    for run in range(runs if loops else 0):
        yield Player(f"alone{runs + run}", command("accuracy_loops.py", seed, loops, "alone", json.dumps(workers)))


def advised_workers(recording: Path) -> int:
    """As a user would read it off the report. With no such advice, the loader stays as it is."""
    findings = diagnose(read_octrace(recording)).findings if recording.exists() else ()
    advice = re.search(r"num_workers=(\d+)", " ".join(finding.fix for finding in findings))
    return int(advice[1]) if advice else 0


def record(folder: Path, seed: int, pipelines: int, loops: int, runs: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(HERE)
    play(list(slow_players(seed, pipelines, loops)), folder)
    drawn = accuracy_loops.generate(seed, loops)
    loading = [each.name for each in drawn if each.fault == "data-loading"]
    workers = {name: advised_workers(folder / f"{name}.octrace") for name in loading}
    play(list(players_alone(seed, pipelines, loops, workers, runs)), folder, adds=True)
    manifest = {
        "seed": seed,
        "calibrations": {name: dataclasses.asdict(rates) for name, rates in calibrate().items()},
        "pipelines": [dataclasses.asdict(each) for each in accuracy_pipelines.generate(seed, pipelines)],
        "loops": [dataclasses.asdict(each) | {"workers": workers.get(each.name, 0)} for each in drawn],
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
    parser.add_argument("--runs", type=int, default=3, help="of each form with no recorder")
    parser.add_argument("--uncalibrated", action="store_true", help="score without the machine's copy rates")
    parser.add_argument("--estimated", action="store_true", help="score without the steps timed after the capture")
    options = parser.parse_args()
    if options.action == "record":
        record(options.folder.resolve(), options.seed, options.pipelines, options.loops, options.runs)
    else:
        score(options.folder, not options.uncalibrated, not options.estimated)


if __name__ == "__main__":
    main()
