"""Trains a Hugging Face vision transformer from a DataLoader, with no ranges: `hugging_face.py [FIX...]`.

Each fix is one piece of overlapcheck's advice: `pin`, `defer` or `side-stream`.
"""

import sys

import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import ViTConfig, ViTForImageClassification

fixes = sys.argv[1:]
config = ViTConfig(image_size=384, patch_size=32, num_hidden_layers=4, num_labels=10)
model = ViTForImageClassification(config).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
batches = [(torch.rand(48, 3, 384, 384), torch.randint(10, (48,))) for _ in range(2)]
dataset = TensorDataset(*(torch.stack(column) for column in zip(*batches, strict=True)))
loader = DataLoader(dataset, batch_size=None, sampler=[0, 1] * 10, num_workers=2, pin_memory="pin" in fixes)
side, losses = torch.cuda.Stream(), []


def to_gpu(*tensors):
    with torch.cuda.stream(side):
        moved = [tensor.to("cuda", non_blocking=True) for tensor in tensors]
    torch.cuda.current_stream().wait_stream(side)
    for tensor in moved:
        tensor.record_stream(torch.cuda.current_stream())
    return moved


for images, labels in loader:
    if "side-stream" in fixes:
        images, labels = to_gpu(images, labels)
    else:
        images, labels = images.to("cuda", non_blocking="pin" in fixes), labels.to("cuda", non_blocking="pin" in fixes)
    loss = model(pixel_values=images, labels=labels).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.detach() if "defer" in fixes else loss.item())
print(f"last loss {float(losses[-1]):.3f}")
