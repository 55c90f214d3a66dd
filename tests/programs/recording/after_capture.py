"""Programs that go on after two `step` ranges have been captured: `after_capture.py CASE`."""

import ctypes
import os
import sys
import threading
import time
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint32, c_void_p
from pathlib import Path

import nvtx
from driver_calls import context, create, cuda, kernel, start

PATIENCE_S = 20
NON_BLOCKING, MAPPED = 1, 2


def detached():
    spool = next(Path(os.environ["OVERLAPCHECK_SPOOL"]).glob(f"*-{os.getpid()}.spool"))
    return b"detached" in spool.read_bytes()


def captured(step):
    for _ in range(2):
        with nvtx.annotate("step"):
            step()


def until_detached(step):
    deadline = time.monotonic() + PATIENCE_S
    while not detached():
        assert time.monotonic() < deadline, "CUPTI is still attached"
        step()
    for _ in range(20):
        step()


def stays_attached(step):
    until = time.monotonic() + 0.4  # the collector's first try comes after 0.2 s
    while time.monotonic() < until:
        step()
    assert not detached()


@contextmanager
def in_threads(*steps):
    """Repeats each step on a thread of its own. A failure there ends the program."""
    threading.excepthook = lambda failure: (print(repr(failure.exc_value), flush=True), os._exit(1))
    stop = threading.Event()

    def repeat(step):
        while not stop.is_set():
            step()

    threads = [threading.Thread(target=repeat, args=[step], daemon=True) for step in steps]
    for thread in threads:
        thread.start()
    yield
    stop.set()
    for thread in threads:
        thread.join()


def driver_step(blocks):
    stream = create(cuda.cuStreamCreate, NON_BLOCKING)

    def step():
        cuda.cuCtxSetCurrent(context)
        for _ in range(5):
            assert cuda.cuLaunchKernel(kernel, blocks, 1, 1, 32, 1, 1, 0, stream, None, None) == 0
        assert cuda.cuStreamSynchronize(stream) == 0

    return step


def driver_threads():
    start()
    step = driver_step(7)
    with in_threads(*(driver_step(1) for _ in range(3))):
        captured(step)
        until_detached(step)


def never_waits():
    """The stopwatch is still running, so CUPTI leaves at a launch."""
    start()

    def step():
        assert cuda.cuLaunchKernel(kernel, 7, 1, 1, 32, 1, 1, 0, None, None, None) == 0

    captured(lambda: [step() for _ in range(5)])
    until_detached(step)


def timed_again():
    start()
    step = driver_step(7)
    captured(step)
    until_detached(lambda: captured(step))


def never_idle():
    """For the fake driver, where every event is unfinished while the variable is set."""
    start()
    step, refusals = driver_step(7), ctypes.c_int.in_dll(cuda, "refused_queries")
    os.environ["FAKE_GPU_BUSY"] = "1"
    captured(step)
    while not refusals.value:
        step()
    assert cuda.cuptiSubscribe(byref(c_void_p()), None, None) != 0, "CUPTI has gone"
    del os.environ["FAKE_GPU_BUSY"]
    until_detached(step)


def driver_graph():
    """For the fake driver, which needs no real graph."""
    start()
    cuda.cuGraphInstantiateWithFlags(byref(c_void_p()), None, ctypes.c_uint64(0))
    step = driver_step(7)
    captured(step)
    stays_attached(step)


def stream_awaits_the_host():
    """A wait for the whole GPU would never end while the flag is down."""
    start()
    step, flag = driver_step(7), c_void_p()
    captured(step)
    assert cuda.cuMemHostAlloc(byref(flag), c_size_t(4), MAPPED) == 0
    c_uint32.from_address(flag.value).value = 0
    assert cuda.cuStreamWaitValue32_v2(create(cuda.cuStreamCreate, NON_BLOCKING), flag, 1, 0) == 0
    stays_attached(step)
    c_uint32.from_address(flag.value).value = 1
    until_detached(step)


def training_step():
    import torch

    model, stream = torch.nn.Linear(512, 512, bias=False).cuda(), torch.cuda.Stream()
    batch = torch.ones(64, 512).pin_memory()
    torch.cuda.synchronize()

    def step():
        with torch.cuda.stream(stream):
            model.zero_grad()
            model(batch.cuda(non_blocking=True)).sum().backward()
            assert model.weight.grad.mean().item() == 64

    step()
    return step


def torch_threads():
    step = training_step()
    with in_threads(training_step(), training_step()):
        captured(step)
        until_detached(step)


def torch_never_waits():
    """CUPTI leaves at a launch: of the main thread, the backward pass's or a third."""
    import torch

    def unwaited_step():
        model, batch = torch.nn.Linear(512, 512).cuda(), torch.ones(64, 512, device="cuda")
        model(batch).sum().backward()
        return lambda: model(batch).sum().backward()

    step = unwaited_step()
    with in_threads(unwaited_step()):
        captured(step)
        until_detached(step)
    torch.cuda.synchronize()


def graph_step():
    import torch

    x, graph = torch.zeros(1024, device="cuda").add_(0), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.zero_()
        for _ in range(10):
            x.add_(1)

    def step():
        graph.replay()
        assert x.sum().item() == 10240

    return step


def torch_graphs():
    """Graphs made before, during and after the capture go on working, for which CUPTI must stay."""
    steps = [graph_step()]

    def replay():
        for step in steps:
            step()

    captured(lambda: (steps.append(graph_step()), replay()))
    steps.append(graph_step())
    stays_attached(replay)


def torch_afterwards():
    """Once CUPTI has gone, the program can make graphs and use its own profiler."""
    import torch

    step = training_step()
    captured(step)
    until_detached(step)
    replay = graph_step()
    for _ in range(2):
        with torch.profiler.profile():
            replay(), step()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
