"""Runs every program here on a GPU, and keeps the recordings.

    python examples/fixes/prove.py FOLDER [PROGRAM...]

Each program runs with no recorder, recorded, and with its fixed forms under a race pass. One with racy forms also
runs those under a race pass. All set up side by side, and the timed runs then take turns. For each run, FOLDER gets
PROGRAM.RUN.log and, if recorded, PROGRAM.RUN.octrace.
"""

import fcntl
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cut import HERE, programs

RUNS = {"bare": [], "timed": [], "races": ["--form", "fixed"], "racy": ["--form", "slow", "--racy"]}
SETUP_S = float(os.environ.get("FIXES_SETUP_S", 300))
"""How long the timed runs wait for the other runs to settle."""
TURNS_S = float(os.environ.get("FIXES_TURNS_S", 300))
"""How long a run that has had its turn waits for the others, before it ends and so disturbs them."""


def record(run, destination, command):
    from overlapcheck.trace.octrace import write_octrace
    from overlapcheck.tracer.launch.record import RecordOptions, record_program

    recording = record_program(command, RecordOptions(recorder="cupti", races=run != "timed"))
    write_octrace(recording.trace, Path(destination))
    return recording.exit_status


def start(program, run, folder, turns):
    command = [sys.executable, program.name] if program.suffix == ".py" else [str(turns / program.stem)]
    command += RUNS[run]
    if run != "bare":
        command = [sys.executable, __file__, "--record", run, str(folder / f"{program.stem}.{run}.octrace"), *command]
    environment = os.environ | ({} if RUNS[run] else {"FIXES_TURNS": str(turns)})
    environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # many programs compile at once
    with open(folder / f"{program.stem}.{run}.log", "w") as log:
        return subprocess.Popen(command, cwd=HERE, env=environment, stdout=log, stderr=log, process_group=0)


def start_all(chosen, folder, turns):
    """The timed processes, and the race passes."""
    timed, passes = [], []
    for program in sorted(chosen, key=lambda program: program.suffix == ".cu"):
        if program.suffix == ".cu":
            build = ["nvcc", "-std=c++17", "-g", "-arch=native", program.name, "-o", turns / program.stem]
            subprocess.run(build, cwd=HERE, check=True)
        for run, options in RUNS.items():
            if run != "racy" or re.search(r"racy=True|, racy,", program.read_text()):
                (passes if options else timed).append(start(program, run, folder, turns))
    return timed, passes


def running(processes):
    return sum(process.poll() is None for process in processes)


def signal_all(processes, number):
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, number)


def main(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    chosen = [program for program in programs() if not names or program.stem in names]
    deadline = time.monotonic() + SETUP_S
    with tempfile.TemporaryDirectory() as name:
        turns = Path(name)
        with open(turns / "turn", "w") as turn, open(turns / "leave", "w") as leave:
            fcntl.flock(turn, fcntl.LOCK_EX), fcntl.flock(leave, fcntl.LOCK_EX)
            timed, passes = start_all(chosen, folder, turns)
            while (running(passes) or len([*turns.glob("ready-*")]) < running(timed)) and time.monotonic() < deadline:
                time.sleep(0.2)
            signal_all(passes, signal.SIGSTOP)
            fcntl.flock(turn, fcntl.LOCK_UN)
            deadline = time.monotonic() + TURNS_S
            while len([*turns.glob("done-*")]) < running(timed) and time.monotonic() < deadline:
                time.sleep(0.2)
            signal_all(passes, signal.SIGCONT)
        return sum(process.wait() != 0 for process in timed + passes)


if __name__ == "__main__":
    if sys.argv[1] == "--record":
        raise SystemExit(record(sys.argv[2], sys.argv[3], sys.argv[4:]))
    raise SystemExit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
