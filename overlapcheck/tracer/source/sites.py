"""Turns call stacks into the `sites` table: the user's line, its text, and the library function it called."""

import linecache
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from overlapcheck.trace.kinds import Library
from overlapcheck.trace.schema import SITES
from overlapcheck.tracer.source.frames import GENERATED, GPU_LIBRARIES, STANDARD, library_module, shareable_path
from overlapcheck.tracer.source.provenance import upload_sources

Frame = tuple[str, int, str]
"""File, line and function."""
Stack = Sequence[Frame]
"""Frames from the innermost outwards."""

_LINES_AROUND, _LONGEST_LINE = 3, 240
_NEVER_THE_USERS = {*GPU_LIBRARIES, "nvtx", "numpy", "triton", "overlapcheck", STANDARD, GENERATED}
_RUNS_THE_MODEL = ("torch/nn/modules/module.py", "torch/autograd/__init__.py")
_PASSES_THROUGH = re.compile(r"_(?!_\w+__$).*|__call__|<.*>|inner|.*wrap.*|decorat.*")


@dataclass(frozen=True)
class Place:
    """Where one stack's call was made. `file` is the path as the program knew it."""

    file: str | None
    line: int | None
    function: str | None
    library_frame: str | None = None
    in_model: bool | None = None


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
    modules = [library_module(file, folder) for file, _, _ in stack]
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
    in_model = any(file.endswith(_RUNS_THE_MODEL) for file, _, _ in stack)
    return Place(*stack[depth], library_frame=(public or called)[-1] if called else None, in_model=in_model)


def tabulate(places: Iterable[Place | None], folder: Path, started_s: float | None = None) -> Sites:
    """Gives each distinct place a row, with its source text as it is on disk now."""
    row_of: dict[Place, int] = {}
    rows = [None if place is None else row_of.setdefault(place, len(row_of)) for place in places]
    texts = {file: source_lines(file, folder, started_s) for file in {place.file for place in row_of} if file}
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
            "in_model": place.in_model,
        }
        lines = texts.get(place.file or "", [])
        if place.line and 0 < place.line <= len(lines):
            first = max(1, place.line - _LINES_AROUND)
            around = lines[first - 1 : place.line + _LINES_AROUND]
            record["code"] = line_text(lines, place.line)
            record["excerpt"] = "\n".join(line.rstrip()[:_LONGEST_LINE] for line in around)
            record["excerpt_line"] = first
            record["upload_source"] = sources.get(place.file or "", {}).get(place.line)
        records.append(record)
    return Sites(pl.DataFrame(records, schema=SITES), rows)


def guess_library(stacks: Iterable[Stack], folder: Path) -> Library:
    """The GPU library that most stacks pass through, or else the one that their files import."""
    votes = dict.fromkeys(GPU_LIBRARIES.values(), 0)
    own_files: set[str] = set()
    for stack in stacks:
        modules = {file: library_module(file, folder) for file, _, _ in stack}
        own_files.update(file for file, module in modules.items() if module is None)
        for package in {module.partition(".")[0] for module in modules.values() if module} & GPU_LIBRARIES.keys():
            votes[GPU_LIBRARIES[package]] += 1
    if not any(votes.values()):  # calls straight into an extension module leave no frame of the library
        for file in own_files:
            text = "".join(source_lines(file, folder, None))
            for package in set(re.findall(r"(?m)^\s*(?:import|from)\s+(\w+)", text)) & GPU_LIBRARIES.keys():
                votes[GPU_LIBRARIES[package]] += 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else Library.CUDA


def line_text(lines: Sequence[str], line: int | None) -> str | None:
    return lines[line - 1].strip()[:_LONGEST_LINE] if line and 0 < line <= len(lines) else None


def source_lines(file: str, folder: Path, started_s: float | None) -> list[str]:
    """None of a file that has changed since `started_s`."""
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
