"""The race pass on a real GPU."""

import functools
import importlib.util
import json
import shutil
import subprocess
import sys

import folders
import pytest
from race_expectations import CASES, PROGRAMS, build_cpp, mistakes

from overlapcheck.tracer.launch.record import RecordOptions, record_program

pytestmark = pytest.mark.gpu
TRAINING = folders.ROOT / "benchmarks" / "races_program.py"


def needs(module):
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"needs {module}")


def race_pass(command):
    recording = record_program(command, RecordOptions(races=True))
    assert recording.exit_status == 0
    return recording.trace


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    return functools.cache(lambda file: build_cpp(file, tmp_path_factory.mktemp("races")))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, request):
    if not case.is_cpp:
        needs({"pytorch": "torch", "views": "triton"}.get(case.library, case.library))
    command = case.command(case.is_cpp and request.getfixturevalue("build")(case.file))
    assert mistakes(race_pass(command), case) == []


@pytest.mark.parametrize(
    ("module", "words"),
    [("torch", [TRAINING, 12]), ("jax", [PROGRAMS / "healthy_jax.py"]), ("triton", [PROGRAMS / "healthy_compiled.py"])],
)
def test_healthy_training_loops(module, words):
    needs(module)
    assert mistakes(race_pass([sys.executable, *map(str, words)])) == []


def test_one_command_gives_timing_and_safety(tmp_path):
    needs("pycuda")
    options = ["run", "--races", "--json", "-", "--fail-on", "error", PROGRAMS / "with_pycuda.py", "role_streams_race"]
    done = subprocess.run([sys.executable, "-m", "overlapcheck", *options], cwd=tmp_path, stdout=subprocess.PIPE)
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"]) == (1, "unsafe")
    assert report["window"]["measured_ms"] > 0
    assert "missing-edge" in {finding["rule"] for finding in report["findings"]}
