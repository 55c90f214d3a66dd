"""Pieces of the programs whose window the tests choose."""

from overlapcheck.analyzers.settings import Settings
from overlapcheck.analyzers.window.windows import select_window


def window(program, **settings):
    return select_window(program.trace(), Settings(**settings))


def step_ms(selection):
    """The middle instance's length on its thread."""
    return sorted(selection.end_ns - selection.start_ns)[len(selection) // 2] / 1e6


def run(p, name, kernels, ms=0.1, **where):
    """Launches this many different kernels."""
    for number in range(kernels):
        p.kernel(ms, name=f"{name}_{number}", **where)


def forward(p, layers=3, ms=0.1):
    p.kernel(ms, name="embed")
    for _ in range(layers):
        run(p, "layer", 3, ms)
    p.kernel(ms, name="head")


def train(p):
    p.upload(0.1), forward(p), run(p, "backward", 12), p.kernel(0.1, name="multi_tensor_apply_kernel"), p.item()


def evaluate(p):
    p.upload(0.1), forward(p), p.item()
