"""What the PyTorch programs share: a model of two matrix products, its batches, and the way to run."""

import harness
import numpy as np
import torch

SHAPE, BATCHES = (2048, 2048), 6
torch.manual_seed(0)
torch.set_num_threads(1)
weights = torch.randn(SHAPE, device="cuda") / SHAPE[0] ** 0.5


def model(x):
    return x @ weights @ weights


def on_host(pinned=False):
    return [torch.full(SHAPE, i + 1.0, pin_memory=pinned) for i in range(BATCHES)]


def on_gpu():
    return [torch.full(SHAPE, i + 1.0, device="cuda") for i in range(BATCHES)]


def main():
    harness.main(torch.cuda.synchronize, lambda result: np.array(torch.as_tensor(result).detach().cpu().numpy()))
