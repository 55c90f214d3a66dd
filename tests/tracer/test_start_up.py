"""The commands that are run most do not load what only JSON and zstd inputs need."""

import gzip
import lzma
import subprocess
import sys
from pathlib import Path

import folders
from recording_cases import DRIVER_CALLS

EXPORT = folders.DATA / "importers" / "pycuda_overlapped.sqlite.xz"
WITHOUT_THEM = """
import sys
sys.modules["msgspec"] = sys.modules["backports.zstd"] = None
from overlapcheck.cli.main import main
for command in sys.argv[1:]:
    try:
        main(command.split("|"))
    except SystemExit as ending:
        assert not ending.code, command
"""


def test_run_doctor_and_analyze_need_neither_msgspec_nor_zstd(fake_gpu):
    Path("plain").write_bytes(lzma.decompress(EXPORT.read_bytes()))
    Path("gzipped").write_bytes(gzip.compress(Path("plain").read_bytes(), 1))
    traces = ["driver_calls.octrace", "plain", "gzipped", EXPORT]
    commands = ["doctor", f"run|{DRIVER_CALLS}|edges", *(f"analyze|{trace}" for trace in traces)]
    done = subprocess.run([sys.executable, "-c", WITHOUT_THEM, *commands], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
