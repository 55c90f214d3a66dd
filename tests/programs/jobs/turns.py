"""Lets jobs start up side by side and then train one at a time, so that each has the machine to itself."""

import os
import time
from contextlib import contextmanager
from pathlib import Path


def wait_for(path):
    while not path.exists():
        time.sleep(0.05)


@contextmanager
def own_turn(rank):
    """`record_all.py` names a folder in JOB_TURN, and gives the signals there."""
    if "JOB_TURN" not in os.environ:
        yield
        return
    folder = Path(os.environ["JOB_TURN"])
    (folder / f"ready{rank}").touch()
    wait_for(folder / "go")
    yield
    (folder / f"done{rank}").touch()
    wait_for(folder / "leave")
