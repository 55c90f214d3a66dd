"""A JAX training loop of three epochs. It prints its own time for a step."""

import time

import jax
import jax.numpy as jnp
import numpy as np

WIDTH = 2048


def loss(weights, inputs):
    for weight in weights:
        inputs = jnp.tanh(inputs @ weight)
    return jnp.mean(inputs**2)


@jax.jit
def train_step(weights, inputs):
    value, gradients = jax.value_and_grad(loss)(weights, inputs)
    return [weight - 0.01 * gradient for weight, gradient in zip(weights, gradients, strict=True)], value


weights = [jax.random.normal(jax.random.key(seed), (WIDTH, WIDTH)) / 45 for seed in range(8)]
data = np.random.default_rng(0).random((20, WIDTH, WIDTH), np.float32)
ends = []
for _epoch in range(3):
    for inputs in data:
        weights, value = train_step(weights, inputs)
        float(value)
        ends.append(time.perf_counter())
print(f"ms/step {(ends[-1] - ends[1]) / (len(ends) - 2) * 1e3:.3f}")
