"""Reads native code's names: C++ symbols, and return addresses as files and lines."""

import ctypes
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path

from overlapcheck.trace.names import function_name, plain_api_name, qualified_name
from overlapcheck.tracer.source.frames import is_cuda_library, is_library_symbol, is_users_function, is_users_module
from overlapcheck.tracer.source.sites import Frame, Place

Address = tuple[str, int]
"""An executable or library, and an address within it."""

_LONGEST_LOOKUP_S = 120


@lru_cache(maxsize=1 << 14)
def demangle(name: str) -> str:
    demangler = _demangler()
    return demangler(name) if demangler and name.startswith("_Z") else name


@cache
def _demangler() -> Callable[[str], str] | None:
    try:
        function, free = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"], ctypes.CDLL(None).free
    except (OSError, AttributeError):
        return None
    function.restype = ctypes.c_void_p

    def readable(name: str) -> str:
        text = function(name.encode(), None, None, None)
        if not text:
            return name
        try:
            return ctypes.string_at(text).decode(errors="replace")
        finally:
            free(ctypes.c_void_p(text))

    return readable


def native_places(stacks: Sequence[Sequence[Address]], folder: Path) -> list[Place | None]:
    """For each stack, innermost address first, the user's own line; or only a function, without debug information."""
    wanted: dict[str, set[int]] = defaultdict(set)
    for stack in stacks:
        for module, address in stack:
            if is_users_module(module):
                wanted[module].add(address)
    frames = {module: look_up(folder / module, addresses) for module, addresses in wanted.items()}
    return [
        _place([frame for module, address in stack for frame in frames.get(module, {}).get(address, [])], stack)
        for stack in stacks
    ]


def _place(frames: Sequence[Frame], stack: Sequence[Address]) -> Place | None:
    first = _after_launch_stubs(frames)
    own = [(depth, frame) for depth, frame in enumerate(frames[first:], first) if _is_the_users(frame)]
    if not own:
        return None
    depth, (file, line, function) = next((each for each in own if each[1][1]), own[0])
    called = [name for frame in frames[first:depth] if is_library_symbol(name := qualified_name(frame[2]))]
    libraries = [Path(module).name for module, _ in stack if is_cuda_library(module)]
    library_frame = libraries[-1].partition(".")[0] if libraries else plain_api_name(called[-1]) if called else None
    return Place(file if line else None, line or None, qualified_name(function), library_frame)


def _is_the_users(frame: Frame) -> bool:
    file, line, function = frame
    return is_users_function(function, file if line else None)


def _after_launch_stubs(frames: Sequence[Frame]) -> int:
    """nvcc compiles `kernel<<<...>>>()` to a call of a host function named like the kernel, which calls a stub."""
    stubs = [i for i, (file, _, name) in enumerate(frames) if "__device_stub_" in name or file.endswith(".stub.c")]
    first = stubs[-1] + 1 if stubs else 0
    if not 0 < first < len(frames):
        return first
    name = function_name(frames[first][2])
    names_it = re.compile(rf"{len(name)}{re.escape(name)}|__device_stub__?{re.escape(name)}\b")
    return first + any(names_it.search(frames[stub][2]) for stub in stubs)


def look_up(module: Path, addresses: Iterable[int]) -> dict[int, list[Frame]]:
    """Each address's frames, innermost first: inlining puts several at one address."""
    tool = shutil.which("addr2line")
    if tool is None:
        return {}
    try:
        output = subprocess.run(
            [tool, "--addresses", "--functions", "--inlines", "--demangle", "--exe", module],
            input="\n".join(map(hex, addresses)),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_LONGEST_LOOKUP_S,
            check=False,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    frames: dict[int, list[Frame]] = {}
    for answer in re.split(r"(?m)^(?=0x[0-9a-f]+$)", output)[1:]:
        address, *lines = answer.splitlines()
        frames[int(address, 16)] = [
            _frame(place, function) for function, place in zip(lines[::2], lines[1::2], strict=False)
        ]
    return frames


def _frame(place: str, function: str) -> Frame:
    file, _, line = place.partition(" (discriminator")[0].rpartition(":")
    return os.path.normpath(file), int(line) if line.isdigit() and file != "??" else 0, function
