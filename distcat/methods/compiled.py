"""How the methods' kernels are compiled."""

from numba import njit

# Serial and without the GIL, since Dask supplies the parallelism.
kernel = njit(nogil=True, cache=True, error_model="numpy")
