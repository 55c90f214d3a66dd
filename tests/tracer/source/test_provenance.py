import textwrap

import pytest

from overlapcheck.tracer.source.provenance import upload_sources

CASES = {
    "solver": (
        "download",
        """
        for _ in range(9):
            cuda.memcpy_htod(device, guess)  # up
            cuda.memcpy_dtoh(gradient, device)  # gpu
            guess -= 0.1 * gradient
        """,
    ),
    "solver through functions": (
        "download",
        """
        def evaluate(x):
            staging[:] = x
            on_gpu.set(staging)  # up
            return on_gpu.get()  # gpu
        def solve(x):
            while True:
                step = evaluate(x)
                x = x - step
        """,
    ),
    "step size from a scalar": (
        "download",
        """
        while True:
            alpha = torch.tensor([1 / residual]).to("cuda")  # up
            residual = step(alpha).item()  # gpu
        """,
    ),
    "one staging buffer": (
        "refill",
        """
        def submit(chunk):
            host[:] = chunk
            cuda.memcpy_htod(device, host)  # up
            cuda.memcpy_dtoh(host, device)  # gpu
        for i, chunk in enumerate(chunks):
            submit(chunk)
            results[i] = host.copy()
        """,
    ),
    "a name that is reused": (
        "item",
        """
        for x in loader:
            x = x.cuda()  # up
            x = model(x).cpu()  # gpu
        """,
    ),
    "a queue is no download": (
        "refill",
        """
        while True:
            batch = queue.get()
            cp.asarray(batch)  # up
        """,
    ),
    "in place, which addresses decide": (
        None,
        """
        for i in range(9):
            cuda.memcpy_htod(device, parts[i])  # up
            cuda.memcpy_dtoh(parts[i], device)  # gpu
        """,
    ),
    "results used after the loop": (
        None,
        """
        for epoch in range(3):
            for i in range(9):
                cuda.memcpy_htod(device, data[i])  # up
                cuda.memcpy_dtoh(results[i], device)  # gpu
            data = shuffle(results)
        """,
    ),
}


@pytest.mark.parametrize(("expected", "text"), CASES.values(), ids=CASES)
def test_where_an_upload_comes_from(expected, text):
    lines = textwrap.dedent(text).splitlines()
    marked = {number: line.rpartition("# ")[2] for number, line in enumerate(lines, 1) if "#" in line}
    upload = next(number for number, mark in marked.items() if mark == "up")
    assert upload_sources("\n".join(lines), marked).get(upload) == expected


def test_text_that_does_not_parse_says_nothing():
    assert upload_sources("def (:\0", {1}) == {}
