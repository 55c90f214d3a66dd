"""Runs many programs that time themselves with `stopwatch.py`. They start side by side, since importing PyTorch takes
longer than their steps, and then use the GPU one at a time."""

import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.launch.record import RecordOptions, check_recordable, record_program

RECORDED_STEPS = 24  # the first half of the timed ones
CAPTURE = Capture(profiler_api=True, steps=RECORDED_STEPS)


@dataclass(frozen=True)
class Player:
    name: str
    command: list
    recorded: bool = False
    capture: Capture = CAPTURE


def play(players):
    """Returns each program's own mean step in milliseconds, and the recorded ones' traces, by name."""
    check_recordable(players[0].command, RecordOptions("cupti"))  # once, before the machine is busy
    traces = {}
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(len(players)) as pool:
        folder = Path(name)

        def run(player):
            # A thread for each core in every program would swamp the machine.
            added = {"STOPWATCH": json.dumps([name, player.name]), "OMP_NUM_THREADS": "1"}
            if player.recorded:
                options = RecordOptions("cupti", environment=added, capture=player.capture)
                traces[player.name] = record_program(player.command, options).trace
            else:
                subprocess.run(player.command, env=os.environ | added, check=False)

        runs = {player.name: pool.submit(run, player) for player in players}
        for stage in ("ready", "done"):
            while not all(each.done() or (folder / f"{player}.{stage}").exists() for player, each in runs.items()):
                time.sleep(0.2)
            (folder / stage).touch()
        pool.shutdown()
        for player, each in runs.items():
            if each.exception():
                print(f"{player}: {each.exception()!r}")
        return {path.stem: float(path.read_text()) for path in sorted(folder.glob("*.ms"))}, traces
