"""Turns call stacks into the `sites` table: the user's line, its text, and the library function it called."""

import linecache
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import polars as pl

from overlapcheck.trace.kinds import Library
from overlapcheck.trace.schema import SITES
from overlapcheck.tracer.source.provenance import upload_sources

Frame = tuple[str, int, str]
"""File, line and function."""
Stack = Sequence[Frame]
"""Frames from the innermost outwards."""

_LINES_AROUND, _LONGEST_LINE = 3, 240
_STANDARD, _GENERATED = "<standard library>", "<generated>"
_LIBRARIES = {
    "torch": Library.PYTORCH,
    "jax": Library.JAX,
    "cupy": Library.CUPY,
    "cupyx": Library.CUPY,
    "pycuda": Library.PYCUDA,
}
_NEVER_THE_USERS = {*_LIBRARIES, "nvtx", "numpy", "triton", "overlapcheck", _STANDARD, _GENERATED}
_PASSES_THROUGH = re.compile(r"_(?!_\w+__$).*|__call__|<.*>|inner|.*wrap.*|decorat.*")
_TYPED_IN = ("<stdin>", "<ipython-input", "<python-input")
_OWN_PACKAGE = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Place:
    """Where one stack's call was made. `file` is the path as the program knew it."""

    file: str | None
    line: int | None
    function: str | None
    library_frame: str | None = None


@dataclass(frozen=True)
class Sites:
    table: pl.DataFrame
    rows: list[int | None]
    """For each stack given, its row in the table, or None where it shows no place. Stacks can share a row."""


def python_sites(stacks: Iterable[Stack], folder: Path, started_s: float | None = None) -> Sites:
    """`folder` is the program's working directory. Files changed since `started_s` (Unix time) give no text."""
    return tabulate((python_place(stack, folder) for stack in stacks), folder, started_s)


def python_place(stack: Stack, folder: Path) -> Place | None:
    """Finds the innermost frame of the user's code or, in an installed application, of that application."""
    modules = [_module(file, folder) for file, _, _ in stack]
    depth = next((i for i, module in enumerate(modules) if module is None), None)
    if depth is None:
        depth = next((i for i, m in enumerate(modules) if m and m.partition(".")[0] not in _NEVER_THE_USERS), None)
    if depth is None:  # `python -c` names its code like generated code
        depth = next((i for i, frame in enumerate(stack) if frame[0] == "<string>"), None)
    if depth is None:
        return None
    called = [
        f"{module}.{function}"
        for module, (_, _, function) in zip(modules[:depth], stack, strict=False)
        if module and not module.startswith(("<", "overlapcheck"))
    ]
    public = [name for name in called if not _PASSES_THROUGH.fullmatch(name.rpartition(".")[2])]
    return Place(*stack[depth], library_frame=(public or called)[-1] if called else None)


def tabulate(places: Iterable[Place | None], folder: Path, started_s: float | None = None) -> Sites:
    """Gives each distinct place a row, with its source text as it is on disk now."""
    row_of: dict[Place, int] = {}
    rows = [None if place is None else row_of.setdefault(place, len(row_of)) for place in places]
    texts = {file: _source(file, folder, started_s) for file in {place.file for place in row_of} if file}
    sources = {
        file: upload_sources("".join(lines), {place.line for place in row_of if place.file == file and place.line})
        for file, lines in texts.items()
        if file.endswith(".py") or file.startswith("<")
    }
    records = []
    for place in row_of:
        record: dict[str, str | int | None] = {
            "file": place.file and shareable_path(place.file, folder),
            "line": place.line,
            "function": place.function,
            "library_frame": place.library_frame,
        }
        lines = texts.get(place.file or "", [])
        if place.line and 0 < place.line <= len(lines):
            first = max(1, place.line - _LINES_AROUND)
            around = lines[first - 1 : place.line + _LINES_AROUND]
            record["code"] = lines[place.line - 1].strip()[:_LONGEST_LINE]
            record["excerpt"] = "\n".join(line.rstrip()[:_LONGEST_LINE] for line in around)
            record["excerpt_line"] = first
            record["upload_source"] = sources.get(place.file or "", {}).get(place.line)
        records.append(record)
    return Sites(pl.DataFrame(records, schema=SITES), rows)


def guess_library(stacks: Iterable[Stack], folder: Path) -> Library:
    """The GPU library that most stacks pass through, or else the one that their files import."""
    votes = dict.fromkeys(_LIBRARIES.values(), 0)
    own_files: set[str] = set()
    for stack in stacks:
        modules = {file: _module(file, folder) for file, _, _ in stack}
        own_files.update(file for file, module in modules.items() if module is None)
        for package in {module.partition(".")[0] for module in modules.values() if module} & _LIBRARIES.keys():
            votes[_LIBRARIES[package]] += 1
    if not any(votes.values()):  # calls straight into an extension module leave no frame of the library
        for file in own_files:
            text = "".join(_source(file, folder, None))
            for package in set(re.findall(r"(?m)^\s*(?:import|from)\s+(\w+)", text)) & _LIBRARIES.keys():
                votes[_LIBRARIES[package]] += 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else Library.CUDA


def shareable_path(file: str, folder: Path) -> str:
    """The path from the working directory or the installation folder, or else the bare name: never a home folder."""
    if file.startswith("<"):
        return file
    path = Path(os.path.normpath(folder / file))
    workloads = _OWN_PACKAGE.parent if path.is_relative_to(_OWN_PACKAGE) else None
    for root in (_installation(path), folder if folder != folder.parent else None, workloads):
        if root is not None and path.is_relative_to(root):
            return path.relative_to(root).as_posix()
    return path.name


def _source(file: str, folder: Path, started_s: float | None) -> list[str]:
    if file in linecache.cache and not (folder / file).is_file():  # a notebook's cell, when recording in-process
        return linecache.getlines(file)
    try:
        path = folder / file
        if not path.is_file() or (started_s is not None and path.stat().st_mtime > started_s):
            return []
        with path.open(encoding="utf-8", errors="replace") as text:
            return text.readlines()
    except OSError:
        return []


@cache
def _module(file: str, folder: Path) -> str | None:
    """The dotted name of a library's module; None for the user's own code."""
    if file.startswith("<"):
        return None if file.startswith(_TYPED_IN) else _GENERATED
    path = Path(os.path.normpath(folder / file))
    if any(part.startswith("torchinductor_") for part in path.parts):
        return _GENERATED
    root = _OWN_PACKAGE.parent if path.is_relative_to(_OWN_PACKAGE) else _installation(path)
    if root is None:
        return _GENERATED if _is_console_script(path) else None
    parts = path.relative_to(root).with_suffix("").parts
    if parts[:2] == ("overlapcheck", "workloads") and parts[2:] != ("attributes",):  # which is their library
        return None
    if _is_standard_library(root):
        return _STANDARD
    return ".".join(part for part in parts if part != "__init__")


def _is_standard_library(folder: Path) -> bool:
    return folder.parent.name.startswith("lib") and re.fullmatch(r"python3\.\d+t?", folder.name) is not None


def _is_console_script(path: Path) -> bool:
    return path.parent.name == "bin" and not path.suffix and os.path.exists(path.with_name("python3"))


@cache
def _installation(path: Path) -> Path | None:
    """The folder on the module search path under which a library's file was installed."""
    child = path
    for parent in path.parents:
        if parent.name in ("site-packages", "dist-packages") or child.name in _installed_names(parent):
            return parent
        if _is_standard_library(parent):
            return parent
        if child.name in _LIBRARIES and os.path.isfile(child / "__init__.py") and not _in_package(parent):
            return parent  # built from source
        child = parent
    return None


def _in_package(folder: Path) -> bool:
    return os.path.isfile(folder / "__init__.py")


@cache
def _installed_names(folder: Path) -> frozenset[str]:
    """What `pip install --target` put in a folder."""
    names: set[str] = set()
    try:
        for record in folder.glob("*.dist-info/RECORD"):
            names.update(re.findall(r"(?m)^[^/,\n]+", record.read_text(errors="replace")))
    except OSError:
        pass
    return frozenset(names)
