"""The input's length changes every eighth step, and torch.compile compiles for each length."""

import torch
from loops import FIXED, ROWS, Model, train
from stopwatch import stopwatch


class Compiled(Model):
    def __init__(self):
        super().__init__()
        self.compiled = torch.compile(super().forward, backend="aot_eager", dynamic=False)

    def forward(self, x):
        length = ROWS if FIXED else ROWS - max(0, stopwatch.steps - 4) // 8
        return self.compiled(x[:, :length].contiguous())  # cause


train(Compiled())
