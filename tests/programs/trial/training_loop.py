"""A plain PyTorch loop: `training_loop.py STEPS [eager|compiled|graph]`. It prints its own time for a step."""

import sys
import time

import torch

steps, mode = int(sys.argv[1]), [*sys.argv, "eager"][2]
device, width = ("cuda", 2048) if torch.cuda.is_available() else ("cpu", 8)
layers = (layer for _ in range(6) for layer in (torch.nn.Linear(width, width), torch.nn.GELU()))
model = torch.nn.Sequential(*layers).to(device)
optimizer = torch.optim.AdamW(model.parameters(), capturable=mode == "graph")
batches = [torch.randn(1024, width) for _ in range(4)]
inputs = [torch.randn(1024, width, device=device) for _ in range(40)][-1]
update = optimizer.step
if mode == "compiled":
    model, update = torch.compile(model, fullgraph=True), torch.compile(optimizer.step)


def train_step():
    optimizer.zero_grad()
    loss = model(inputs).square().mean()
    loss.backward()
    update()
    return loss.detach()


if mode == "graph":
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            train_step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed_loss = train_step()

ends = []
for step in range(steps):
    inputs.copy_(batches[step % 4])
    loss = (graph.replay() or replayed_loss) if mode == "graph" else train_step()
    loss.item()
    ends.append(time.perf_counter())
print(f"ms/step {(ends[-1] - ends[2]) / (len(ends) - 3) * 1e3:.3f}")
