"""A thread that summarises metrics in Python holds the interpreter's lock."""

import threading
import time

from loops import FIXED, train
from stopwatch import stopwatch


def summarise():
    while stopwatch.has_turn.wait():
        sum(number * number for number in range(150_000))  # cause
        time.sleep(0.002)


if not FIXED:
    threading.Thread(target=summarise, daemon=True).start()
train()
