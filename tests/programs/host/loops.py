"""What the host cases share: a model, its data, and three loops that train it. `CASE.py [LOOP] [--fixed]`."""

import sys
import tempfile

import torch
from stopwatch import STEPS, stopwatch

FIXED = "--fixed" in sys.argv
DEVICE, WIDTH = ("cuda", 4096) if torch.cuda.is_available() else ("cpu", 64)
BATCH, FEATURES, ROWS = 32, 64, 16


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = [torch.nn.Linear(FEATURES, WIDTH), torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, WIDTH)]
        self.layers = torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.Tanh())))

    def forward(self, x):
        return {"loss": self.layers(x).square().mean()}


class Ready(torch.utils.data.Dataset):
    """Items that cost nothing."""

    item = torch.ones(ROWS, FEATURES)

    def __len__(self):
        return BATCH * STEPS

    def __getitem__(self, index):
        return self.item


def stack(items):
    return {"x": torch.stack(items)}


def plain(model, dataset, collate, workers, after_step):
    model.to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    loader = torch.utils.data.DataLoader(dataset, BATCH, collate_fn=collate, num_workers=workers, pin_memory=True)
    for step, batch in enumerate(loader):
        loss = model(batch["x"].to(DEVICE, non_blocking=True))["loss"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        after_step(step)
        stopwatch.tick()


def trainer(model, dataset, collate, workers, after_step):
    import transformers

    class Callback(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            after_step(state.global_step - 1)
            stopwatch.tick()

    arguments = transformers.TrainingArguments(
        tempfile.mkdtemp(),
        per_device_train_batch_size=BATCH,
        num_train_epochs=1,
        dataloader_num_workers=workers,
        remove_unused_columns=False,
        optim="sgd",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    transformers.Trainer(model, arguments, collate, dataset, callbacks=[Callback()]).train()


def lightning(model, dataset, collate, workers, after_step):
    import lightning
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch, index):
            return self.model(batch["x"])["loss"]

        def on_train_batch_end(self, outputs, batch, index):
            after_step(index)
            stopwatch.tick()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-3)

    loader = torch.utils.data.DataLoader(dataset, BATCH, collate_fn=collate, num_workers=workers, pin_memory=True)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    lightning.Trainer(max_epochs=1, devices=1, plugins=[LightningEnvironment()], **quiet).fit(Module(), loader)


def train(model=None, dataset=None, collate=stack, workers=0, after_step=lambda step: None):
    loop = next((each for each in (trainer, lightning) if each.__name__ in sys.argv), plain)
    loop(model or Model(), dataset or Ready(), collate, workers, after_step)
