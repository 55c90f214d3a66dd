"""Seeded PyTorch training and inference loops, each with one fault on the host, and their fixed forms.

accuracy_loops.py SEED COUNT INDEX    runs one slow form
accuracy_loops.py SEED COUNT          runs every form of each in turn
"""

import dataclasses
import gc
import hashlib
import itertools
import random
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from functools import partial

FAULTS = ("data-loading", "launch-bound", "gc-pause", "early-sync", "gil-contention", "slow-steps")
# A shared host's speed changes every few tens of milliseconds, so a loop of short steps is timed for longer.
TIMED_ALONE_S = 0.3
TIMED_RECORDED_S = 1.2  # the capture, CUPTI's leaving, and the steps that the recorder times after that
MOST_STEPS = 100_000


@dataclass(frozen=True)
class Loop:
    name: str
    fault: str
    model: str
    trains: bool
    batch: int
    amount: float
    """Of the fault, around 1."""
    form: str = "slow"
    """Or "fixed", without the fault, or "graph": that with the step in a CUDA graph, for plans that advise one."""
    workers: int = 0

    @property
    def fixed(self):
        return self.form != "slow"

    def forms(self):
        names = ["slow", "graph"] if self.fault == "launch-bound" else ["slow", "fixed", "graph"]
        return [dataclasses.replace(self, form=name) for name in names]


def generate(seed, count):
    rng, loops = random.Random(seed), []
    for index in range(count):
        fault, model = FAULTS[index % len(FAULTS)], rng.choice(["mlp", "transformer", "convnet"])
        batch = rng.choice([2, 4, 8] if fault == "launch-bound" else [32, 48, 64, 96])
        loops.append(Loop(f"loop{index:02}", fault, model, rng.random() < 0.6, batch, round(rng.uniform(0.5, 1.5), 2)))
    return loops


def build(loop):
    """The model, and the shape of one item."""
    from torch import nn

    if loop.model == "mlp":
        layers = [nn.Linear(64, 1024), *(part for _ in range(8) for part in (nn.Linear(1024, 1024), nn.GELU()))]
        return nn.Sequential(*layers), (32, 64)
    if loop.model == "transformer":
        layer = nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
        return nn.Sequential(nn.Linear(16, 512), nn.TransformerEncoder(layer, 2)), (64, 16)
    blocks = [(nn.Conv2d(128 if at else 3, 128, 3, padding=1), nn.BatchNorm2d(128), nn.ReLU()) for at in range(6)]
    return nn.Sequential(*(part for block in blocks for part in block)), (3, 32, 32)


def decode(rounds):
    hashlib.pbkdf2_hmac("sha256", b"record", b"salt", rounds)


def summarise(stopwatch, count):
    stopwatch.has_turn.wait()
    while stopwatch.has_turn.is_set():
        sum(number * number for number in range(count))
        time.sleep(0.002)


def batches(loop, shape, device):
    import torch

    if loop.fault != "data-loading":
        return itertools.repeat(torch.randn(loop.batch, *shape, device=device))
    item = torch.randn(shape)

    class Decoded(torch.utils.data.Dataset):
        def __len__(self):
            return loop.batch * MOST_STEPS

        def __getitem__(self, index):
            decode(round(loop.amount * 20_000 / loop.batch))
            return item

    return torch.utils.data.DataLoader(Decoded(), loop.batch, num_workers=loop.workers, pin_memory=True)


def as_graph(compute, example):
    import torch

    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        compute(example)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = compute(example)

    def step(batch):
        example.copy_(batch)
        graph.replay()
        return result.clone()

    return step


def run(loop, stopwatch):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, shape = build(loop)
    model.to(device).train(loop.trains)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    data, present = batches(loop, shape, device), None if loop.fixed else loop.fault

    def compute(batch):
        with torch.set_grad_enabled(loop.trains):
            loss = model(batch).square().mean()
        if loop.trains:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.detach()

    graphed = loop.form == "graph" and device == "cuda"
    step = as_graph(compute, torch.randn(loop.batch, *shape, device=device)) if graphed else compute
    gc.freeze()  # the libraries' own objects would take each collection to a tenth of a second
    heap = [[number] for number in range(round(loop.amount * 80_000) if loop.fault == "gc-pause" else 0)]
    history, snapshot = [], torch.zeros(round(loop.amount * 6e6) if loop.fault == "slow-steps" else 1)
    if present == "gil-contention":
        threading.Thread(target=summarise, args=[stopwatch, round(loop.amount * 30_000)], daemon=True).start()
    for number, batch in enumerate(data):
        if loop.fault == "early-sync":
            decode(round(loop.amount * 3000))
        loss = step(batch.to(device, non_blocking=True))
        history.append(loss.item() if present == "early-sync" else loss)
        if present == "gc-pause":
            gc.collect()
        if present == "slow-steps" and number % 8 == 3:
            with tempfile.TemporaryFile() as file:
                torch.save(snapshot, file)
        stopwatch.tick()
        if stopwatch.finished:
            return len(heap)


def run_alone(loop, name):
    from stopwatch import Stopwatch, advice_for

    workers = int(advice_for(loop.name) or 0) if loop.fixed else 0
    run(dataclasses.replace(loop, workers=workers), Stopwatch(name, takes_turn=False, least_s=TIMED_ALONE_S))


def main():
    from stopwatch import NAME, Stopwatch, take_turns

    loops = generate(int(sys.argv[1]), int(sys.argv[2]))
    if sys.argv[3:]:
        return run(loops[int(sys.argv[3])], Stopwatch(least_s=TIMED_RECORDED_S))
    for loop in {(loop.model, loop.trains): loop for loop in loops}.values():  # loads the libraries' kernels
        run(dataclasses.replace(loop, fault="none"), Stopwatch("warm-up", takes_turn=False))
    forms = [each for loop in loops for each in loop.forms()]
    return take_turns((f"{each.name}-{each.form}-{NAME}", partial(run_alone, each)) for each in forms)


if __name__ == "__main__":
    main()
