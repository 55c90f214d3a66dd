"""The timed side of overhead.py: `overhead_program.py WORKLOAD[,WORKLOAD...] FOLDER NAME PLAYERS [torch.profiler]`.

All players start together, then take turns on the GPU, so that a slow minute of the machine hits every tool alike.
"""

import contextlib
import fcntl
import json
import os
import sys
import time
from pathlib import Path

import nvtx

TURNS, STEPS_PER_TURN = 20, 3  # many short turns, since a shared host's speed changes every few steps
STARTED_LATE = "transformer,resnet"  # their capture begins after half of the turns
LAUNCHES, REPLAYS = 1000, 20
PATIENCE_S = 120
DETACHING_S = 0.3  # CUPTI leaves at the first wait this long after a capture


def pycuda_kernel():
    import pycuda.autoinit  # noqa: F401
    from pycuda.compiler import SourceModule

    source = Path(__file__).resolve().parents[1] / "examples" / "pipeline.cu"
    return SourceModule(source.read_text()).get_function("smooth").prepare("Pii")


def pipeline():
    """The fixed pipeline of the example: four 64 MiB chunks on four streams."""
    import numpy as np
    import pycuda.driver as cuda

    kernel, count = pycuda_kernel(), 16 << 20
    chunks = [(cuda.pagelocked_zeros(count, np.float32), cuda.mem_alloc(4 * count), cuda.Stream(1)) for _ in range(4)]

    def step():
        for host, device, stream in chunks:
            cuda.memcpy_htod_async(device, host, stream)
            kernel.prepared_async_call((count // 256, 1), (256, 1, 1), stream, device, count, 3000)
            cuda.memcpy_dtoh_async(host, device, stream)
        cuda.Context.synchronize()

    return step, 1


def pycuda_launch():
    import pycuda.driver as cuda

    kernel = pycuda_kernel()
    device, stream = cuda.mem_alloc(1024), cuda.Stream(1)

    def step():
        for _ in range(LAUNCHES):
            kernel.prepared_async_call((1, 1), (256, 1, 1), stream, device, 256, 1)
        stream.synchronize()

    return step, LAUNCHES


def torch_launch():
    import torch

    x = torch.ones(4096, device="cuda")

    def step():
        for _ in range(LAUNCHES):
            x.mul_(0.999)
        torch.cuda.synchronize()

    return step, LAUNCHES


def training_step(model, batch):
    import torch

    optimizer = torch.optim.AdamW(model.cuda().parameters())

    def step():
        optimizer.zero_grad()
        model(batch).float().square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()

    return step, 1


def encoder(layers):
    import torch

    layer = torch.nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True)
    return torch.nn.TransformerEncoder(layer, layers), torch.randn(4, 64, 256, device="cuda")


def transformer():
    """Like the next, a training step on a batch so small that the host sets its pace."""
    return training_step(*encoder(6))


def resnet():
    import torch
    import torchvision

    return training_step(torchvision.models.resnet50(), torch.randn(4, 3, 64, 64, device="cuda"))


def graph_replay():
    """An inference step of about 0.25 ms, replayed and waited for."""
    import torch

    model, batch = encoder(8)
    model, batch, graph = model.cuda().half().eval(), batch.half(), torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(batch)
        with torch.cuda.graph(graph):
            model(batch)

    def step(_kept=(model, batch)):  # the graph points into their memory
        for _ in range(REPLAYS):
            graph.replay()
            torch.cuda.synchronize()

    return step, REPLAYS


def meet(folder, stage, name, players):
    (folder / f"{name}.{stage}").touch()
    deadline = time.monotonic() + PATIENCE_S
    while len({path.stem for s in (stage, "gone") for path in folder.glob(f"*.{s}")}) < players:
        if time.monotonic() > deadline:
            sys.exit("another player never arrived")
        time.sleep(0.02)


def run_each(steps):
    for step, _ in steps.values():
        step()


def main():
    workloads, folder, name, players = sys.argv[1].split(","), Path(sys.argv[2]), sys.argv[3], int(sys.argv[4])
    steps = {each: globals()[each]() for each in workloads}
    profiler = contextlib.nullcontext()
    if sys.argv[5:]:
        import torch

        profiler = torch.profiler.profile()
    times_us = {workload: [] for workload in workloads}
    with profiler, (folder / "turn").open("w") as turn:
        with nvtx.annotate("first step"):
            run_each(steps)
        time.sleep(DETACHING_S)
        run_each(steps)
        cores = os.sched_getaffinity(0)
        for index in range(TURNS):
            if index == TURNS // 2 and sys.argv[1] == STARTED_LATE:
                sys.modules["torch"].cuda.profiler.start()
            meet(folder, f"round{index}", name, players)
            fcntl.flock(turn, fcntl.LOCK_EX)
            os.sched_setaffinity(0, {max(cores)})  # this thread only; cores differ more than tools do
            for workload, (step, units) in steps.items():
                step()
                for _ in range(STEPS_PER_TURN):
                    start = time.perf_counter()
                    step()
                    times_us[workload].append((time.perf_counter() - start) * 1e6 / units)
            os.sched_setaffinity(0, cores)
            fcntl.flock(turn, fcntl.LOCK_UN)
        (folder / f"{name}.json").write_text(json.dumps(times_us))
        meet(folder, "done", name, players)


if __name__ == "__main__":
    main()
