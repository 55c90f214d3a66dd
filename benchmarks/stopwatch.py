"""The program's own clock. It also lets many programs start side by side, and then use the GPU one at a time."""

import fcntl
import json
import os
import threading
import time
from pathlib import Path

import torch

WARM_UP, SETTLING, TIMED = 3, 5, 48  # settling drains the batches that workers made ahead while the program waited
STEPS = WARM_UP + SETTLING + TIMED
PATIENCE_S = 150


class Stopwatch:
    """Call `tick` at the end of each step. STOPWATCH holds a shared folder and this program's name."""

    def __init__(self):
        self.steps = 0
        self.has_turn = threading.Event()
        self.folder, self.name = json.loads(os.environ.get("STOPWATCH", '[null, ""]'))

    def tick(self):
        self.steps += 1
        if self.steps == WARM_UP:
            self.wait_for_turn()
        elif self.steps == WARM_UP + SETTLING:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
                torch.cuda.profiler.start()
            self.start_s = time.perf_counter()
        elif self.steps == STEPS:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            self.report((time.perf_counter() - self.start_s) * 1000 / TIMED)

    def wait_for_turn(self):
        if self.folder:
            self.meet("ready")
            self.turn = Path(self.folder, "turn").open("w")  # noqa: SIM115
            fcntl.flock(self.turn, fcntl.LOCK_EX)
        self.has_turn.set()

    def report(self, mean_ms):
        self.has_turn.clear()
        print(f"{self.name} mean step: {mean_ms:.3f} ms", flush=True)
        if self.folder:
            Path(self.folder, f"{self.name}.ms").write_text(str(mean_ms))
            fcntl.flock(self.turn, fcntl.LOCK_UN)
            self.meet("done")

    def meet(self, stage):
        """The file of a stage appears once every program has reached it, or has ended."""
        Path(self.folder, f"{self.name}.{stage}").touch()
        deadline = time.monotonic() + PATIENCE_S
        while not Path(self.folder, stage).exists() and time.monotonic() < deadline:
            time.sleep(0.1)


stopwatch = Stopwatch()
