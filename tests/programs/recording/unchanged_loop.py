"""A stock training loop with no ranges, whose findings lie near their thresholds. It is recorded many times over."""

import time

import torch
from torch import nn

model = nn.Sequential(*(part for _ in range(6) for part in (nn.Linear(2048, 2048), nn.GELU()))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
batches = [torch.randn(512, 2048) for _ in range(4)]
model(batches[0].cuda()).square().mean().backward()

start = time.perf_counter()
for step in range(40):
    loss = model(batches[step % 4].cuda()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    last = loss.item()
print(f"{(time.perf_counter() - start) / 40 * 1e3:.2f} ms a step")
