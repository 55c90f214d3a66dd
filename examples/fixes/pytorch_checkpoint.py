"""A checkpoint that the loop does not wait for."""

import io
from concurrent.futures import ThreadPoolExecutor

import torch
from harness import case
from with_torch import main, on_gpu
from with_torch import model as layers


def train(steps, checkpoint):
    """One timed step in five saves, and so does the warm-up."""
    (batch, *_), result = on_gpu(), None
    for number in range(steps.total - 1):
        steps.begin()
        for _ in range(16):
            result = layers(batch)
        if number % 4 == 0:
            checkpoint()
        torch.cuda.current_stream().synchronize()
    steps.begin()
    return [result]


@case("slow-steps", own_loop=True)
def background_checkpoint():
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, device="cuda") for _ in range(6)))
    writer, path = ThreadPoolExecutor(1), io.BytesIO()

    def slow():
        torch.save(model.state_dict(), io.BytesIO())

    def fixed():
        # example: background-checkpoint
        state = {name: t.to("cpu", non_blocking=True) for name, t in model.state_dict().items()}
        copied = torch.cuda.current_stream().record_event()
        writer.submit(lambda: (copied.synchronize(), torch.save(state, path)))  # one ThreadPoolExecutor(1)
        # end

    def finishing(steps):
        results = train(steps, fixed)
        writer.submit(path.seek, 0).result()
        return results

    return lambda steps: train(steps, slow), finishing


if __name__ == "__main__":
    main()
