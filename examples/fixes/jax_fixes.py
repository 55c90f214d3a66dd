"""Fixes for JAX programs."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
from harness import case, main, spin

unfinished = []


def submitted(results):
    """JAX has no wait for the whole device, so the harness waits for each step's results."""
    unfinished.append(results)
    return results


def wait():
    jax.block_until_ready(unfinished)
    unfinished.clear()


@case("launch-bound", steps=25)
def jit():
    x = jnp.ones(4096)

    def step(x):
        for _ in range(20):
            x = jnp.sin(x) + x
        return x

    # example: graph
    compiled_step = jax.jit(step)  # once; call it in place of step
    # end
    return lambda: submitted([step(x)]), lambda: submitted([compiled_step(x)])


@case("early-sync")
def keep_on_gpu():
    batches = [jnp.full((4096, 4096), i / 8192, jnp.float32) for i in range(6)]
    loss = jax.jit(lambda x: jnp.tanh(x @ x @ x).mean())

    def step(batch):
        spin(0.5)
        return loss(batch)

    def fixed():
        # example: keep-on-gpu
        losses = [step(batch) for batch in batches]  # not float(...): each stays on the GPU
        losses = jax.device_get(losses)  # once, after the loop
        # end
        return [losses]

    return lambda: [[float(step(batch)) for batch in batches]], fixed


if __name__ == "__main__":
    main(wait)
