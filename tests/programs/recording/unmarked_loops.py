"""Loops with no ranges, on a GPU or on the fake one: `unmarked_loops.py CASE`. A kernel's grid is its step's number."""

import atexit
import sys
import time
import types

from driver_calls import cuda, kernel, launch, start

kept = []


def work(number):
    for _ in range(3):
        launch(number)


def for_loop():
    for number in range(1, 11):  # the step
        work(number)


def while_loop():
    number = 0
    while number < 20:  # the step
        number += 1
        if number % 2:
            continue
        try:
            work(number // 2)
            {}[number]
        except KeyError:
            pass


def comprehension():
    return [work(number) for number in range(1, 11)]  # the step


def generator():
    def tokens():
        for number in range(1, 11):  # the step
            yield work(number)

    list(tokens())


def chunks():
    for number in range(1, 11):  # the step
        for _ in range(4):
            work(number)


def epochs():
    for epoch in range(5):
        for batch in range(1, 3):  # the step
            work(2 * epoch + batch)


def after_set_up():
    zeros = cuda.cuLaunchKernel
    for _ in range(30):
        zeros(kernel, 100, 1, 1, 32, 1, 1, 0, None, None, None)
    for _ in range(2):
        work(100)
    for number in range(1, 41):  # the step
        work(number)


def frames_kept():
    def remember(number):
        kept.append(sys._getframe())
        work(number)

    for number in range(1, 41):  # the step
        remember(number)
        time.sleep(0.005)


def stand_in_for_pytorch():
    """Returns an optimizer's `step`."""
    hooks, optimizer = [], object()
    register = {"register_optimizer_step_post_hook": lambda hook: hooks.append(hook) or hook}
    sys.modules["torch.optim.optimizer"] = types.SimpleNamespace(**register)
    sys.modules["torch.compiler"] = types.SimpleNamespace(is_compiling=lambda: False)
    return lambda: [hook(optimizer, (), {}) for hook in hooks]


def training():
    step = stand_in_for_pytorch()
    for batch in range(2, 42):
        work(batch // 2)
        if batch % 2:
            step()
        if batch == 21:
            for _ in range(6):  # evaluation
                work(100)


def graph_replays():
    step = stand_in_for_pytorch()
    for _ in range(3):
        work(100), step()
    for number in range(1, 41):  # the step
        work(number)


def train_step(number):
    print(  # asked
        number,
        work(number),
    )


def called():
    numbers = iter(range(1, 11))
    list(map(train_step, numbers))


def under_a_profiler():
    """On Python 3.11, a traced function that begins inside a pending call can spin for ever."""
    entered = set()
    sys.setprofile(lambda frame, *_: entered.add(frame.f_code.co_name))
    for number in range(1, 11):  # the step
        work(number)
    sys.setprofile(None)
    assert "work" in entered and ("look" not in entered or sys.version_info < (3, 11))


def endless():
    atexit.register(print, "exit handlers ran")
    try:
        for number in range(1, 10_000):
            work(number)
            time.sleep(0.002)
    finally:
        print("unwound")


if __name__ == "__main__":
    start()
    globals()[sys.argv[1]]()
    cuda.cuCtxSynchronize()
