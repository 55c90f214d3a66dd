"""Three steps of upload, compute and download in one GPU library: `libraries.py CASE`."""

import os
import sys

import numpy as np
import nvtx

N = 1 << 20


def steps(step, count=3):
    step()
    for _ in range(count):
        with nvtx.annotate("step"):
            step()


def pycuda():
    import pycuda.autoinit
    from pycuda import gpuarray

    assert pycuda.autoinit.context
    steps(lambda: (gpuarray.to_gpu(np.ones(N, np.float32)) * 2).get())  # site: pycuda


def cupy():
    import cupy as cp

    steps(lambda: (cp.asarray(np.ones(N, np.float32)) * 2).get())  # site: cupy


def jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    double = jax.jit(lambda x: x * 2)
    steps(lambda: np.asarray(double(jax.device_put(np.ones(N, np.float32)))))  # site: jax


def torch_step():
    import torch

    model = torch.nn.Linear(1024, 1024).cuda()

    def step():
        with torch.cuda.nvtx.range("torch range"):
            loss = model(torch.ones(1024, 1024).cuda()).square().mean()  # site: pytorch
            loss.backward()  # site: backward
            loss.item()

    return step


def pytorch():
    steps(torch_step())


def queued():
    import torch

    steps(lambda: torch.cuda._sleep(20_000_000), 12)
    torch.cuda.synchronize()


def ranks():
    import torch.distributed

    torch.distributed.init_process_group("gloo")
    pytorch()
    torch.distributed.destroy_process_group()


def loader():
    import torch

    batches = torch.utils.data.DataLoader(torch.ones(64, 1024), batch_size=16, num_workers=2, pin_memory=True)
    torch.ones(1, device="cuda")
    for batch in batches:
        with nvtx.annotate("step"):
            batch.cuda(non_blocking=True).sum().item()


def profiled():
    import torch

    step = torch_step()
    with torch.profiler.profile():
        steps(step)


def blocks():
    import overlapcheck

    step = torch_step()
    steps(step)
    for count in (2, 3):
        with overlapcheck.record() as recording:
            steps(step, count)
        step()
        recording.save(f"{count}.octrace")
        print(recording.result)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
