import pytest

from overlapcheck.tracer.source.frames import STANDARD, is_users_function, is_users_module, library_module


@pytest.mark.parametrize(
    ("file", "module"),
    [
        ("train.py", None),
        ("/work/torchy/model.py", None),
        ("<python-input-3>", None),
        ("torch/nn/modules/module.py", "torch.nn.modules.module"),
        ("/env/lib/python3.12/site-packages/timm/__init__.py", "timm"),
        ("/src/pytorch/torch/optim/adam.py", "torch.optim.adam"),
        ("C:\\env\\Lib\\site-packages\\cupy\\fft.py", "cupy.fft"),
        ("/usr/lib/python3.12/threading.py", STANDARD),
        ("threading.py", STANDARD),
    ],
)
def test_a_file_of_another_machine_is_judged_by_its_name(file, module):
    assert library_module(file) == module


def test_the_interpreters_frame_around_a_constructor_is_not_the_users(tmp_path):
    assert library_module("__init__", tmp_path) == "<generated>"
    assert library_module("__init__.py", tmp_path) is None


@pytest.mark.parametrize("path", ["/app/libcustom.so", "libcurve.so.2", "/app/libnvme_reader.so", "/app/cuda_demo"])
def test_a_users_library_may_begin_like_one_of_nvidias(path):
    assert is_users_module(path)


@pytest.mark.parametrize(
    "path",
    [
        "/usr/lib/libcuda.so.580.1",
        "libcublasLt.so.13",
        "/lib/libc-2.31.so",
        "/lib64/ld-linux-x86-64.so.2",
        "cudart64_12.dll",
    ],
)
def test_system_libraries_are_not_the_users(path):
    assert not is_users_module(path)


def test_a_function_is_judged_by_its_file_where_that_is_known():
    assert is_users_function("cudartist_draw")
    assert not is_users_function("cudaError cudaLaunchKernel<char>(char const*)")
    assert is_users_function("cuSmooth", "/app/smooth.cu")
    assert not is_users_function("main", "/usr/local/cuda/include/cuda_runtime.h")
