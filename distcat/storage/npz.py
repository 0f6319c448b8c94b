"""Reading what `np.savez` wrote, from bytes whose checksum has been checked.

`np.load` checks them once more, copies them twice, and parses every array's header anew. A large job reads thousands
of markers and partitions, and would spend most of that time there.
"""

import io
import math
import threading
import zipfile
from functools import lru_cache

import numpy as np

_MAGIC = np.lib.format.magic(1, 0)
_parsing = threading.Lock()  # NumPy reads headers with `ast`, which fails in two threads at once on Python 3.11.


def read_npz(data: bytes) -> dict[str, np.ndarray]:
    """A few further bytes may follow the archive."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {member.filename.removesuffix(".npy"): _array(data, member) for member in archive.infolist()}


def _array(data: bytes, member: zipfile.ZipInfo) -> np.ndarray:
    header = data.index(_MAGIC, member.header_offset) + len(_MAGIC)
    values = header + 2 + int.from_bytes(data[header : header + 2], "little")
    shape, is_fortran, kind = _layout(data[header:values])
    return np.frombuffer(data, kind, math.prod(shape), values).copy().reshape(shape, order="F" if is_fortran else "C")


@lru_cache(maxsize=1024)
def _layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    with _parsing:
        return np.lib.format.read_array_header_1_0(io.BytesIO(header))
