"""Builds the `frames` table: sampled stacks as a tree, in which stacks share their callers."""

import os
import re
from pathlib import Path

import polars as pl

from overlapcheck.trace.names import qualified_name
from overlapcheck.trace.schema import FRAMES
from overlapcheck.tracer.source.frames import is_users_function, is_users_module, library_module, shareable_path
from overlapcheck.tracer.source.sites import line_text, source_lines

_Row = tuple[int | None, str | None, int | None, str, str | None, str | None]
_COMPILED_IN = "<headers>"  # the library of C++'s and CUDA's templates, which are compiled into the user's module


class FrameTree:
    """Each method adds a frame under its caller's row, unless it is there already, and returns its own row.

    `folder` is the program's working directory, where its files are on this machine. Without it no text is read.
    """

    def __init__(self, folder: Path | None = None, started_s: float | None = None) -> None:
        self._folder, self._started_s = folder, started_s
        self._row_of: dict[_Row, int] = {}
        self._libraries: list[str | None] = []
        self._shown_paths: dict[str, str] = {}
        self._sources: dict[str, list[str]] = {}

    def python(self, parent: int | None, file: str, line: int | None, function: str) -> int:
        module = library_module(file, self._folder)
        return self._in_file(parent, file, line, function, module and module.partition(".")[0])

    def native(self, parent: int | None, module: str, function: str, file: str | None = None, line: int = 0) -> int:
        """A library's own frames are one row, since only its entry means something to the user."""
        if not is_users_module(module):
            library = re.split(r"\.so|\.dll|-\d", os.path.basename(module.replace("\\", "/")))[0]
            if parent is not None and self._libraries[parent] == library:
                return parent
            return self.named(parent, qualified_name(function) or library, library)
        own = is_users_function(function, file if line else None)
        name = qualified_name(function) or function
        if file and line:
            return self._in_file(parent, file, line, name, None if own else _COMPILED_IN)
        return self.named(parent, name, None if own else _COMPILED_IN)

    def named(self, parent: int | None, function: str, library: str | None) -> int:
        """A frame with no place in a file, such as an operator."""
        return self._add((parent, None, None, function, None, library))

    def rows_under_user(self) -> list[int]:
        """The rows whose stack has a frame of the user's."""
        under: set[int] = set()
        for (parent, *_, library), row in self._row_of.items():
            if library is None or parent in under:
                under.add(row)
        return sorted(under)

    def table(self) -> pl.DataFrame:
        return pl.DataFrame(list(self._row_of), schema=FRAMES, orient="row")

    def _in_file(self, parent: int | None, file: str, line: int | None, function: str, library: str | None) -> int:
        if file not in self._shown_paths:
            self._shown_paths[file] = shareable_path(file, self._folder or Path("/")) if self._is_local(file) else file
        code = None
        if library is None and self._folder is not None:
            if file not in self._sources:
                self._sources[file] = source_lines(file, self._folder, self._started_s)
            code = line_text(self._sources[file], line)
        return self._add((parent, self._shown_paths[file], line, function, code, library))

    def _is_local(self, file: str) -> bool:
        """A profiler's relative path is kept as it is."""
        return self._folder is not None or os.path.isabs(file)

    def _add(self, row: _Row) -> int:
        number = self._row_of.setdefault(row, len(self._row_of))
        if number == len(self._libraries):
            self._libraries.append(row[-1])
        return number
