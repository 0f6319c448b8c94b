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


def values_start(name: str, array: np.ndarray) -> int:
    """Where the array's own bytes begin in an archive that holds it alone."""
    np.savez(archive := io.BytesIO(), allow_pickle=False, **{name: array})
    return _starts(archive.getvalue(), 0)[1]


def _starts(data: bytes, member_start: int) -> tuple[int, int]:
    """Of a member's header and of its values."""
    header = data.index(_MAGIC, member_start) + len(_MAGIC)
    return header, header + 2 + int.from_bytes(data[header : header + 2], "little")


def _array(data: bytes, member: zipfile.ZipInfo) -> np.ndarray:
    header, values = _starts(data, member.header_offset)
    shape, is_fortran, kind = _layout(data[header:values])
    return np.frombuffer(data, kind, math.prod(shape), values).copy().reshape(shape, order="F" if is_fortran else "C")


@lru_cache(maxsize=1024)
def _layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    with _parsing:
        return np.lib.format.read_array_header_1_0(io.BytesIO(header))
