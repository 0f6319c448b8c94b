"""JPEG XL (ISO/IEC 18181). Its decoder tells nothing before it has unpacked everything, so the header is read here."""

import re
from collections.abc import Iterator

import imagecodecs
import numpy as np

from distcat.features.limits import check_size

SIGNATURE = re.compile(rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n")
_RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def first_frame(data: bytes) -> np.ndarray:
    """The upright samples."""
    check_size(*_Header(data).size(), 8)
    return imagecodecs.jpegxl_decode(data, index=0, numthreads=1)


def may_be_animated(data: bytes) -> bool:
    header = _Header(data)
    header.size()
    all_default, extra_fields = header.read(1), header.read(1)
    header.read(3)  # the orientation
    # An intrinsic size or a preview would come before the flag for animation, and both are rare.
    return bool(not all_default and extra_fields and header.read(3))


def exif(data: bytes) -> bytes:
    box = next((content for kind, content in _boxes(data) if kind == b"Exif"), b"")
    return bytes(box[4 + int.from_bytes(box[:4]) :])


class _Header:
    """The codestream's first bits, which are read from the lowest up."""

    def __init__(self, data: bytes) -> None:
        streams = (content[4 * (kind == b"jxlp") :] for kind, content in _boxes(data) if kind in (b"jxlc", b"jxlp"))
        head = data[:16] if data.startswith(b"\xff") else b"".join(stream[:16] for stream in streams)
        self._bits = int.from_bytes(head[2:16], "little")

    def read(self, count: int) -> int:
        self._bits, value = divmod(self._bits, 1 << count)
        return value

    def size(self) -> tuple[int, int]:
        is_small = self.read(1)
        height = self._side(is_small)
        ratio = _RATIOS[self.read(3)]
        return height * ratio[0] // ratio[1] if ratio else self._side(is_small), height

    def _side(self, is_small: int) -> int:
        return 8 * (1 + self.read(5)) if is_small else 1 + self.read((9, 13, 18, 30)[self.read(2)])


def _boxes(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    start = len(data) if data.startswith(b"\xff") else 0
    while start + 8 <= len(data):
        size, header = int.from_bytes(data[start : start + 4]), 8
        if size == 1:
            size, header = int.from_bytes(data[start + 8 : start + 16]), 16
        end = start + size if size >= header else len(data)
        yield data[start + 4 : start + 8], memoryview(data)[start + header : end]
        start = end
