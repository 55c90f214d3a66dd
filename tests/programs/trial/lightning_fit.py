"""A stock Lightning fit with gradient accumulation and validation. It prints its own time for an optimizer step."""

import time

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

WIDTH = 2048 if torch.cuda.is_available() else 8
BATCHES, ACCUMULATED = 80, 2
ends = []


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layers = (layer for _ in range(6) for layer in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU()))
        self.layers = torch.nn.Sequential(*layers)

    def training_step(self, batch, _index):
        return torch.nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def on_train_batch_end(self, _outputs, _batch, index):
        if (index + 1) % ACCUMULATED == 0:
            ends.append(time.perf_counter())

    def validation_step(self, batch, index):
        self.log("loss", self.training_step(batch, index))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def batches(count):
    return DataLoader(TensorDataset(torch.randn(count * 128, WIDTH), torch.randint(8, (count * 128,))), batch_size=128)


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
trainer = lightning.Trainer(max_epochs=1, accumulate_grad_batches=ACCUMULATED, devices=1, **quiet)
trainer.fit(Classifier(), batches(BATCHES), batches(12))
print(f"ms/step {(ends[-1] - ends[1]) / (len(ends) - 2) * 1e3:.3f}")
