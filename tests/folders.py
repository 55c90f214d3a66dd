"""Where the tests find the repository's files."""

import atexit
import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "tests" / "data"


@cache
def unpacked(archive):
    """A folder with the recordings of a `.tar.xz` under `DATA`. It lasts until the tests end."""
    folder = Path(tempfile.mkdtemp(prefix="overlapcheck-tests-"))
    atexit.register(shutil.rmtree, folder)
    with tarfile.open(DATA / f"{archive}.tar.xz") as members:
        for member in filter(tarfile.TarInfo.isfile, members):
            (folder / member.name).parent.mkdir(exist_ok=True)
            (folder / member.name).write_bytes(members.extractfile(member).read())
    return folder
