"""Tunes the memory allocators for one large analysis. The process is ours alone here, which it is not under the API."""

import atexit
import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def spare_memory(tightly: bool) -> None:
    """Call it before Polars is imported, and only in a command that starts none of the user's programs.

    Unless `tightly`, freed pages are kept a little while. Not faulting them in again wins a tenth of the time, and
    costs up to a tenth more memory.
    """
    # Polars' allocator otherwise keeps the loader's freed pages through the analysis.
    keeping = "dirty_decay_ms:50,narenas:1" if tightly else "dirty_decay_ms:500"
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"{keeping},muzzy_decay_ms:0")
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)  # threads then reuse each other's freed arrays
        if not tightly:
            mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            mallopt(_M_TRIM_THRESHOLD, 128 << 20)
    gc.set_threshold(100_000)  # importing makes many objects and no garbage
    atexit.register(gc.freeze)  # and collecting them at exit frees nothing that the system does not
