"""How the methods' kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache


class _Cache(FunctionCache):
    """numba's own fails the call if the disk is full or the home folder is over its quota."""

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def kernel(function: Callable) -> Any:
    """Serial and without the GIL, since Dask supplies the parallelism. Kept on disk where that is possible."""
    compiled: Any = njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # No folder can be written, as in a read-only container.
        compiled._cache = _Cache(function)
    return compiled
