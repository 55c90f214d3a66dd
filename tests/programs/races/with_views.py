"""Races on parts of tensors, in PyTorch and Triton: `with_views.py CASE [--fixed]`."""

import torch
import triton
import triton.language as tl
from race_cases import FIXED, STEPS, N, run


def uploaded(*shape):
    """A side stream, a tensor of zeros, and the ones to upload to it."""
    side, x, ones = torch.cuda.Stream(), torch.zeros(shape, device="cuda"), torch.ones(shape).pin_memory()
    torch.cuda.synchronize()
    return side, x, ones


def wait_if_fixed(side):
    if FIXED:
        torch.cuda.current_stream().wait_stream(side)


def is_right(value, expected):
    torch.cuda.synchronize()
    return float(value) == expected


def case35_slice():
    side, x, ones = uploaded(N)
    with torch.cuda.stream(side):
        x.copy_(ones, non_blocking=True)  # race: missing-edge
    wait_if_fixed(side)
    total = x[N // 2 :].sum()  # race: missing-edge
    return is_right(total, N // 2)


def case35_strided():
    side, x, ones = uploaded(1024, 1024)
    with torch.cuda.stream(side):
        x[-1].copy_(ones[-1], non_blocking=True)  # race: missing-edge
    wait_if_fixed(side)
    total = x[:, 5].sum()  # race: missing-edge
    return is_right(total, 1)


def case35_list():
    side, x, ones = uploaded(N)
    tensors = [torch.zeros(N, device="cuda"), x, torch.zeros(N, device="cuda")]
    with torch.cuda.stream(side):
        x.copy_(ones, non_blocking=True)  # race: missing-edge
    wait_if_fixed(side)
    sums = torch._foreach_add(tensors, 1)  # race: missing-edge
    return is_right(sums[1][0], 2)


def case35_halo():
    side, x, ones = uploaded(N)
    with torch.cuda.stream(side):
        x[N // 2 :].copy_(ones[N // 2 :], non_blocking=True)  # race: missing-edge
    wait_if_fixed(side)
    slope = x[1 : N // 2 + 1] - x[: N // 2]  # race: missing-edge
    return is_right(slope[-1], 1)


@triton.jit
def read_through(table, out):
    pointer = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0), tl.load(pointer))


def case35_table():
    side, x, ones = uploaded(N)
    table, out = torch.tensor([x.data_ptr() + 400], device="cuda"), torch.zeros(1, device="cuda")
    with torch.cuda.stream(side):
        x.copy_(ones, non_blocking=True)  # race: missing-edge
    wait_if_fixed(side)
    read_through[(1,)](table, out)  # race: missing-edge
    return is_right(out, 1)


def case36():
    losses, loss = torch.zeros(100).pin_memory(), torch.full((1,), 2.0, device="cuda")
    losses[7:8].copy_(loss, non_blocking=True)  # race: host-race
    losses[6] = losses[:6].sum() + losses[8]
    if FIXED:
        torch.cuda.current_stream().synchronize()
    value = losses[7].item()  # race: host-race
    return is_right(value, 2)


def case37():
    side, x, _ = uploaded(N)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x.fill_(1)  # race: missing-edge
        wait_if_fixed(side)
        y = x * 2  # race: missing-edge
        torch.cuda.current_stream().wait_stream(side)
    for _ in range(4):
        graph.replay()
    return is_right(y[0], 2)


def case37_same_kernels():
    side, x, _ = uploaded(3, N)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        torch.add(x[0], 1, out=x[0])
        with torch.cuda.stream(side):
            torch.add(x[1], 1, out=x[1])  # race: missing-edge
        wait_if_fixed(side)
        torch.add(x[1], 1, out=x[2])  # race: missing-edge
        torch.cuda.current_stream().wait_stream(side)
        torch.add(x[1], 1, out=x[1])
    graph.replay()
    return is_right(x[2, 0], 2)


def case18_graph_branches():
    lanes, x = [torch.cuda.Stream() for _ in range(4)], torch.zeros(4, N, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(STEPS):
            for lane, part in zip(lanes, x, strict=True):
                lane.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(lane):
                    part.add_(1).mul_(1)
            for lane in lanes:
                torch.cuda.current_stream().wait_stream(lane)
            x.mul_(1)
    graph.replay()
    return is_right(x[3, 0], STEPS)


def case18_columns_and_atomics():
    x, totals, lanes = torch.zeros(512, 512, device="cuda"), torch.zeros(8, device="cuda"), []
    index, ones = torch.arange(4096, device="cuda") % 8, torch.ones(4096, device="cuda")
    torch.cuda.synchronize()
    for i in range(4):
        lanes.append(torch.cuda.Stream())
        with torch.cuda.stream(lanes[-1]):
            x[:, i::4].add_(1)
            totals.index_add_(0, index, ones)
    torch.cuda.synchronize()
    return is_right(x.sum() + totals.sum(), 512 * 512 + 4 * 4096)


run(globals())
