import os
from pathlib import Path

import pytest

import overlapcheck
from overlapcheck.trace.kinds import Library
from overlapcheck.tracer.source import symbols
from overlapcheck.tracer.source.frames import shareable_path
from overlapcheck.tracer.source.sites import guess_library, python_place, python_sites

APP = Path("/home/someone/app")
PACKAGES = "/env/lib/python3.12/site-packages"
OWN = Path(overlapcheck.__file__).resolve().parent


def test_the_users_frame_is_the_innermost_outside_libraries():
    stack = [
        (f"{PACKAGES}/torch/nn/modules/linear.py", 5, "Linear.forward"),
        (f"{PACKAGES}/torch/nn/modules/module.py", 6, "Module._call_impl"),
        ("/usr/lib/python3.12/contextlib.py", 7, "inner"),
        (f"{APP}/model.py", 8, "forward"),
        (f"{APP}/train.py", 9, "<module>"),
    ]
    sites = python_sites([stack, [], stack[:-1]], APP)
    assert sites.rows == [0, None, 0]
    assert sites.table.select("file", "line", "library_frame").rows() == [
        ("model.py", 8, "torch.nn.modules.linear.Linear.forward")
    ]
    assert guess_library([stack], APP) == Library.PYTORCH


def test_an_installed_application_stands_in_for_the_user():
    stack = [(f"{PACKAGES}/cupy/_core/x.py", 1, "f"), (f"{PACKAGES}/server/main.py", 2, "serve")]
    assert python_sites([stack], APP).table.select("file", "line").rows() == [("server/main.py", 2)]


def test_bundled_workloads_are_user_code_and_the_recorder_is_not():
    stack = [(str(OWN / "tracer/inprocess.py"), 1, "f"), (str(OWN / "workloads/event_edge.py"), 2, "step")]
    place = python_place(stack, APP)
    assert (place.line, place.library_frame) == (2, None)
    assert shareable_path(place.file, APP) == "overlapcheck/workloads/event_edge.py"


def test_a_library_installed_beside_the_script_is_still_a_library(tmp_path):
    (tmp_path / "solver-1.0.dist-info").mkdir()
    (tmp_path / "solver-1.0.dist-info" / "RECORD").write_text("solver/gpu.py,,\n")
    stack = [(str(tmp_path / "solver/gpu.py"), 1, "solve"), (str(tmp_path / "main.py"), 2, "<module>")]
    place = python_place(stack, tmp_path)
    assert (place.line, place.library_frame) == (2, "solver.gpu.solve")


@pytest.mark.parametrize(
    ("file", "folder", "shown"),
    [
        ("/home/someone/app/a/b.py", APP, "a/b.py"),
        ("/home/someone/other/b.py", APP, "b.py"),
        ("../other/b.py", APP, "b.py"),
        ("/home/someone/app/b.py", Path("/"), "b.py"),
    ],
)
def test_paths_name_no_home_folder(file, folder, shown):
    assert shareable_path(file, folder) == shown


def test_source_text_is_captured_unless_the_file_changed_during_the_run(tmp_path):
    script = tmp_path / "main.py"
    script.write_text("import cupy\n" + "".join(f"    line_{n}()\n" for n in range(2, 12)))
    os.utime(script, (1000, 1000))
    stacks = [[(str(script), 6, "main")]]
    site = python_sites(stacks, tmp_path, started_s=2000).table.row(0, named=True)
    assert (site["code"], site["excerpt_line"], len(site["excerpt"].splitlines())) == ("line_6()", 3, 7)
    assert python_sites(stacks, tmp_path, started_s=500).table["code"].to_list() == [None]
    assert guess_library(stacks, tmp_path) == Library.CUPY


@pytest.mark.parametrize(
    "between",
    [
        [("/app/a.cu", 3, "void scale<float>(float*)")],
        [("/tmp/tmpxft_01-7_a.cudafe1.stub.c", 2, "main"), ("/app/a.cu", 3, "scale<float>")],
        [],
    ],
    ids=["called", "inlined", "tail call"],
)
def test_a_cpp_launch_is_placed_at_its_caller_and_not_at_the_kernel(between, monkeypatch):
    frames = [
        ("??", 0, "__cudaLaunchKernel"),
        ("/usr/local/cuda/include/crt/device_functions.h", 2960, "__device_stub__Z5scaleIfEvPT_(float*)"),
        *between,
        ("/app/a.cu", 33, "scale_all()"),
    ]
    monkeypatch.setattr(symbols, "look_up", lambda module, addresses: {1: frames})
    [place] = symbols.native_places([[("/usr/lib/libcuda.so.1", 9), ("/app/a.out", 1)]], Path("/app"))
    assert (place.line, place.function) == (33, "scale_all")
