"""gc.collect() runs after every step."""

import gc

from loops import FIXED, train


def after_step(step):
    if step == 0:
        gc.freeze()  # the libraries' objects would take each collection to a tenth of a second
        after_step.index = [[number] for number in range(150_000)]
    if not FIXED:
        gc.collect()  # cause


train(after_step=after_step)
