"""What can still be shown of a JPEG that ends early, and of a PNG whose metadata cannot be read."""

import re
import zlib
from collections.abc import Callable

import numpy as np
from PIL import Image

MAX_MISSING = 0.1  # of a JPEG's rows
_BLOCK_ROWS = 17  # that one missing byte spoils, which is more than that share of a small picture

JPEG, PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
JPEG_END = b"\xff\xd9"
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"acTL", b"fcTL", b"fdAT")
_HELPFUL_CHUNKS = (b"tRNS", b"eXIf")


def cleanly_cut(data: bytes) -> bytes:
    """A truncated JPEG without the part of a marker or of a scan's header that it may end in."""
    last = max(data.rfind(b"\xff\xc4"), data.rfind(b"\xff\xda"))
    is_in_header = len(data) < last + 4 or len(data) < last + 2 + int.from_bytes(data[last + 2 : last + 4])
    return (data[:last] if is_in_header else data).rstrip(b"\xff")


def jpeg_damage(data: bytes, image: Image.Image, load: Callable[[bytes], Image.Image]) -> str:
    """What a truncated JPEG lacks, given its `image` as loaded with an end marker. Raises unless it is nearly whole."""
    if image.info.get("progressive"):
        if not _reaches_last_scan(data, image.layer[0][0]):  # type: ignore[attr-defined]
            raise OSError("it ends before its last scan")
        return "truncated: it ends in its last scan"
    # The first row that depends on what follows the file's end is the first that the file lacks.
    changed = np.asarray(image) != np.asarray(load(data + b"\x55\xaa" * 64 + JPEG_END))
    rows = np.flatnonzero(changed.reshape(image.height, -1).any(axis=1))
    if not len(rows):
        return "truncated: only its end marker is missing"
    lacking = image.height - rows[0]
    missing = f"{max(lacking / image.height, 0.01):.0%} of its rows are missing or incomplete"
    if lacking > max(MAX_MISSING * image.height, min(_BLOCK_ROWS, image.height / 2)):
        raise OSError(missing)
    return f"truncated: {missing}"


def _reaches_last_scan(data: bytes, luma: int) -> bool:
    """Whether a progressive JPEG has begun on the last bit of its brightness's highest frequency."""
    scans = re.findall(rb"\xff\xda\0\x08\x01(.).[\x01-\x3f]\x3f(.)", data, re.DOTALL)
    return any(component[0] == luma and not bits[0] & 15 for component, bits in scans)


def bare_png(data: bytes) -> bytes:
    """The file without text, profiles and optional chunks that fail their checksum. None of these is unpacked."""
    kept, start = [PNG], len(PNG)
    while start + 8 <= len(data):
        end = start + 12 + int.from_bytes(data[start : start + 4])
        kind = data[start + 4 : start + 8]
        if kind in _PICTURE_CHUNKS or (kind in _HELPFUL_CHUNKS and _is_sound(data[start:end])):
            kept.append(data[start:end])
        start = end
    return b"".join(kept)


def _is_sound(chunk: bytes) -> bool:
    return zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
