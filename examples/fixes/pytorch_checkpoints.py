"""The fix for steps that save a checkpoint."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from harness import case
from with_torch import main, model, on_gpu


def save(state, file):
    """As to a slow disk."""
    torch.save(state, file)
    time.sleep(0.02)


@case("slow-steps", own_loop=True, steps=24)
def background_save():
    network, (x, *_) = torch.nn.Linear(64, 64).cuda(), on_gpu()

    def train(steps, checkpoint):
        files = []
        for step in range(steps.total):
            steps.begin()
            for _ in range(5):
                model(x)
            torch.cuda.synchronize()
            if step % 8 == 3:
                files.append(io.BytesIO())
                checkpoint(files[-1])
        writer.submit(int).result()
        return [torch.load(io.BytesIO(file.getvalue()))["weight"] for file in files]

    # example: background-save
    writer = ThreadPoolExecutor(1)  # once

    def checkpoint(file):
        state = {name: tensor.to("cpu", copy=True) for name, tensor in network.state_dict().items()}
        writer.submit(save, state, file)  # check the result later, or a failure goes unseen

    # end
    return lambda s: train(s, lambda file: save(network.state_dict(), file)), lambda s: train(s, checkpoint)


if __name__ == "__main__":
    main()
