"""Reads an `.nsys-rep` or `.qdrep` report. The format is private, so the user's own nsys converts it."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from overlapcheck.errors import BadTraceError, NewerFormatError, OverlapcheckError
from overlapcheck.exhaustion import says_disk_full
from overlapcheck.trace.model import Trace
from overlapcheck.tracer.importers.nsys.sqlite import read_sqlite_file
from overlapcheck.tracer.importers.source import Source, copy_within, no_room, scratch_folder

_INSTALLS = [
    "/opt/nvidia/nsight-systems*/*/bin/nsys",
    "/opt/nvidia/nsight-systems*/*/target-linux-*/nsys",
    "/opt/nvidia/nsight-compute/*/host/target-linux-*/nsys",
    "/opt/nvidia/hpc_sdk/*/*/profilers/Nsight_Systems/bin/nsys",
    "/usr/local/cuda*/bin/nsys",
    "/usr/local/cuda*/nsight-systems*/bin/nsys",
    "/usr/lib/nsight-systems/bin/nsys",
    "{CUDA_HOME}/bin/nsys",
    "{CONDA_PREFIX}/nsight-compute*/host/target-linux-*/nsys",
    "{ProgramFiles}/NVIDIA Corporation/Nsight Systems*/target-windows-x64/nsys.exe",
]
_VERSION = re.compile(r"(20\d\d)\.(\d{1,2})\b")
# Newer reports start with the version that wrote them, as in 2026@1@2@63. Older ones give only a build number.
_WRITTEN_BY = re.compile(rb"NVIDIA Tegra Profiler Report (20\d\d)[@.](\d{1,2})[@.]")
_BASE_TIMEOUT_S, _SLOWEST_BYTES_PER_S = 300, 50_000


def read_report(source: Source, nsys: Path | str | None) -> Trace:
    program = find_nsys(nsys)
    if program is None:
        raise OverlapcheckError(
            f"{source.path} is an Nsight Systems report, which only nsys can read, and none was found. Name one with "
            "--nsys, or run `nsys export --type sqlite` where the report was made and pass the result."
            + _export_beside(source.path)
        )
    with source.plain_file() as file, scratch_folder(source.path) as folder:
        # nsys goes by the extension, and may write beside the report that it is given.
        report = Path(folder, "report.qdrep" if ".qdrep" in source.path.suffixes else "report.nsys-rep")
        export = Path(folder, "report.sqlite")
        try:
            report.symlink_to(file.resolve())
        except OSError:
            with file.open("rb") as content:
                copy_within(content, report, source.path)
        timeout_s = _BASE_TIMEOUT_S + file.stat().st_size // _SLOWEST_BYTES_PER_S
        options = ["--type", "sqlite", "--output", str(export)]
        if "--include-json" in _run(program, ["export", "--help"], _BASE_TIMEOUT_S).stdout:
            options += ["--include-json", "true"]  # Python backtraces come only with it
        done = _run(program, ["export", *options, str(report)], timeout_s)
        if done.returncode or not export.is_file():
            raise _failure(source, program, done.stdout.replace(str(report), source.path.name))
        return read_sqlite_file(export, source.path, "report")


def _export_beside(report: Path) -> str:
    export = report.with_suffix(".sqlite")
    return f" If {export.name} is an export of this very run, pass that." if os.path.isfile(export) else ""


def find_nsys(given: Path | str | None = None) -> str | None:
    """The one named, else the one on PATH, else the newest in the usual places."""
    if given is not None:
        found = shutil.which(os.path.abspath(given)) or shutil.which(str(given))  # a Path drops the "./" of ./nsys
        if found is None:
            raise OverlapcheckError(f"{given} is not a program that can be run. Give --nsys the path of nsys itself.")
        return found
    return shutil.which("nsys") or max(_installed(), key=lambda path: _version(os.path.realpath(path)), default=None)


def _installed() -> Iterator[str]:
    for pattern in _INSTALLS:
        variable, _, rest = pattern.partition("/")
        root = os.environ.get(variable.strip("{}")) if variable else "/"
        if root:
            yield from (str(path) for path in Path(root).glob(rest) if os.access(path, os.X_OK))


def _version(text: str) -> tuple[int, int]:
    found = _VERSION.search(text)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def _run(program: str, arguments: list[str], timeout_s: int) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired as problem:
        raise OverlapcheckError(
            f"{program} did not finish in {timeout_s} s. Run `nsys export --type sqlite` yourself and pass the result."
        ) from problem
    except OSError as problem:
        raise OverlapcheckError(f"Cannot run {program}: {problem.strerror}. Name another with --nsys.") from problem


def _failure(source: Source, program: str, output: str) -> BadTraceError:
    if says_disk_full(output):
        return no_room(source.path)
    # What nsys says of a newer report is often what it says of a damaged one, so the versions decide.
    header = _WRITTEN_BY.match(source.head)
    needed = (int(header[1]), int(header[2])) if header else (0, 0)
    own = _version(_run(program, ["--version"], _BASE_TIMEOUT_S).stdout)
    remedy = "Name a newer one with --nsys, or run `nsys export --type sqlite` where the report was made."
    if needed > own > (0, 0):
        return NewerFormatError(
            f"{source.path} needs nsys {needed[0]}.{needed[1]} or later, and {program} is {own[0]}.{own[1]}. {remedy}"
        )
    if re.search(r"(?i)version not supported|newer than your current version", output):
        return NewerFormatError(
            f"{source.path} was written by a newer nsys than {program} ({own[0]}.{own[1]}). {remedy}"
        )
    lines = [line.strip(" .") for line in output.splitlines() if line.strip()]
    reason = next((line for line in lines if "error" in line.lower()), lines[-1] if lines else "no message")
    return BadTraceError(
        f"nsys cannot read {source.path}, which may be damaged or cut short ({reason[:200]}). "
        "Copy it again, or record again."
    )
