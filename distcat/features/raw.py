"""Camera raw files, through LibRaw."""

import io
import re
from contextlib import suppress
from datetime import datetime

import rawpy
from PIL import Image

from distcat.features import tiff
from distcat.features.limits import check_size

SUFFIXES = "3fr arw cr2 cr3 crw dcr dng erf fff iiq kdc mef mos mrw nef nrw orf pef raf rw2 rwl sr2 srf srw x3f"
# Those that a TIFF's tags do not give away: Canon's three, Phase One, Fujifilm, Olympus, Panasonic, Minolta and Sigma.
SIGNATURE = re.compile(
    rb"""II\*\0.{4}CR\x02 | .{4}ftypcrx\x20 | II\x1a\0\0\0HEAPCCDR | II\*\0.{4}IIII.waR | FUJIFILMCCD-RAW
    | IIR[OS]\x08\0 | MMOR\0\0 | IIU\0[\x08\x18]\0 | \0MRM | FOVb.\0""",
    re.VERBOSE | re.DOTALL,
)
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's number for each of LibRaw's
_FULL_SIZE = 0.9  # of the sensor's shorter side: a preview leaves out its margins


def is_raw(data: bytes) -> bool:
    page = tiff.first_page(data)
    return bool(SIGNATURE.match(data) or (page and tiff.holds_sensor_data(page)))


def develop(data: bytes, side: int) -> tuple[Image.Image, tuple[int, int], int, datetime | None]:
    """The picture, with a shorter side of at least `side` if the sensor's is; its full size; orientation; and time.

    The camera's own preview serves where it is large enough. Neither the picture nor its size is upright yet.
    """
    with rawpy.RawPy() as raw:
        raw.open_buffer(io.BytesIO(data))
        image, sizes = _preview(raw), raw.sizes
        check_size(sizes.raw_width, sizes.raw_height, 8)
        shorter = min(sizes.width, sizes.height)
        if image is not None and min(image.size) >= min(side, _FULL_SIZE * shorter):
            image.draft(None, (side, side))
            image.load()
        else:
            pixels = raw.postprocess(use_camera_wb=True, half_size=shorter >= 2 * side, user_flip=0)
            image = Image.fromarray(pixels.squeeze())
        time = raw.other.timestamp
    return image, (sizes.width, sizes.height), _ORIENTATIONS[sizes.flip & 7], time if time.year > 1970 else None


def _preview(raw: rawpy.RawPy) -> Image.Image | None:
    with suppress(rawpy.LibRawError, OSError):
        found = raw.extract_thumb()
        if isinstance(found.data, bytes):
            image = Image.open(io.BytesIO(found.data), formats=["JPEG"])
            check_size(*image.size)
            return image
        return Image.fromarray(found.data.squeeze())
    return None
