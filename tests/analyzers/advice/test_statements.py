import pytest

from overlapcheck.analyzers.advice import statements
from overlapcheck.analyzers.diagnosis import Location


def at(*lines, line=1):
    return Location("train.py", line, code=lines[line - 1], excerpt="\n".join(lines), excerpt_line=1)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x, y = x.cuda(), y.cuda()", "x, y = x.cuda(non_blocking=True), y.cuda(non_blocking=True)"),
        ("größe = b['x'].to(device).float()  # up", "größe = b['x'].to(device, non_blocking=True).float()  # up"),
        ("y = f(x.to('cuda')).to('cpu')", "y = f(x.to('cuda', non_blocking=True)).to('cpu')"),
        ("x = x.to(torch.float16)", None),
        ("x = x.cuda(non_blocking=False)", None),
        ("x = x.to(device, **options)", None),
        ("x = [x.cuda()", None),
    ],
)
def test_only_uploads_become_non_blocking(before, after):
    assert statements.with_non_blocking_uploads(before) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("total += loss.item() * len(x)", "total += loss.detach() * len(x)"),
        ("history.append((a - b).abs().item())", "history.append((a - b).abs().detach())"),
        ("total += math.exp(loss.item())", None),
        ("total += a.item() + float(b)", None),
        ("print(loss.item())", None),
    ],
)
def test_a_value_stays_on_the_gpu_only_where_a_tensor_will_do(before, after):
    assert statements.with_value_kept_on_gpu(before) == after


@pytest.mark.parametrize(
    ("place", "after"),
    [
        (at("s = x[x > 0].sum()"), "s = x.where(x > 0, 0).sum()"),
        (at("m = x[x > 0].mean()"), "m = (x.where(x > 0, 0).sum() / (x > 0).sum())"),
        (at("keep = x != 0", "m = x[keep].mean()", line=2), "m = (x.where(keep, 0).sum() / keep.sum())"),
        (at("m = x[labels > 0].mean()"), None),  # the mask may pick whole rows
        (at("m = x[x > 0].max()"), None),
    ],
)
def test_a_masked_mean_keeps_its_divisor(place, after):
    assert statements.with_mask_applied_in_place(place) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("out = model.generate(x)", 'out = model.generate(x, cache_implementation="static")'),
        ("out = model.generate(x, top_k=4,", 'out = model.generate(x, top_k=4, cache_implementation="static",'),
        ("out = model.generate(x,", None),
    ],
)
def test_a_call_that_goes_on_takes_a_keyword_only_after_another(before, after):
    assert statements.with_static_cache(before) == after


@pytest.mark.parametrize(
    ("place", "sizes"),
    [
        (at("n = count.item()", "out = torch.empty(n, 8)"), True),
        (at("n = int(lengths.max())", "x = x[:, :n]"), True),
        (at("out = torch.zeros(lengths.max().item())"), True),
        (at("ids = torch.unique(x)"), True),
        (at("n = loss.item()", "log(n)", "x = torch.zeros(8)"), False),
        (at("total += loss.item()"), False),
    ],
)
def test_a_value_that_sizes_a_tensor(place, sizes):
    assert statements.sizes_a_tensor(place) == sizes
