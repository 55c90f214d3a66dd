"""Measures what recording costs, beside nsys and torch.profiler: `python benchmarks/overhead.py`.

Needs a GPU, PyCUDA, PyTorch and nsys. Exits with status 1 if a target is missed.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from overhead_program import STARTED_LATE

from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, record_program

PROGRAM = Path(__file__).with_name("overhead_program.py")
MOST_OVERHEAD = {"pipeline": 0.02, "transformer": 0.15, "resnet": 0.15, "graph_replay": 0.05}
MOST_SHARE_OF_NSYS = {"pycuda_launch": 0.9, "torch_launch": 0.9, "transformer": 0.5, "resnet": 0.5}


def under_nsys(command, report):
    """With sampling off: nsys at its cheapest, which records no source lines."""
    options = ["--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", f"--output={report}"]
    subprocess.run(["nsys", "profile", *options, *command], stdout=subprocess.DEVNULL, check=False)


TOOLS = {
    "bare": lambda command, _: subprocess.run(command, check=False),
    "cupti": lambda command, _: record_program(
        command, RecordOptions("cupti", capture=Capture(profiler_api=STARTED_LATE in command))
    ),
    "cupti, graph nodes": lambda command, _: record_program(
        command, RecordOptions("cupti", capture=Capture(graph_nodes=True))
    ),
    "before the capture": lambda command, _: record_program(
        command, RecordOptions("cupti", capture=Capture(profiler_api=True))
    ),
    "after the capture": lambda command, _: record_program(
        command, RecordOptions("cupti", capture=Capture(range_name="first step", steps=1))
    ),
    "events": lambda command, _: record_program(command, RecordOptions("events")),
    "nsys": under_nsys,
    "torch.profiler": lambda command, _: subprocess.run([*command, "torch.profiler"], check=False),
}
WORKLOADS = {  # those joined by commas share their processes
    STARTED_LATE: ["bare", "cupti", "nsys"],
    "graph_replay": ["bare", "cupti", "cupti, graph nodes", "nsys"],
    "pipeline": ["bare", "cupti", "events", "nsys"],
    "pycuda_launch": ["bare", "cupti", "events", "nsys"],
    "torch_launch": ["bare", "cupti", "before the capture", "after the capture", "nsys", "torch.profiler"],
}


def measure(workload, processes):
    """By workload and tool, each process's times in microseconds."""
    players = [tool for tool in WORKLOADS[workload] for _ in range(processes)]
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(len(players)) as pool:
        folder = Path(name)

        def play(index):
            command = [sys.executable, str(PROGRAM), workload, name, str(index), str(len(players))]
            try:
                TOOLS[players[index]](command, folder / f"report{index}")
            finally:
                (folder / f"{index}.gone").touch()
            return json.loads((folder / f"{index}.json").read_text())

        times = list(pool.map(play, range(len(players))))

    def runs(part, tool):
        return [own[part] for player, own in zip(players, times, strict=True) if player == tool]

    return {part: {tool: runs(part, tool) for tool in WORKLOADS[workload]} for part in workload.split(",")}


def second_half(times):
    return times[len(times) // 2 :]


def added_within_processes(runs):
    """One program's processes differ by more than the recorder adds, so each is also held against its own first half.

    The bare processes show how much the machine itself changed between the halves.
    """

    def growth(times):
        return statistics.median(second_half(times)) / statistics.median(times[: len(times) // 2])

    drift = statistics.median(map(growth, runs["bare"]))
    return sorted(growth(times) / drift - 1 for times in runs["cupti"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, action="append")
    parser.add_argument("--processes", type=int, default=5, help="how many for each tool")
    options = parser.parse_args()
    if not shutil.which("nsys"):
        sys.exit("nsys is not on the PATH.")
    missed = False
    groups = (measure(group, options.processes) for group in options.workload or WORKLOADS)
    for workload, runs in (item for group in groups for item in group.items()):
        started_late = workload in STARTED_LATE.split(",")
        counted = second_half if started_late else list
        times_us = {tool: statistics.median(t for own in its for t in counted(own)) for tool, its in runs.items()}
        added_us = {tool: time_us - times_us["bare"] for tool, time_us in times_us.items()}
        print(f"{workload} (µs per {'launch' if workload.endswith('_launch') else 'step'})")
        for tool, time_us in times_us.items():
            print(f"  {tool:22}{time_us:10.2f}{added_us[tool]:+10.2f}{added_us[tool] / times_us['bare']:+9.1%}")
        if limit := MOST_OVERHEAD.get(workload):
            value = added_us["cupti"] / times_us["bare"]
            if started_late:
                each = added_within_processes(runs)
                print(f"  within each process: {', '.join(f'{share:+.1%}' for share in each)}")
                value = statistics.median(each)
            print(f"  cupti adds {value:.1%}; the target is under {limit:.0%}", flush=True)
            missed |= value > limit
        if limit := MOST_SHARE_OF_NSYS.get(workload):
            value = added_us["cupti"] / added_us["nsys"]
            print(f"  cupti adds {value:.2f} times what nsys adds; the target is at most {limit}", flush=True)
            missed |= value > limit
    sys.exit(missed)


if __name__ == "__main__":
    main()
