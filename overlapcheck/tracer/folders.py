"""Finds the traces in a folder by their content, and accounts for everything else in it."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from overlapcheck.errors import BadTraceError
from overlapcheck.trace.skipped import Skipped
from overlapcheck.tracer.importers.formats import Format, is_foreign, recognize, unreadable_format
from overlapcheck.tracer.importers.source import cannot_read, open_source

_PREFERRED = (  # of one capture's forms, the earliest here is read
    Format.OCTRACE,
    Format.NSYS_SQLITE,
    Format.NSYS_PARQUET,
    Format.ARCHIVE,
    Format.NSYS_REPORT,
    Format.PYTORCH,
    Format.NSYS_JSON,
    Format.NSYS_STATS,
    None,  # a trace that cannot be read
)
_EXPORTS = (Format.NSYS_SQLITE, Format.NSYS_PARQUET, Format.ARCHIVE)
_PACKING = re.compile(r"(?i)(\.(tar|tgz|zip|gz|xz|zst|bz2))+$")
_TRACE_SUFFIX = re.compile(r"(?i)\.(octrace|sqlite3?|parquetdir|nsys-rep|qdrep|qdstrm|jsonl?)(\.tmp)?$")
_OTHER_SUFFIX = re.compile(r"(?i)\.(db|csv|tsv|txt)$")
_REPORT_NAME = re.compile(r"(?i)[-_.]?(cuda_?)?(gpu|api|nvtx_?(pushpop|pp)?)_?trace|[-_.]?(?<![a-z])(gpu|api|nvtx)$")
_PART_OF_A_JOB = re.compile(r"(?i)(rank|worker|node|host|gpu)[-_=]?[0-9]+")
_SETTINGS_NAME = re.compile(r"(?i)(?!.*(trace|prof))[^0-9]*\.jsonl?")
"""Most JSON is no trace. A rank's has a number in its name, or says what it is."""
_SQLITE_SIDE_FILE = re.compile(r"-(wal|shm|journal)$")
_DEEPEST = 6
"""An archive of a TensorBoard log holds its traces in NAME/logs/RUN/plugins/profile/DATE."""
_MOST_NAMED = 5
_NO_TRACE = "not a trace"


@dataclass(frozen=True)
class _Candidate:
    path: Path
    form: Format | None
    """None for a trace that cannot be read: loading it will say why."""


def traces_in(folder: Path) -> tuple[list[Path], list[Skipped]]:
    """Subfolders are searched only where a folder holds no trace itself."""
    skipped: list[Skipped] = []
    found = _search(folder, _DEEPEST, skipped, set())
    if not found:
        telling = [each for each in skipped if each.reason != _NO_TRACE] or skipped
        seen = ", ".join(f"{os.path.relpath(each.file, folder)} ({each.reason})" for each in telling[:_MOST_NAMED])
        raise BadTraceError(
            f"{folder} holds no trace{f', only such files as {seen}' if seen else ''}. "
            "Pass the folder that the traces are in, or the files themselves."
        )
    places = [str(place.relative_to(folder)) for place in dict.fromkeys(file.parent for file in found)]
    if len({_PART_OF_A_JOB.sub("", place) for place in places}) > 1 and not _one_rank_each(places):
        raise BadTraceError(
            f"{folder} holds traces in {len(places)} folders, which may be different runs: "
            f"{', '.join(places[:_MOST_NAMED])}. Pass one of them, or all that belong to one job."
        )
    return found, sorted(skipped, key=lambda each: _natural_order(Path(each.file)))


def _one_rank_each(places: list[str]) -> bool:
    """As in rank0/10-31-07 and rank1/10-31-08: each folder is named for another part of the job."""
    parts = [tuple(found[0] for found in _PART_OF_A_JOB.finditer(place)) for place in places]
    return all(parts) and len(set(parts)) == len(parts)


def is_plain_folder(path: Path) -> bool:
    """A Parquet export is a folder too, but it is one trace."""
    return os.path.isdir(path) and not _is_parquet_export(path)


def _is_parquet_export(folder: Path) -> bool:
    try:
        return any(any(folder.glob(f"{table}.parquet*")) for table in ("StringIds", "CUPTI_ACTIVITY_KIND_*"))
    except OSError:
        return False


def capture_name(file: Path) -> str:
    """The name that an `nsys stats` report shares with the other reports of its capture."""
    return _REPORT_NAME.sub("", _stem(file))


def _stem(file: Path) -> str:
    """Only known suffixes go, since the ranks may be trace.0 and trace.1."""
    return _OTHER_SUFFIX.sub("", _TRACE_SUFFIX.sub("", _PACKING.sub("", file.name)))


def _search(folder: Path, depth: int, skipped: list[Skipped], visited: set[str]) -> list[Path]:
    visited.add(os.path.realpath(folder))
    try:
        entries = sorted(folder.iterdir(), key=_natural_order)
    except OSError as problem:
        raise cannot_read(folder, problem) from problem
    entries = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    names = {entry.name for entry in entries}
    subfolders, candidates = [], []
    for entry in entries:
        if is_plain_folder(entry):
            subfolders.append(entry)
        elif _SQLITE_SIDE_FILE.search(entry.name) and _SQLITE_SIDE_FILE.sub("", entry.name) in names:
            continue  # it is read with its database
        elif isinstance(judged := _judge(entry), Skipped):
            skipped.append(judged)
        else:
            candidates.append(judged)
    found = _one_form_each(candidates, skipped)
    searching = not found and depth > 0
    for subfolder in subfolders:
        if not searching:
            skipped.append(Skipped(str(subfolder), "a folder"))
        elif os.path.realpath(subfolder) not in visited:
            found += _search(subfolder, depth - 1, skipped, visited)
    return found


def _judge(file: Path) -> _Candidate | Skipped:
    """Content decides. Where it says nothing, as in an empty file, a trace's suffix still makes a failed rank."""
    if os.path.isdir(file):
        return _Candidate(file, Format.NSYS_PARQUET)
    bare = _PACKING.sub("", file.name)
    named_as_trace = bool(_TRACE_SUFFIX.search(bare)) and not _SETTINGS_NAME.fullmatch(bare)
    if os.path.exists(file) and not os.path.isfile(file):  # a pipe has one reading, and may never end
        return _Candidate(file, None) if named_as_trace else Skipped(str(file), _NO_TRACE)
    try:
        with open_source(file) as source:
            form = recognize(source)
            if form is Format.ARCHIVE and not named_as_trace:  # a checkpoint is a zip archive too
                if not _PACKING.search(file.name):
                    return Skipped(str(file), _NO_TRACE)
                if not _PART_OF_A_JOB.search(file.name):
                    return Skipped(str(file), "an archive, which is read only when passed by itself")
            if other := unreadable_format(source):
                return Skipped(str(file), other)
            if form is not None and is_foreign(source, form):
                return Skipped(str(file), _NO_TRACE)
    except (BadTraceError, OSError):
        named_as_rank = bool(_PACKING.search(file.name) and _PART_OF_A_JOB.search(file.name))
        return _Candidate(file, None) if named_as_trace or named_as_rank else Skipped(str(file), "unreadable")
    if form is None and not named_as_trace:
        return Skipped(str(file), _NO_TRACE)
    return _Candidate(file, form if form in _PREFERRED else None)


def _one_form_each(candidates: list[_Candidate], skipped: list[Skipped]) -> list[Path]:
    captures: dict[str, list[_Candidate]] = defaultdict(list)
    whole = {_stem(each.path) for each in candidates if each.form not in (Format.NSYS_STATS, None)}
    for each in candidates:
        of_whole = each.form is Format.NSYS_STATS and capture_name(each.path) in whole
        captures[capture_name(each.path) if of_whole else _stem(each.path)].append(each)
    chosen = []
    for forms in captures.values():
        best = min(forms, key=lambda each: _PREFERRED.index(each.form))
        # nsys overwrites a report and leaves the export of the run before.
        reports = [each for each in forms if each.form is Format.NSYS_REPORT]
        stale = [each for each in forms if each.form in _EXPORTS and any(_is_newer(r, each) for r in reports)]
        if best in stale:
            best = min((each for each in forms if each not in stale), key=lambda each: _PREFERRED.index(each.form))
        chosen.append(best.path)
        skipped += [
            Skipped(str(each.path), f"{'older than' if each in stale else 'named like'} {best.path.name}")
            for each in forms
            if each is not best
        ]
    return sorted(chosen, key=_natural_order)


def _is_newer(one: _Candidate, other: _Candidate) -> bool:
    return one.path.stat().st_mtime_ns > other.path.stat().st_mtime_ns


def _natural_order(file: Path) -> list[tuple[int, str]]:
    return [(int(digits or 0), text) for digits, text in re.findall(r"([0-9]*)([^0-9]*)", str(file))]
