"""Handing memory back between stages."""

import ctypes
from contextlib import suppress

import pyarrow


def release_freed() -> None:
    """Arrow and glibc keep what is freed, in pools that the next stage cannot use: gigabytes at a million images."""
    pyarrow.default_memory_pool().release_unused()
    with suppress(AttributeError, TypeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)
