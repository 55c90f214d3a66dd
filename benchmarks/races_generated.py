"""Draws PyTorch programs from ordinary operators. In each, one stream changes a tensor that another stream uses.

A program comes in three forms: `racy` leaves out the one wait, `fixed` has it, and `apart` has none but gives the two
streams neighbouring parts of the tensor.
"""

import random
from dataclasses import dataclass

FORMS = ("racy", "fixed", "apart")

HEADER = """import torch
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def double_rows(source, target, stride, WIDTH: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, WIDTH)
    tl.store(target + row * WIDTH + columns, 2 * tl.load(source + row * stride + columns))


def heads(v):
    return v.unflatten(1, (-1, 64)).transpose(0, 1)[None]


first, second = torch.cuda.Stream(), torch.cuda.Stream()
"""

# Each uses every element of the view `v`. `other` has the view's shape, and `weight` is square.
OPERATORS = {
    "sum": "v.sum()",
    "row maxima": "v.amax(dim=1)",
    "column means": "v.mean(dim=0)",
    "norm": "torch.linalg.vector_norm(v)",
    "cumsum": "v.cumsum(1)",
    "softmax": "v.softmax(-1)",
    "layer norm": "F.layer_norm(v, v.shape[1:])",
    "elementwise": "torch.addcmul(other, v, other)",
    "transpose": "v.t().contiguous()",
    "cast": "v.to(torch.float16)",
    "in place": "v.mul_(2)",
    "cat": "torch.cat([other, v, other])",
    "stack": "torch.stack([v, other], dim=1)",
    "foreach": "torch._foreach_add([other, v], 1.0)",
    "foreach norm": "torch._foreach_norm(list(v.chunk(4)))",
    "indexing": "v[order]",
    "index select": "v.index_select(0, order)",
    "embedding": "F.embedding(order, v)",
    "index add": "v.index_add_(0, order, other)",
    "sort": "v.sort(dim=1)",
    "convolution": "F.conv2d(v[None, None], filters, padding=1)",
    "convolution of channels": "F.conv1d(v[None], mixing, padding=1)",
    "attention": "F.scaled_dot_product_attention(heads(other), heads(v), heads(other))",
    "product": "v @ weight",
    "transposed product": "v.t() @ other",
    "linear": "F.linear(other, v)",
    "batched product": "torch.bmm(heads(v)[0], heads(other)[0].transpose(1, 2))",
    "triton": "double_rows[(len(v),)](v, other, v.stride(0), WIDTH=v.shape[1])",
}
CHANGES = {
    "upload": "part.copy_(on_host, non_blocking=True)",
    "fill": "part.fill_(1)",
    "zeros on zeros": "part.zero_()",
    "addition": "part.add_(1)",
    "device copy": "part.copy_(on_device)",
}


@dataclass(frozen=True)
class Program:
    seed: int
    operator: str
    change: str
    dtype: str
    rows: int
    columns: int
    view: str
    part: str
    """Of the tensor. It shares at least one element with the view."""
    neighbour: str
    """A part that borders on the view."""
    changes_first: bool

    def __str__(self):
        return f"seed {self.seed}: {self.operator} of {self.dtype} x[{self.view}], {self.change} of x[{self.part}]"


def draw(seed):
    choose = random.Random(seed)
    height, width = choose.choice([64, 128, 256]), choose.choice([64, 256, 1024])
    h, w = height, width
    rows, columns, view, parts, neighbour = choose.choice(
        [
            (h, w, ":", [":", "-1:", ":1", f"{h // 2}:", ":, -1:"], ":0"),
            (2 * h, w, f"{h}:", [":", f":{h + 1}", "-1:", "-1:, -1:"], f":{h}"),
            (3 * h, w, f"{h}:{2 * h}", [":", f"{2 * h - 1}:", f"{h}:{h + 1}"], f"{2 * h}:"),
            (h, 2 * w, f":, {w}:", [":", "-1:", f":, :{w + 1}"], f":, :{w}"),
            (2 * h, w, "1::2", [":", "-1:", "1:2"], "::2"),
        ]
    )
    operator, change = list(OPERATORS)[seed % len(OPERATORS)], choose.choice(list(CHANGES))
    dtype, part = choose.choice(["float32", "bfloat16"]), choose.choice(parts)
    return Program(seed, operator, change, dtype, rows, columns, view, part, neighbour, choose.random() < 0.7)


def outcome(diagnosis, lines):
    """What a diagnosis says of the program with these two lines: found, misplaced, unchecked or cleared."""
    errors = (finding for finding in diagnosis.findings if finding.severity == "error")
    named = [lines & {side.location.line for side in finding.participants} for finding in errors]
    if any(named):
        return "found" if lines in named else "misplaced"
    hiding = {entry.location.line for entry in diagnosis.safety.unseen if entry.may_hide_race}
    return "unchecked" if lines & hiding or not diagnosis.safety.checked else "cleared"


def write(programs, form):
    """One script that runs them all, and by seed the numbers of the two lines that may race."""
    lines, marks = HEADER.splitlines(), {}
    for program in programs:
        steps = [CHANGES[program.change], f"result = {OPERATORS[program.operator]}"]
        earlier, later = steps if program.changes_first else reversed(steps)
        lines += f"""

def seed_{program.seed}():
    x = torch.zeros({program.rows}, {program.columns}, device="cuda", dtype=torch.{program.dtype})
    v, part = x[{program.view}], x[{program.neighbour if form == "apart" else program.part}]
    other, weight = x.new_ones(v.shape), x.new_ones(v.shape[1], v.shape[1])
    filters, mixing, order = x.new_ones(8, 1, 3, 3), x.new_ones(64, len(v), 3), torch.randperm(len(v), device="cuda")
    on_host, on_device = torch.ones(part.shape, dtype=x.dtype).pin_memory(), x.new_ones(part.shape)
    torch.cuda.synchronize()
    with torch.cuda.stream(first):
        {earlier}
    {"second.wait_stream(first)" if form == "fixed" else "pass"}
    with torch.cuda.stream(second):
        {later}
    torch.cuda.synchronize()""".splitlines()
        marks[program.seed] = {len(lines) - 4, len(lines) - 1}
    return "\n".join([*lines, "", "", *(f"seed_{program.seed}()" for program in programs), ""]), marks
