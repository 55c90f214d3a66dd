import ctypes
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_addoption(parser):
    parser.addoption("--all-traces", action="store_true", help="also diagnose every trace at hand, which takes minutes")


def pytest_configure(config):
    config.addinivalue_line("markers", "all_traces: runs only with --all-traces")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("all_traces") and not config.getoption("--all-traces"):
            item.add_marker(pytest.mark.skip(reason="needs --all-traces"))
    needing = [item for item in items if item.get_closest_marker("gpu")]
    if needing and not has_gpu():
        for item in needing:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(scope="session")
def shared():
    """The optional folder of other people's traces beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "public").is_dir():
        pytest.skip("needs the public traces")
    return folder
