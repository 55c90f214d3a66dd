"""Each step keeps many small objects for a while, so Python scans a large heap every few steps."""

import collections
import gc

from loops import FIXED, train

history = collections.deque(maxlen=8)


def after_step(step):
    if step == 0:
        gc.freeze()
        gc.collect()
        after_step.index = [[number] for number in range(200_000)]
        if FIXED:
            gc.disable()
    history.append([[step, number] for number in range(12_000)])  # cause


train(after_step=after_step)
