"""Replays a short graph with two branches, whose result is wrong if a replay is lost, repeated or out of order."""

import sys
from concurrent.futures import ThreadPoolExecutor

import torch

BEFORE, DURING, AFTER = 3, 200, 3


class Counting:
    def __init__(self, uploads=False):
        counter, other, total = (torch.zeros(1024, device="cuda").add_(0) for _ in range(3))
        total.add_(other)
        self.pinned, self.graph, branch = torch.zeros(1024).pin_memory(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        self.tensors = counter, other, total
        with torch.cuda.graph(self.graph):
            if uploads:
                total.copy_(self.pinned, non_blocking=True)
            branch.wait_stream(torch.cuda.current_stream())
            for _ in range(30):
                counter.add_(1)
                with torch.cuda.stream(branch):
                    other.add_(2)
            torch.cuda.current_stream().wait_stream(branch)
            total.copy_(counter)
            total.add_(other)
        self.stream, self.replays = torch.cuda.Stream(), 0

    def replay(self, count, streams=None):
        for index in range(count):
            with torch.cuda.stream(streams[index % len(streams)] if streams else self.stream):
                self.graph.replay()
        self.replays += count

    def check(self):
        torch.cuda.synchronize()
        assert self.tensors[2].tolist() == [90 * self.replays] * 1024


case = sys.argv[1]
graphs = [Counting(uploads=case == "uploading") for _ in range(3 if case == "threads" else 1)]
for graph in graphs:
    graph.replay(BEFORE)
torch.cuda.synchronize()
torch.cuda.profiler.start()
with ThreadPoolExecutor() as pool:
    # Nothing but CUDA's order among the launches of one graph keeps those on the two streams apart.
    streams = [graphs[0].stream, torch.cuda.Stream()] if case == "two_streams" else None
    list(pool.map(lambda graph: graph.replay(DURING, streams), graphs))
torch.cuda.profiler.stop()
for graph in graphs:
    graph.replay(AFTER)
    graph.check()
