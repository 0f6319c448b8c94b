"""Handing memory back between stages."""

import ctypes
import sys
from contextlib import suppress

import pyarrow


def release_freed() -> None:
    """Arrow and glibc keep what is freed, in pools that the next stage cannot use: gigabytes at a million images."""
    pyarrow.default_memory_pool().release_unused()
    if sys.platform == "linux":
        with suppress(AttributeError):  # Only glibc has it.
            ctypes.CDLL(None).malloc_trim(0)
