"""A stock PyTorch training loop: ResNet-18 on made-up images, with no ranges. It prints its own time for a step.

overlapcheck run --steps 20 --stop examples/train.py
python examples/train.py --workers 8 --pin
"""

import argparse
import time

import numpy as np
import torch
import torchvision

CLASSES, SIDE, BATCH, STEPS, LOG_EVERY = 100, 128, 128, 120, 40


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return BATCH * STEPS

    def __getitem__(self, index):
        image = np.random.default_rng(index).standard_normal((3, SIDE, SIDE), np.float32)
        return torch.from_numpy(image), index % CLASSES


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=0, help="processes that load batches")
    parser.add_argument("--pin", action="store_true", help="pin the batches, and upload them without blocking")
    options = parser.parse_args()

    model = torchvision.models.resnet18(num_classes=CLASSES).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    loader = torch.utils.data.DataLoader(Images(), BATCH, num_workers=options.workers, pin_memory=options.pin)

    logged_s = time.perf_counter()
    for step, (images, labels) in enumerate(loader, 1):
        images = images.to("cuda", non_blocking=options.pin)
        labels = labels.to("cuda", non_blocking=options.pin)
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % LOG_EVERY == 0:
            value, now_s = loss.item(), time.perf_counter()
            print(f"step {step}: loss {value:.2f}, {(now_s - logged_s) / LOG_EVERY * 1e3:.1f} ms a step")
            logged_s = now_s


if __name__ == "__main__":
    main()
