"""Sorts the paths on a command line into traces."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from overlapcheck.errors import BadTraceError, OverlapcheckError
from overlapcheck.trace.skipped import Skipped
from overlapcheck.tracer.folders import capture_name, is_plain_folder, traces_in
from overlapcheck.tracer.importers.archives import unpacked
from overlapcheck.tracer.importers.formats import Format, recognize
from overlapcheck.tracer.importers.nsys.sheets import Timeline, decode_text, timelines_in
from overlapcheck.tracer.importers.progress import progress
from overlapcheck.tracer.importers.source import cannot_read, is_stream, open_source


@dataclass(frozen=True)
class Inputs:
    traces: list[tuple[Path, ...]]
    """The paths of each trace, for `load_trace`."""
    skipped: tuple[Skipped, ...] = ()
    copies: Mapping[str, str] = field(default_factory=dict)
    """Each temporary file or folder, with the user's name for the pipe or archive that it came from."""

    def in_users_terms(self, text: str) -> str:
        for copy, original in self.copies.items():
            text = text.replace(copy, original)
        return text


def group_inputs(paths: Iterable[Path | str]) -> list[tuple[Path, ...]]:
    """Returns the paths of each trace, for `load_trace`. Folders are opened, and `nsys stats` reports paired."""
    return _sorted_out([Path(path) for path in paths], {}).traces


@contextmanager
def opened_inputs(paths: Sequence[Path], unpack: bool = True) -> Iterator[Inputs]:
    """As `group_inputs`, but pipes and archives are opened too, into copies that last as long as the block.

    Without `unpack`, each archive is taken for one trace, and left to `load_trace`.
    """
    copies: dict[str, str] = {}
    try:
        with ExitStack() as stack:
            named = []
            for path in dict.fromkeys(paths):
                try:
                    needs_copy = is_stream(path) or (unpack and _is_archive(path))
                    named.append(_copy(path, stack, copies) if needs_copy else path)
                except BadTraceError:
                    if is_stream(path) or len(paths) == 1:
                        raise
                    named.append(path)  # loading it will say why, and cost only its own rank
            yield _sorted_out(named, copies)
    except OverlapcheckError as problem:
        problem.args = (Inputs([], (), copies).in_users_terms(str(problem)),)
        raise


def _copy(path: Path, stack: ExitStack, copies: dict[str, str]) -> Path:
    try:
        source = stack.enter_context(open_source(path))
        copy = source.stored
        if recognize(source) is Format.ARCHIVE:
            with progress(f"Unpacking {source.path.name}", source.fraction_read):
                copy = stack.enter_context(unpacked(source))
    except OSError as problem:
        raise cannot_read(path, problem) from problem
    copies[str(copy)] = str(source.path)
    return copy


def _is_archive(path: Path) -> bool:
    try:
        with open_source(path) as source:
            return recognize(source) is Format.ARCHIVE
    except (BadTraceError, OSError):
        return False


def _sorted_out(named: list[Path], copies: dict[str, str]) -> Inputs:
    files: list[Path] = []
    skipped: list[Skipped] = []
    for path in named:
        found, others = traces_in(path) if is_plain_folder(path) else ([path], [])
        files += found
        skipped += others
    by_place = {file.absolute(): file for file in files}
    inputs = Inputs(_paired(list(by_place.values())), (), copies)
    left = [each for each in skipped if Path(each.file).absolute() not in by_place]
    return Inputs(inputs.traces, tuple(Skipped(inputs.in_users_terms(s.file), s.reason) for s in left), copies)


def _paired(files: list[Path]) -> list[tuple[Path, ...]]:
    timelines = {file: timelines_in(decode_text(_head(file))) if len(files) > 1 else [] for file in files}
    reports = [timeline for found in timelines.values() for timeline in found]
    one_capture = len(reports) == len(set(reports)) and Timeline.GPU in reports
    groups: dict[object, list[Path]] = defaultdict(list)
    for file in files:
        key = file if not timelines[file] else "" if one_capture else (file.parent, capture_name(file))
        groups[key].append(file)
    return [tuple(group) for group in groups.values()]


def _head(file: Path) -> bytes:
    """Empty for a file that cannot be read: loading it will say why. A pipe is left for its one reading."""
    try:
        if not os.path.isfile(file):
            return b""
        with open_source(file) as source:
            return source.head
    except (BadTraceError, OSError):
        return b""
