"""Every eighth step saves a checkpoint."""

import tempfile

import torch
from loops import FIXED, Model, train

model = Model()


def after_step(step):
    if step % 8 == 3 and not FIXED:
        with tempfile.TemporaryFile() as file:
            torch.save(model.layers[2].state_dict(), file)  # cause


train(model, after_step=after_step)
