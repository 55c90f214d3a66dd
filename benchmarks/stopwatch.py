"""The program's own clock. With `turns.py`, it also has programs use the GPU one at a time."""

import fcntl
import json
import os
import threading
import time
from pathlib import Path

WARM_UP, SETTLING, TIMED = 3, 5, 40  # settling drains the batches that workers made ahead while the program waited
STEPS = WARM_UP + SETTLING + TIMED
BATCH = 8  # holds a whole number of the periods of slow steps
FOLDER, NAME = json.loads(os.environ.get("STOPWATCH", '[null, ""]'))


class Stopwatch:
    """Call `tick` at the end of each step. A process that times several loops holds its turn itself.

    It times TIMED steps, and more in batches of BATCH until `least_s` have passed.
    """

    def __init__(self, name=NAME, takes_turn=True, least_s=0):
        self.name, self.takes_turn, self.least_s = name, takes_turn, least_s
        self.steps, self.finished = 0, False
        self.has_turn = threading.Event()

    def tick(self):
        import torch  # here, since the pipelines take turns without it

        self.steps += 1
        if self.steps == WARM_UP:
            self.turn = wait_for_turn() if self.takes_turn else None
            self.has_turn.set()
        elif self.steps == WARM_UP + SETTLING:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
                torch.cuda.profiler.start()
            self.start_s = time.perf_counter()
        elif self.is_due():
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            self.finished = True
            self.report((time.perf_counter() - self.start_s) * 1000 / (self.steps - WARM_UP - SETTLING))

    def is_due(self):
        ends_a_batch = self.steps >= STEPS and (self.steps - STEPS) % BATCH == 0
        return ends_a_batch and not self.finished and time.perf_counter() - self.start_s >= self.least_s

    def report(self, mean_ms):
        self.has_turn.clear()
        report(self.name, mean_ms)
        end_turn(self.turn)


def report(name, mean_ms):
    print(f"{name} mean step: {mean_ms:.3f} ms", flush=True)
    if FOLDER:
        Path(FOLDER, f"{name}.ms").write_text(str(mean_ms))


def wait_for_turn(name=NAME):
    """Where the turns are scheduled, each has a lock of its own. Otherwise they come in any order."""
    if not FOLDER:
        return None
    meet("ready")
    scheduled = Path(FOLDER, f"{name}.turn")
    turn = os.open(scheduled if scheduled.exists() else Path(FOLDER, "turn"), os.O_CREAT | os.O_WRONLY)
    fcntl.flock(turn, fcntl.LOCK_EX)
    return turn


def pass_on(turn, name):
    if turn is not None:
        fcntl.flock(turn, fcntl.LOCK_UN)  # a loader's workers may still have the file open
        os.close(turn)
        Path(FOLDER, f"{name}.over").touch()


def end_turn(turn):
    """The program's last."""
    pass_on(turn, NAME)
    if turn is not None:
        meet("done")


def take_turns(names_and_work):
    for name, work in names_and_work:
        turn = wait_for_turn(name)
        work(name)
        pass_on(turn, name)
    if FOLDER:
        meet("done")


def advice_for(name):
    """What `turns.py` read off that program's recording, if anything."""
    path = Path(FOLDER or "", f"{name}.advice")
    return path.read_text() if FOLDER and path.exists() else ""


def meet(stage):
    """The file of a stage appears once every program has reached it, or has ended."""
    Path(FOLDER, f"{NAME}.{stage}").touch()
    while not Path(FOLDER, stage).exists():
        time.sleep(0.2)


stopwatch = Stopwatch()
