"""Everything that a file shows, at full size: what confirming a copy compares."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from PIL import ExifTags, Image

from distcat.features import jpegxl, raw, repair, tiff
from distcat.features.decoding import FULL_SIZE, Frame, first_frame, loaded_frame, opened, sampled_frame
from distcat.features.limits import check_size
from distcat.features.tones import is_deep_grey, to_rgb

_PADDING = 1024  # bytes after a JPEG's end that are too few to be a picture or a film


class Incomparable(Exception):
    """The file holds more than its pages show, or a page that is too large."""


@dataclass(frozen=True)
class Page:
    image: Image.Image  # upright, RGB or grey
    alpha: Image.Image | None  # where any of it is transparent
    unseen: bytes  # a digest of whatever else the page holds, such as more bits, bands or layers; empty for none
    time: datetime | None
    subsecond: float | None  # the part of a second after `time`, which tells the frames of a burst apart
    duration: int | None  # milliseconds for which a frame of an animation is shown
    is_damaged: bool
    has_palette: bool
    is_lossless: bool
    steps: np.ndarray  # (8, 8) by which a JPEG's brightness was quantised, as the upright picture has them; else ones


def pages(data: bytes, max_pixels: int) -> Iterator[Page]:
    """Each page or frame. Raises whatever its decoder does."""
    if raw.is_raw(data) or (jpegxl.SIGNATURE.match(data) and jpegxl.may_be_animated(data)):
        raise Incomparable
    for frame, unseen in _tiff_pages(data) if tiff.SIGNATURE.match(data) else _frames(data):
        if frame.size[0] * frame.size[1] > max_pixels:
            raise Incomparable
        yield _page(frame, unseen, _is_lossless(data, frame.image))


def _frames(data: bytes) -> Iterator[tuple[Frame, bytes]]:
    first = first_frame(data, FULL_SIZE)
    image = first.image
    if data.startswith(repair.JPEG):
        yield first, _trailer(data)
        return
    if image.format is None and data.startswith(repair.PNG) and getattr(opened(data), "is_animated", False):
        raise Incomparable  # 16-bit colour, whose decoder reads one frame
    yield first, data if _holds_more(data, image) else b""
    primary = image.tell()
    yield from ((_sought(image, number), b"") for number in range(getattr(image, "n_frames", 1)) if number != primary)


def _tiff_pages(data: bytes) -> Iterator[tuple[Frame, bytes]]:
    image = None
    for number, tags in enumerate(tiff.pages(data)):
        if tiff.is_beyond_pillow(tags):
            frame = sampled_frame(*tiff.read(tags), data)
        else:
            image = image or opened(data)
            frame = _sought(image, number)
        has_lost_bits = frame.samples is None and np.max(tags.bitspersample) > 8 and not is_deep_grey(frame.image)
        yield frame, data if has_lost_bits or tiff.has_layers(tags) else b""


def _sought(image: Image.Image, number: int) -> Frame:
    image.seek(number)
    check_size(*image.size)
    return loaded_frame(image)


def _page(frame: Frame, unseen: bytes, is_lossless: bool) -> Page:
    image = frame.image
    duration = round(image.info.get("duration") or 0)
    is_timed = duration and getattr(image, "is_animated", False)
    samples = np.asarray(image) if is_deep_grey(image) else frame.samples
    if samples is not None:
        unseen += np.ascontiguousarray(samples, samples.dtype.newbyteorder("=")).tobytes()
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    steps = np.reshape(getattr(image, "quantization", {}).get(0, [1] * 64), (8, 8))
    return Page(
        image=frame.upright(image if image.mode == "L" and alpha is None else to_rgb(image)),
        alpha=frame.upright(alpha) if alpha and alpha.getextrema() != (255, 255) else None,
        unseen=hashlib.sha256(unseen).digest() if unseen else b"",
        time=frame.time,
        subsecond=_subsecond(image) if frame.time else None,
        duration=duration if is_timed else None,
        is_damaged=bool(frame.damage),
        has_palette=image.mode in ("P", "1"),
        is_lossless=is_lossless,
        steps=steps.T if frame.orientation in (5, 6, 7, 8) else steps,
    )


def _subsecond(image: Image.Image) -> float | None:
    with suppress(Exception):  # Broken metadata is ignored.
        text = image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.SubsecTimeOriginal]
        return float("0." + re.findall(r"\d+", text.decode() if isinstance(text, bytes) else str(text))[0])
    return None


def _is_lossless(data: bytes, image: Image.Image) -> bool:
    if image.format == "WEBP":
        return b"VP8L" in data and b"VP8 " not in data
    return image.format in ("PNG", "BMP", "PPM", "GIF", "TIFF") and "jpeg" not in str(image.info.get("compression"))


def _holds_more(data: bytes, image: Image.Image) -> bool:
    """Whether a HEIC or AVIF has more than 8 bits, a depth or gain map, or a film."""
    if image.format == "AVIF":
        depths = data[data.find(b"pixi") + 9 :][:1]
        return depths != b"\x08" or b"tmap" in data[:4096] or b"mpvd" in data
    return image.format == "HEIF" and (image.info["bit_depth"] > 8 or b"auxl" in data or b"mpvd" in data)


def _trailer(data: bytes) -> bytes:
    """What follows a JPEG's picture: a second view, a gain map, or the film of a motion photo."""
    start = 2
    while data[start : start + 1] == b"\xff" and data[start + 1 : start + 2] != b"\xda":  # up to the first scan
        start += 1 if data[start + 1 : start + 2] == b"\xff" else 2 + int.from_bytes(data[start + 2 : start + 4])
    end = data.find(repair.JPEG_END, start)
    trailer = data[end:].rstrip(b"\0\xff") if end >= 0 else b""
    return trailer if len(trailer) > _PADDING else b""
