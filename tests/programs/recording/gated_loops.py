"""A user's test file, for the `overlap_check` fixture. The pageable loop is meant to fail."""

import torch


def loop(pinned):
    batches = [torch.ones(16 << 20, pin_memory=pinned) for _ in range(4)]
    slots = [torch.empty(16 << 20, device="cuda") for _ in batches]
    side = torch.cuda.Stream()

    def step():
        with torch.cuda.nvtx.range("step"):
            for batch, slot in zip(batches, slots, strict=True):
                with torch.cuda.stream(side):
                    slot.copy_(batch, non_blocking=True)
                torch.cuda.current_stream().wait_stream(side)
                torch.cuda._sleep(3_000_000)
            torch.cuda.synchronize()

    step()
    return step


def judge(overlap_check, step):
    with overlap_check.record(range="step"):
        for _ in range(5):
            step()


def test_pageable(overlap_check):
    judge(overlap_check, loop(pinned=False))


def test_pinned(overlap_check):
    judge(overlap_check, loop(pinned=True))
