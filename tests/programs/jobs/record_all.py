"""Records each job of train.py, on one GPU: `python record_all.py FOLDER [NAME...]`."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAIN = str(Path(__file__).resolve().with_name("train.py"))
RUN = [sys.executable, "-m", "overlapcheck", "run", "--profiler-api"]
START_UP_S, TURN_S, ALL_TURNS_S, REPORTS_S = 55, 15, 105, 22
RECORDED = {
    ("ddp", 2): ["loader", "healthy", "gc", "after-backward", "accumulate"],
    ("fsdp", 3): ["loader", "healthy", "gc"],
    ("ddp", 4): ["loader", "healthy", "gc"],
}


def plan():
    """Each job's name, its ranks, what runs around torchrun, and train.py's arguments."""
    for (style, ranks), faults in RECORDED.items():
        for fault in faults:
            name = f"{style}{ranks}-{fault}"
            yield name, ranks, [*RUN, "-o", f"{name}.octrace", "--"], [style, fault]
        if ranks == 2 and shutil.which("nsys"):
            nsys = "nsys profile -t cuda,nvtx -s none --cpuctxsw=none -c cudaProfilerApi -o nsys"
            yield "nsys", 2, nsys.split(), ["ddp", "loader"]
    yield "pipeline4-loader", 4, None, ["pipeline", "loader"]


def start(name, ranks, around, arguments, port, folder, signals):
    """With `around` None, `run` is started once for each rank, as srun would."""
    environment = os.environ | {"JOB_TURN": str(signals), "OMP_NUM_THREADS": "1"}
    log = (folder / f"{name}.log").open("a")
    how = {"stdout": log, "stderr": log, "start_new_session": True}
    if around is not None:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
        command = [*around, *torchrun, f"--nproc-per-node={ranks}", TRAIN, *arguments]
        return [subprocess.Popen(command, cwd=folder, env=environment, **how)]
    (folder / name).mkdir(exist_ok=True)
    environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(ranks)}
    command = [*RUN, "--python", sys.executable, TRAIN, *arguments]
    return [
        subprocess.Popen(command, cwd=folder / name, env=environment | {"RANK": str(rank)}, **how)
        for rank in range(ranks)
    ]


def wait_until(condition, deadline):
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def main(folder, names, signals):
    began, jobs = time.monotonic(), {}
    for port, (name, ranks, around, arguments) in enumerate(plan(), 29510):
        if name in names or not names:
            (signals / name).mkdir()
            jobs[name] = ranks, start(name, ranks, around, arguments, port, folder, signals / name)

    def reached(name, stage):
        ranks, processes = jobs[name]
        return len(list((signals / name).glob(f"{stage}*"))) == ranks or processes[0].poll() is not None

    wait_until(lambda: all(reached(name, "ready") for name in jobs), began + START_UP_S)
    for name in jobs:
        if time.monotonic() < began + ALL_TURNS_S:
            (signals / name / "go").touch()
            done = wait_until(lambda name=name: reached(name, "done"), time.monotonic() + TURN_S)
            print(f"{time.monotonic() - began:5.1f} s: {name} {'is done' if done else 'did not finish'}", flush=True)
    for name in jobs:
        (signals / name / "leave").touch()
    processes = [process for _, its in jobs.values() for process in its]
    wait_until(lambda: all(process.poll() is not None for process in processes), time.monotonic() + REPORTS_S)
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)


if __name__ == "__main__":
    destination = Path(sys.argv[1]).resolve()
    destination.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        main(destination, sys.argv[2:], Path(scratch))
