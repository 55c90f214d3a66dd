"""A small distributed training job with one fault, or none: `torchrun --nproc-per-node 2 train.py ddp loader`.

Its ranks share GPU 0 and talk over loopback sockets. It prints the mean step by its own clock: first of the fixed twin,
and after `cudaProfilerStart` of the form with the fault. They share their processes, because the same job's collectives
can take twice as long in another launch.
"""

import gc
import os
import sys
import time

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
os.environ.update(NCCL_HOSTID=f"host{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch import nn  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402
from torch.nn.parallel import DistributedDataParallel  # noqa: E402
from turns import own_turn  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH, TOKENS = (1024, 16384) if DEVICE == "cuda" else (16, 16)
WARM_UP, STEPS, MICRO_BATCHES = 1, 8, 3
SLOW_RANK = WORLD // 2


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        if RANK == SLOW_RANK:
            time.sleep(0.05)  # this rank's disk is slow
        return torch.full((TOKENS, 1), index / 1000)


def build(style, fault):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(4))).to(DEVICE)
    if style == "fsdp":
        for layer in model:
            fully_shard(layer)
        return fully_shard(model)
    if style == "ddp" and fault != "after-backward":
        return DistributedDataParallel(model, bucket_cap_mb=4)
    return model


def forward_backward(model, batch):
    model(batch.expand(-1, WIDTH).contiguous()).square().mean().backward()


def pipeline_step(model, batch, stage_group):
    """Two stages of two replicas each: activations go forward, gradients back, and each stage reduces its own."""
    partner, hidden = (RANK + WORLD // 2) % WORLD, torch.empty(256, WIDTH, device=DEVICE)
    if partner < RANK:
        dist.recv(hidden, partner)
    forward_backward(model, batch)
    dist.send(hidden, partner)
    if partner > RANK:
        dist.recv(hidden, partner)
    dist.all_reduce(model[0][0].weight.grad, group=stage_group)


def prepare(style, fault):
    model = build(style, fault)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    workers = 0 if fault == "loader" else 4 if RANK == SLOW_RANK else 1
    batches = iter(torch.utils.data.DataLoader(Shards(), None, num_workers=workers, pin_memory=DEVICE == "cuda"))
    group = dist.new_subgroups(WORLD // 2)[0] if style == "pipeline" else None
    batch = next(batches).to(DEVICE)
    pipeline_step(model, batch, group) if group else forward_backward(model, batch)  # loads kernels, connects ranks
    return model, optimizer, batches, group


def train(style, fault, model, optimizer, batches, group):
    times = []
    for step in range(WARM_UP + STEPS + 1):
        batch = next(batches).to(DEVICE, non_blocking=True)
        if fault == "gc" and step % (2 * WORLD) == 2 * RANK:
            gc.collect()
        for _ in range(MICRO_BATCHES - 1 if fault in ("accumulate", "no-sync") else 0):
            with model.no_sync() if fault == "no-sync" else torch.enable_grad():
                forward_backward(model, batch)
        if group:
            pipeline_step(model, batch, group)
        else:
            forward_backward(model, batch)
        if fault == "after-backward":
            for parameter in model.parameters():
                if parameter.dim() > 1:
                    dist.all_reduce(parameter.grad)
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize() if DEVICE == "cuda" else None
        times.append(time.perf_counter())
    if RANK == 0:
        print(f"own clock: {fault} {(times[-1] - times[WARM_UP]) / STEPS * 1e3:.2f} ms", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.cuda.set_device(0) if DEVICE == "cuda" else None
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
    style, fault = sys.argv[1:]
    twin = "no-sync" if fault == "accumulate" else "healthy"
    fixed, faulty = prepare(style, twin), prepare(style, fault)
    torch.cuda.synchronize() if DEVICE == "cuda" else None
    torch.cuda.empty_cache()
    with own_turn(RANK):
        train(style, twin, *fixed)
        torch.cuda.profiler.start() if DEVICE == "cuda" else None
        train(style, fault, *faulty)
        torch.cuda.empty_cache()
    dist.destroy_process_group()
