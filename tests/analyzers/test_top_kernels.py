import pytest
from pins import pins
from tracebuilder import Program

from overlapcheck.analyzers.top_kernels import top_kernels


def running(**kernel_ms):
    p = Program()
    for _ in p.steps():
        for name, ms in kernel_ms.items():
            p.kernel(ms, name=name)
    return p.diagnose()


@pytest.fixture
def few():
    return running(gemm=90, softmax=5, add=2)


@pytest.fixture
def many():
    return running(**{f"layer{n}": 20 - n for n in range(12)})


@pins("rules.PROFILED_KERNEL_SHARE")
def test_a_negligible_kernel_is_not_profiled(few):
    assert top_kernels(few) == ["gemm", "softmax"]


@pins("rules.PROFILED_KERNELS")
def test_of_many_kernels_the_longest_few_are_profiled(many):
    chosen = top_kernels(many)
    assert chosen[:3] == ["layer0", "layer1", "layer2"] and "layer9" not in chosen
