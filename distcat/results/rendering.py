"""A picture that ImageFolder would pass over, refuse or show wrongly, as an 8-bit file that it reads."""

import io

from PIL import Image

from distcat.features.decoding import FULL_SIZE, decode

_LOSSLESS = b"GIF8", b"\x89PNG", b"II", b"MM", b"P"  # GIF, PNG, TIFF and PNM


def rendered(data: bytes) -> tuple[str, bytes]:
    """Pillow's name of the format, and the file: PNG for a lossless original, and JPEG for any other."""
    picture = decode(data, FULL_SIZE)
    kind = "PNG" if data.startswith(_LOSSLESS) and not picture.is_raw else "JPEG"
    Image.fromarray(picture.pixels).save(file := io.BytesIO(), kind, quality=95)
    return kind, file.getvalue()


def needs_rendering(data: bytes) -> bool:
    return not decode(data, 0).is_plain
