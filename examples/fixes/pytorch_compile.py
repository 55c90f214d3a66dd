"""The fix for a compiled model that is still launch-bound."""

import torch
from harness import case
from with_torch import main


@case("launch-bound", tolerance=1e-2)
def reduce_overhead():
    layers = [layer for _ in range(12) for layer in (torch.nn.Linear(256, 256), torch.nn.Tanh())]
    model, batch = torch.nn.Sequential(*layers).cuda().half(), torch.ones(8, 256, device="cuda").half()
    plain = torch.compile(model)
    # example: reduce-overhead
    model = torch.compile(model, mode="reduce-overhead")  # clone any output that must outlive the next call
    # end

    @torch.no_grad()
    def run(compiled):
        return [compiled(batch).clone()]

    return lambda: run(plain), lambda: run(model)


if __name__ == "__main__":
    main()
