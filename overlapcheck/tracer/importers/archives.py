"""Unpacks a zip or tar archive into a temporary folder, within the limits on a compressed file."""

import lzma
import os
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from overlapcheck.errors import BadTraceError
from overlapcheck.tracer.importers.source import Source, copy_within, expansion_limit, scratch_folder, too_large

MAX_MEMBERS = 20_000
"""A Parquet export has about 60 files, so this is room for 300 ranks in their most scattered form."""
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)
_ENCRYPTED = 1  # a bit of a zip member's flags


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    modified_s: float
    open: Callable[[], IO[bytes] | None] | None
    """None for a link or a device."""


@contextmanager
def unpacked(source: Source) -> Iterator[Path]:
    """Yields the folder. No link is made, and nothing is written outside it."""
    room = limit = expansion_limit(source.stored)
    members = _zip_members(source) if source.head.startswith(b"PK") else _tar_members(source)
    with scratch_folder(source.path) as folder:
        try:
            with closing(members):
                for count, member in enumerate(members):
                    if count == MAX_MEMBERS:
                        raise BadTraceError(
                            f"{source.path} holds more than the limit of {MAX_MEMBERS:,} files. "
                            "Unpack it and pass the traces inside."
                        )
                    if (room := room - member.size) < 0:
                        raise too_large(source.path, limit)
                    _extract(member, folder, source.path)
        except _DAMAGE as problem:
            raise BadTraceError(
                f"{source.path} is an archive that is damaged or cut short. Copy it again."
            ) from problem
        yield folder


def _extract(member: _Member, folder: Path, archive: Path) -> None:
    parts = PurePosixPath(member.name.replace("\\", "/").lstrip("/")).parts
    if not parts or ".." in parts or not (file := folder.joinpath(*parts)).is_relative_to(folder):
        raise BadTraceError(
            f"{archive} holds {member.name}, a path that leads out of it. Unpack it and pass the traces inside."
        )
    if member.open is None:  # its name stays, so that a rank that is only a link is reported
        copy_within(None, file, archive)
        return
    content = member.open()
    assert content is not None
    with content:
        copy_within(content, file, archive)
    with suppress(OSError, OverflowError):  # the newer of a report and its export is read
        os.utime(file, (member.modified_s, member.modified_s))


def _zip_members(source: Source) -> Generator[_Member]:
    def opened(entry: zipfile.ZipInfo) -> IO[bytes]:
        remedy = "Unpack it and pass the traces inside."
        if entry.flag_bits & _ENCRYPTED:
            raise BadTraceError(f"{source.path} is a zip archive with a password. {remedy}")
        try:
            return archive.open(entry)
        except NotImplementedError as problem:
            raise BadTraceError(f"{source.path} uses a zip method that Python cannot read. {remedy}") from problem

    with source.plain_file() as file, zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            if not entry.filename.endswith(("/", "\\")):
                is_link = stat.S_ISLNK(entry.external_attr >> 16)
                modified_s = time.mktime((*entry.date_time, 0, 0, -1))
                yield _Member(entry.filename, entry.file_size, modified_s, None if is_link else partial(opened, entry))


def _tar_members(source: Source) -> Generator[_Member]:
    with source.open() as content, tarfile.open(fileobj=content, mode="r|") as archive:
        for entry in archive:
            if not entry.isdir():
                yield _Member(
                    entry.name, entry.size, entry.mtime, partial(archive.extractfile, entry) if entry.isreg() else None
                )
        # tarfile takes a cut between two members for the end. A whole archive ends in two blocks of zeros.
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError
