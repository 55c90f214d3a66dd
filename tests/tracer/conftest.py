import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from overlapcheck.tracer.cupti import launch


@pytest.fixture(scope="session")
def compile_c():
    """Compiles against the CUDA headers of NVIDIA's wheels, or of a toolkit."""
    places = ("nvidia/cu13/include", "nvidia/cu13/compute-sanitizer/include")
    folders = [Path(entry, place) for place in places for entry in sys.path]
    folders += [Path("/usr/local/cuda", place) for place in ("include", "compute-sanitizer/include")]
    folders = [folder for folder in folders if folder.is_dir()]
    has_headers = all(any((folder / name).is_file() for folder in folders) for name in ("cupti.h", "sanitizer.h"))
    if not (shutil.which("cc") and launch.collector_path() and has_headers):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs the built collector, a C compiler and the CUDA headers")
    return lambda *arguments: subprocess.run(["cc", "-w", *(f"-I{f}" for f in folders), *arguments], check=True)


@pytest.fixture(scope="session")
def fake_libraries(compile_c, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fake")
    source, library = Path(__file__).with_name("fake_cuda.c"), folder / "libcuda.so.1"
    patches = f"-I{launch.collector_path().parent}"
    compile_c("-shared", "-fPIC", "-pthread", patches, source, "-Wl,-soname,libcuda.so.1", "-o", library, "-ldl")
    for name in ("libcupti.so.13", "libsanitizer-public.so"):
        (folder / name).symlink_to(library)
    return folder


@pytest.fixture(scope="session")
def sanitized_collector(compile_c, tmp_path_factory):
    sources, library = launch.collector_path().parent, tmp_path_factory.mktemp("sanitized") / "liboverlapcheck.so"
    flags = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GNU_SOURCE", "-fvisibility=hidden"]
    linking = ["-shared", "-fPIC", "-pthread", "-Wl,-z,nodelete", "-ldl"]
    compile_c(*flags, f"-I{sources}", *sources.rglob("*.c"), *linking, "-o", library)
    return library


@pytest.fixture
def memory_checks(request, monkeypatch, tmp_path_factory):
    """Under SANITIZE_COLLECTOR=1, programs get a sanitized collector, and any report of theirs fails the test."""
    if not os.environ.get("SANITIZE_COLLECTOR"):
        yield
        return
    reports = tmp_path_factory.mktemp("reports")
    monkeypatch.setattr(launch, "_COLLECTOR", request.getfixturevalue("sanitized_collector"))
    monkeypatch.setenv("LD_PRELOAD", subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip())
    # Python leaks by design, and the race pass takes segmentation faults itself.
    monkeypatch.setenv("ASAN_OPTIONS", f"detect_leaks=0:handle_segv=0:log_path={reports}/asan")
    monkeypatch.setenv("UBSAN_OPTIONS", f"print_stacktrace=1:log_path={reports}/ubsan")
    yield
    assert not "".join(path.read_text() for path in reports.iterdir())


@pytest.fixture
def fake_gpu(fake_libraries, memory_checks, monkeypatch, tmp_path):
    """Programs started by the test find the fake driver. The test runs in an empty folder."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(fake_libraries))
    monkeypatch.setenv("OVERLAPCHECK_CUPTI", str(fake_libraries / "libcupti.so.13"))
    monkeypatch.setenv("OVERLAPCHECK_SANITIZER", "")
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fake_sanitizer(fake_gpu, fake_libraries, monkeypatch):
    """Race passes observe the fake driver's kernels."""
    monkeypatch.setenv("OVERLAPCHECK_SANITIZER", str(fake_libraries / "libsanitizer-public.so"))
