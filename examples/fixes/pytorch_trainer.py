"""Fixes to the options of the Hugging Face `Trainer`."""

import copy
import tempfile

import torch
from harness import case, spin
from transformers import Trainer, TrainerCallback, TrainingArguments
from with_torch import main


class Regression(torch.nn.Module):
    def __init__(self, width, depth, repeats=1):
        super().__init__()
        self.layers, self.repeats = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(depth)), repeats

    def forward(self, x):
        x = x.repeat(self.repeats, 1)
        for layer in self.layers:
            x = torch.nn.functional.layer_norm(x + layer(x).tanh() * 0.5, x.shape[1:])
        return {"loss": (x - 1).square().mean() + x[:, 0].mean()}


class Marking(TrainerCallback):
    def __init__(self, steps):
        self.steps = steps

    def on_step_end(self, *_, **__):
        self.steps.begin()
        spin(3)


def train(initial, arguments_with, steps):
    """Returns a row of the trained weights."""
    rows = [{"x": torch.full((initial.layers[0].in_features,), i / 64).sin()} for i in range(8 * steps.total)]
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "logging_strategy": "no", "report_to": "none", "disable_tqdm": True}
        args = arguments_with(output_dir=folder, max_steps=steps.total, optim="sgd", learning_rate=0.01, **quiet)
        trainer = Trainer(copy.deepcopy(initial), args, train_dataset=rows, callbacks=[Marking(steps)])
        trainer.train()
    return [trainer.model.layers[-1].weight[0].detach().clone()]


@case("early-sync", own_loop=True)
def no_waits():
    model = Regression(2048, 4, repeats=2048)

    def fixed_arguments(**options):
        # example: trainer-no-waits
        args = TrainingArguments(accelerator_config={"non_blocking": True}, logging_nan_inf_filter=False, **options)
        # end
        return args

    return lambda steps: train(model, TrainingArguments, steps), lambda steps: train(model, fixed_arguments, steps)


@case("launch-bound", own_loop=True, tolerance=1e-3)
def compiled():
    model = Regression(256, 8)

    def fixed_arguments(**options):
        # example: trainer-compile
        args = TrainingArguments(torch_compile=True, torch_compile_mode="reduce-overhead", **options)
        # end
        return args

    return lambda steps: train(model, TrainingArguments, steps), lambda steps: train(model, fixed_arguments, steps)


if __name__ == "__main__":
    main()
