"""A training step that PyTorch captures in a graph, backward pass included, and then replays."""

import torch

weight = torch.randn(2048, 2048, device="cuda", requires_grad=True)
batch = torch.randn(2048, 2048, device="cuda")


def step():
    hidden = batch @ weight
    active = torch.tanh(hidden)
    loss = active.sum()
    loss.backward()


side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    step()
torch.cuda.synchronize()
weight.grad = None
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    step()
for _ in range(12):
    with torch.cuda.nvtx.range("step"):
        graph.replay()
        torch.cuda.synchronize()
