"""A correct `torch.compile` training loop, with and without CUDA graphs. Prints its last losses."""

import torch

for mode in ("default", "reduce-overhead"):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 10)).cuda()
    compiled, optimizer = torch.compile(model, mode=mode), torch.optim.SGD(model.parameters(), 0.1)
    x, y = torch.randn(64, 256).pin_memory(), torch.randint(10, (64,), device="cuda")
    for _ in range(8):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(compiled(x.cuda(non_blocking=True)), y)
        loss.backward()
        optimizer.step()
    print(f"{mode} loss {loss.item():.4f}")
