"""How the methods' kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


class _Cache(FunctionCache):
    """numba's own fails the call if the disk is full or the home folder is over its quota."""

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def kernel(function: Callable) -> Any:
    """Serial and without the GIL, since Dask supplies the parallelism. Kept on disk where that is possible."""
    compiled: Any = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder can be written, as in a read-only container.
        compiled._cache = _Cache(function)
    return compiled


def subroutine(function: Callable) -> Any:
    """A part of a kernel, which may allocate nothing. Called from Python, it stays Python, so less is compiled."""
    return register_jitable(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)
