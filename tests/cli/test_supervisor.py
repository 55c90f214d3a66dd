"""However a command ends, it leaves nothing behind and says why in a sentence."""

import errno
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from importer_samples import SQLITE, written

from overlapcheck.cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and devices")

# The real entry point, with a few lines in place of the command's work.
STAND_IN = """
import os, signal, sys, tempfile
from pathlib import Path
from overlapcheck.atomic import atomic_write
from overlapcheck.cli import main
def work(**_):
{}
main.app = work
main.main()
"""


def start(folder, *arguments):
    (folder / "tmp").mkdir()
    environment = {**os.environ, "TMPDIR": str(folder / "tmp"), "OVERLAPCHECK_DEBUG": ""}
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, start_new_session=True, **pipes)


def start_stand_in(folder, *lines, command="analyze"):
    return start(folder, "-c", STAND_IN.format("\n".join(f"    {line}" for line in lines)), command)


def left_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.mark.parametrize(
    ("said", "ending", "message"),
    [
        (b"memory allocation of 640 bytes failed\nstack backtrace:", "SIGABRT", "There is not enough memory"),
        (b"", "SIGKILL", "The analysis was killed, most likely for lack of memory"),
        (b"\nthread 'a' (7) panicked at a.rs:1:\nno rows\nstack backtrace:", "SIGABRT", "a fault in overlapcheck"),
    ],
)
def test_an_abort_or_a_kill_gets_one_line(tmp_path, said, ending, message):
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    lines = no_core, "tempfile.mkdtemp()", f"os.write(2, {said})", f"signal.raise_signal(signal.{ending})"
    process = start_stand_in(tmp_path, *lines)
    (line,) = process.communicate()[1].decode().splitlines()
    assert line.startswith(f"overlapcheck: {message}")
    assert (process.returncode, left_in(tmp_path)) == (2, ["tmp"])


@pytest.mark.parametrize(
    ("command", "number", "status"),
    [("analyze", signal.SIGTERM, -15), ("analyze", signal.SIGINT, 130), ("run", signal.SIGHUP, -1)],
)
def test_a_signal_leaves_no_part_file_or_copy(tmp_path, command, number, status):
    opening = "with tempfile.TemporaryDirectory(), atomic_write(Path('out')):"
    process = start_stand_in(tmp_path, opening, "    print(flush=True)", "    while True: pass", command=command)
    process.stdout.readline()
    process.send_signal(number)
    assert (process.communicate()[1], process.returncode, left_in(tmp_path)) == (b"", status, ["tmp"])


def test_ctrl_c_does_not_wait_for_native_code(tmp_path):
    deaf = "    signal.signal(signal.SIGINT, signal.SIG_IGN); print(flush=True); signal.pause()"
    process = start_stand_in(tmp_path, "with atomic_write(Path('out')):", deaf)
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGINT)
    assert (process.communicate(timeout=30)[1], process.returncode, left_in(tmp_path)) == (b"", 130, ["tmp"])


def test_stopping_a_job_ends_its_workers_and_their_nsys(tmp_path):
    for rank in (0, 1):
        written(tmp_path / f"rank{rank}.nsys-rep", b"NVIDIA Tegra Profiler Report 36398880.\n")
    os.mkfifo(tmp_path / "started")
    wrapper = "#!/bin/sh\nexec >started; sleep 60 & echo; wait\n"  # the real nsys is often the child of such a script
    written(tmp_path / "nsys", wrapper).chmod(0o755)
    process = start(tmp_path, "-m", "overlapcheck", "analyze", ".", "--nsys", "./nsys", "--workers", "1")
    with open(os.open(tmp_path / "started", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as from_nsys:
        assert select.select([from_nsys, process.stderr], [], [])[0] == [from_nsys]
        assert left_in(tmp_path / "tmp")
        process.terminate()
        assert (process.communicate()[1], process.returncode, left_in(tmp_path / "tmp")) == (b"", -15, [])
        assert (from_nsys.read(9), from_nsys.read(9)) == (b"\n", b"")  # no process holds the other end


def test_reports_are_added_to_a_log_behind_a_descriptor(tmp_path):
    log = written(tmp_path / "log", "earlier\n")
    options = "--json", "/dev/stderr", "--markdown", "/dev/stdout"
    with log.open("a") as file:
        subprocess.run([sys.executable, "-m", "overlapcheck", "analyze", SQLITE, *options], stdout=file, stderr=file)
    text = log.read_text()
    places = [text.index(part) for part in ("earlier\n", "Fixable", '"schema"', "## overlapcheck", "JSON: /dev/stderr")]
    assert places == sorted(places)


def test_a_link_to_a_descriptor_is_written_through(command, tmp_path):
    with written(tmp_path / "log", "earlier\n").open("a") as file:
        Path("link").symlink_to(f"/dev/fd/{file.fileno()}")
        assert command("analyze", SQLITE, "--json", "link").status == 0
    assert json.loads((tmp_path / "log").read_text().removeprefix("earlier\n"))["verdict"] == "fixable"


def test_a_full_disk_in_export(command):
    Path("out").mkdir()
    Path("out/ops.parquet").symlink_to("/dev/full")
    for option, place in (("--parquet", "out"), ("--perfetto", "/dev/full")):
        done = command("export", SQLITE, option, place)
        assert (done.status, "its disk is full" in done.err) == (2, True)


def test_a_full_disk_while_unpacking(command, monkeypatch):
    real_open = Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, mode="r", **more: real_open(Path("/dev/full") if mode == "wb" else path, mode, **more),
    )
    shutil.make_archive("job", "zip", SQLITE.parent, SQLITE.name)
    for trace in (SQLITE, "job.zip"):
        assert "the temporary folder is full. Set TMPDIR" in command("analyze", trace).err


@pytest.mark.parametrize(
    "arguments",
    [
        ("analyze", "loop"),
        ("analyze", SQLITE, "--json", "loop"),
        ("analyze", SQLITE, "--html", "loop/a.html"),
        ("export", "loop", "--parquet", "out"),
        ("export", SQLITE, "--parquet", "loop"),
    ],
)
def test_a_loop_of_links(command, arguments):
    Path("loop").symlink_to("loop")
    done = command(*arguments)
    assert (done.status, "into a loop" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (MemoryError(), "There is not enough memory"),
        (ImportError("a.so: failed to map segment from shared object"), "There is not enough memory"),
        (OSError(errno.EDQUOT, "over"), "The disk is full"),
        (
            UnicodeEncodeError("utf-8", "caf\udce9", 3, 4, "surrogates not allowed"),
            "The path or name caf\\udce9 is not",
        ),
    ],
)
def test_what_the_machine_lacks_is_no_fault_of_ours(command, monkeypatch, fault, message):
    def fail(**_):
        raise fault

    monkeypatch.setattr(main, "app", fail)
    assert command("analyze").err.startswith(f"overlapcheck: {message}")
