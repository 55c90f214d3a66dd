"""Writes a file so that a reader sees the old content or the new, never a mix."""

import errno
import io
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from overlapcheck.errors import OverlapcheckError
from overlapcheck.exhaustion import lacks_disk

_MOST_LINKS = 40  # as Linux follows
_STANDARD_ERROR = 2

draft_register: Path | None = None
"""A folder that gets a link to each draft, so that a supervisor can remove those of a process that it had to kill."""


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` once the block ends without an error.

    A device, a pipe or an open descriptor is written through instead: what lies behind it is not ours to replace.
    """
    try:
        if (descriptor := descriptor_of(path)) is not None:
            with _write_through(descriptor) as file:
                yield file
        elif os.path.exists(path) and not os.path.isfile(path):
            with path.open("wb") as file:
                yield file
        else:
            with _replace(Path(os.path.realpath(path))) as file:
                yield file
    except OSError as problem:
        raise cannot_write(path, problem) from problem


def cannot_write(path: Path, problem: OSError) -> OverlapcheckError:
    if lacks_disk(problem):
        return OverlapcheckError(
            f"Cannot write {path}: its disk is full ({problem.strerror}). Free some space, or choose another place."
        )
    if problem.errno == errno.ELOOP:
        return OverlapcheckError(f"Cannot write {path}: it leads into a loop of symbolic links. Choose another name.")
    return OverlapcheckError(
        f"Cannot write {path}: {problem.strerror or problem}. Choose a file in a writable folder with free space."
    )


def descriptor_of(path: Path) -> int | None:
    """The open descriptor that a name such as /dev/stdout or /dev/fd/3 stands for, through any links."""
    name = os.fspath(path)
    for _ in range(_MOST_LINKS):
        folder, last = os.path.split(name)
        name = os.path.join(os.path.realpath(folder), last)
        if found := re.fullmatch(rf"(?:/dev|/proc/{os.getpid()}(?:/task/[0-9]+)?)/fd/([0-9]{{1,9}})", name):
            return int(found[1])
        if not os.path.islink(name):
            return None
        name = os.path.join(os.path.dirname(name), os.readlink(name))
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


class _Forward(io.FileIO):
    """Where it can seek, a zip writer goes back to fill in sizes. A log open for appending would add them instead."""

    def seek(self, offset: int, whence: int = 0) -> int:
        raise io.UnsupportedOperation("seek")

    def seekable(self) -> bool:
        return False


def _write_through(descriptor: int) -> BinaryIO:
    """Opening the name again would empty a log that the shell had opened. A duplicate shares its position."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
    if descriptor == _STANDARD_ERROR and sys.__stderr__ is not None:  # the command line keeps 2 itself for native code
        descriptor = sys.__stderr__.fileno()
    return io.BufferedWriter(_Forward(os.dup(descriptor), "w"))


@contextmanager
def _replace(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".overlapcheck-{secrets.token_hex(6)}.part")
    if draft_register is not None:
        with suppress(OSError):
            (draft_register / draft.name).symlink_to(draft)
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
