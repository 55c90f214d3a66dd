"""Tells a machine that ran out of memory or disk from a fault or a damaged file, however a library reports it."""

import errno
import re

MORE_MEMORY = "Capture fewer steps, raise the job's or the shell's memory limit, or use a larger machine."
OUT_OF_MEMORY = f"There is not enough memory for this trace. {MORE_MEMORY}"
DISK_FULL = "The disk is full. Free some space, or write elsewhere and set TMPDIR to a folder with room."

# In the words of Rust, the C library, OpenBLAS, SQLite and the loader. A thread that cannot start lacks its stack.
_NO_MEMORY = re.compile(
    r"(?i)memory allocation (of \d+ bytes |still )?failed|cannot allocate memory|out of memory|failed to map segment"
    r"|(could not spawn|can't start new|failed to spawn|can't spawn worker) thread|pthread_create failed"
)


def says_out_of_memory(text: str) -> bool:
    return bool(_NO_MEMORY.search(text))


def says_disk_full(text: str) -> bool:
    return bool(re.search(r"(?i)no space left|disk is full|quota exceeded", text))


def lacks_memory(fault: BaseException) -> bool:
    return isinstance(fault, MemoryError) or says_out_of_memory(str(fault))


def lacks_disk(fault: BaseException) -> bool:
    """Polars passes on only the text of the system's error."""
    if isinstance(fault, OSError) and fault.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return says_disk_full(str(fault))
