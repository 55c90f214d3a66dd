import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from overlapcheck.tracer.cupti.launch import collector_path


@pytest.fixture(scope="session")
def compile_c():
    """Compiles against the CUDA headers of NVIDIA's wheels, or of a toolkit."""
    folders = [*(Path(entry, "nvidia/cu13/include") for entry in sys.path), Path("/usr/local/cuda/include")]
    folders = [folder for folder in folders if folder.is_dir()]
    if not (shutil.which("cc") and collector_path() and any((folder / "cupti.h").is_file() for folder in folders)):
        pytest.skip("needs the built collector, a C compiler and the CUDA headers")
    return lambda *arguments: subprocess.run(["cc", "-w", *(f"-I{f}" for f in folders), *arguments], check=True)


@pytest.fixture(scope="session")
def fake_libraries(compile_c, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fake")
    source, library = Path(__file__).with_name("fake_cuda.c"), folder / "libcuda.so.1"
    compile_c("-shared", "-fPIC", "-pthread", source, "-Wl,-soname,libcuda.so.1", "-o", library, "-ldl")
    (folder / "libcupti.so.13").symlink_to(library)
    return folder


@pytest.fixture
def fake_gpu(fake_libraries, monkeypatch, tmp_path):
    """Programs started by the test find the fake driver. The test runs in an empty folder."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(fake_libraries))
    monkeypatch.setenv("OVERLAPCHECK_CUPTI", str(fake_libraries / "libcupti.so.13"))
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
