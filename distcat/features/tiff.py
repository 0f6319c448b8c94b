"""The TIFFs that Pillow refuses or shows wrongly: several bands, deep or floating-point colour, and camera raw."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from distcat.features.limits import check_size
from distcat.features.tones import from_samples

SIGNATURE = re.compile(rb"II[*+]\0|MM\0[*+]")
_DNG_VERSION, _PHOTOSHOP_LAYERS = 50706, 37724
_RAW_COMPRESSIONS = (32767, 32769, 32770, 32772, 34713, 65000, 65535)  # Sony, Epson, Samsung, Nikon, Kodak, Pentax


def pages(data: bytes) -> Iterator[tifffile.TiffPage]:
    """Each page's tags, with its samples still unread."""
    return (page.aspage() for page in tifffile.TiffFile(io.BytesIO(data)).pages)


def first_page(data: bytes) -> tifffile.TiffPage | None:
    """None for any other format, and for a broken TIFF, which is Pillow's to show or refuse."""
    with suppress(Exception):
        return next(pages(data)) if SIGNATURE.match(data) else None
    return None


def holds_sensor_data(page: tifffile.TiffPage) -> bool:
    """Most raw formats are TIFFs whose first page is a preview, with the sensor's data in a directory below it."""
    parts = [page]
    with suppress(Exception):  # the first page may be sound whatever lies below it
        parts += [part.aspage() for part in page.pages or ()]
    return _DNG_VERSION in page.tags or any(
        part.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) or part.compression in _RAW_COMPRESSIONS
        for part in parts
    )


def has_layers(page: tifffile.TiffPage) -> bool:
    return bool(page.subifds) or _PHOTOSHOP_LAYERS in page.tags or page.imagedepth > 1


def is_beyond_pillow(page: tifffile.TiffPage) -> bool:
    if page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        return False
    if page.samplesperpixel == 1:
        return page.bitspersample == 64 or page.dtype in (np.float16, np.uint32)
    colours = 3 if page.photometric == PHOTOMETRIC.RGB else 1
    return page.dtype != np.uint8 or page.samplesperpixel != colours + _has_alpha(page)


def _has_alpha(page: tifffile.TiffPage) -> bool:
    """Whether the band after the colours is named as opacity. In aerial pictures it is infrared."""
    is_colours_and_one = page.samplesperpixel == 2 or page.photometric == PHOTOMETRIC.RGB
    return is_colours_and_one and page.extrasamples[:1] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))


def read(page: tifffile.TiffPage) -> tuple[Image.Image, np.ndarray]:
    """The picture and its (h, w, bands) samples. Bands that are not named as colours have no white of their own."""
    pixel_bytes = page.nbytes // max(page.imagewidth * page.imagelength, 1)
    check_size(page.imagewidth, page.imagelength, pixel_bytes)
    check_size(page.tilewidth, page.tilelength, pixel_bytes)
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate bands, h, w, interleaved bands)
    samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
    is_unnamed = page.photometric == PHOTOMETRIC.MINISBLACK and page.samplesperpixel > 2
    return from_samples(samples, alpha=_has_alpha(page), stretch=is_unnamed), samples
