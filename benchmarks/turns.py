"""Runs many scripts that time themselves with `stopwatch.py`. They start side by side, since starting PyTorch takes
longer than their steps, and then use the GPU one at a time."""

import dataclasses
import fcntl
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from overlapcheck.trace.octrace import write_octrace
from overlapcheck.tracer.cupti.decode import decode_spools
from overlapcheck.tracer.cupti.launch import collector_path, cupti_candidates, cupti_environment
from overlapcheck.tracer.cupti.spool import read_spools
from overlapcheck.tracer.launch.capture import Capture
from overlapcheck.tracer.machine.machine import examine

FORKS = Path(__file__).with_name("forks.py")
CAPTURE = Capture(profiler_api=True, steps=24)  # the first of the timed steps; the rest are the untraced laps
TORCH = ("torch", "torch._dynamo")


@dataclass(frozen=True)
class Player:
    name: str
    arguments: list
    """A script and its own."""
    recorded: bool = False
    imports: tuple = TORCH
    capture: Capture = CAPTURE
    environment: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Turn:
    name: str
    player: str
    advice: Callable | None = None
    """Takes the player's trace after this turn, and gives the text for `stopwatch.advice_for`."""
    then: Callable | None = None
    """Runs after this turn, and has the GPU to itself."""


def play(players, results, limit_s=1800, adds=False, schedule=()):
    """Writes NAME.octrace and times.json, each script's own mean step, in `results`. Keeps what ended in time.

    `adds` keeps the times of an earlier call. A `schedule` lists every turn, in the order wanted.
    """
    started_s, cupti = time.monotonic(), cupti_candidates(os.environ)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        locks = [locked(folder / f"{turn.name}.turn") for turn in schedule]
        groups = {player.imports for player in players}
        servers = [start([each for each in players if each.imports == group], folder, cupti) for group in groups]
        try:
            for stage, share in (("ready", 0.6), ("done", 1)):
                while not reached(stage, players, folder) and time.monotonic() - started_s < share * limit_s:
                    time.sleep(0.1)
                print(f"{stage} after {time.monotonic() - started_s:.0f} s", flush=True)
                (folder / stage).touch()
                if stage == "ready":
                    follow(schedule, locks, folder, started_s + limit_s)
            time.sleep(0.5)  # the collectors' last flush
            whole_runs = [player for player in players if player.recorded and player.capture == Capture()]
            while not reached("ended", whole_runs, folder) and time.monotonic() - started_s < limit_s:
                time.sleep(0.1)
        finally:
            for server in servers:
                with suppress(ProcessLookupError):
                    os.killpg(server.pid, signal.SIGKILL)
        overhead_ns = examine(os.environ, cupti).call_overhead_ns
        times_ms = {path.stem: float(path.read_text()) for path in sorted(folder.glob("*.ms"))}
        times = results / "times.json"
        times.write_text(json.dumps((json.loads(times.read_text()) if adds else {}) | times_ms, indent=1))
        for player in players:
            if player.recorded and (folder / f"{player.name}.done").exists():
                trace = decode_spools(read_spools(folder / player.name), Path.cwd())
                program = os.path.basename(player.arguments[0])
                info = dataclasses.replace(trace.info, program=program, call_overhead_ns=overhead_ns)
                write_octrace(dataclasses.replace(trace, info=info), results / f"{player.name}.octrace")
    return times_ms


def locked(path):
    lock = path.open("w")
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def follow(schedule, locks, folder, until_s):
    for turn, lock in zip(schedule, locks, strict=True):
        lock.close()
        over, ended = folder / f"{turn.name}.over", folder / f"{turn.player}.ended"
        while not over.exists() and not ended.exists() and time.monotonic() < until_s:
            time.sleep(0.01)
        if turn.advice and over.exists():
            trace = decode_spools(read_spools(folder / turn.player), Path.cwd())
            (folder / f"{turn.name}.advice").write_text(turn.advice(trace))
        if turn.then:
            turn.then()


def start(players, folder, cupti):
    scripts = []
    for player in players:
        added = player.environment | {"STOPWATCH": json.dumps([str(folder), player.name])}
        if player.recorded:
            (folder / player.name).mkdir()
            added |= cupti_environment(collector_path(), cupti, folder / player.name, player.capture)
        ended = str(folder / f"{player.name}.ended")
        scripts.append({"arguments": player.arguments, "environment": added, "ended": ended})
    plan = folder / f"{players[0].name}.plan"
    plan.write_text(json.dumps({"imports": players[0].imports, "scripts": scripts}))
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # a thread for each core in each would swamp the machine
    return subprocess.Popen([sys.executable, FORKS, plan], env=environment, start_new_session=True)


def reached(stage, players, folder):
    return all(any((folder / f"{player.name}.{each}").exists() for each in (stage, "ended")) for player in players)
