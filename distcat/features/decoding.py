"""The bytes of an image file as the picture that a viewer shows, at a small size."""

import io
import logging
import re
import warnings
from dataclasses import dataclass, replace
from datetime import datetime

import imagecodecs
import numpy as np
import pi_heif
import rawpy
from PIL import AvifImagePlugin, ExifTags, Image, UnidentifiedImageError

from distcat.features import jpegxl, raw, repair, tiff
from distcat.features.limits import TOO_MANY_PIXELS, TooLarge, check_size
from distcat.features.tones import from_samples, is_deep_grey, to_rgb

MIN_SIDE = 256  # of the shorter side, for the fingerprint
MAX_ASPECT = 16  # a panorama is reduced until it is at most this many times as long as the side asked for
THUMBNAIL_SIDE = 128
FULL_SIZE = 2**31  # as a side, asks for the picture unreduced

RAW_SUFFIXES = frozenset(f".{suffix}" for suffix in raw.SUFFIXES.split())
IMAGE_SUFFIXES = RAW_SUFFIXES | frozenset(
    f".{suffix}"
    for family in (
        "jpg jpeg jpe jfif mpo png apng webp tif tiff gif bmp pbm pgm ppm pnm pfm",
        "jp2 j2k j2c jpc jpf jpx jxl avif avifs heic heics heif heifs hif",
    )
    for suffix in family.split()
)
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF", "HEIF")
# Stricter than Pillow's own tests, which take any text that starts with "BM" or "P1".
_SIGNATURES = re.compile(
    rb"""\xff\xd8\xff | \x89PNG\r\n\x1a\n | GIF8[79]a | RIFF.{4}WEBP | II[*+]\0 | MM\0[*+]
    | BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0
    | P[1-6f](?:\s|\#[^\r\n]*+)++\d+(?:\s|\#[^\r\n]*+)++\d+\s
    | \0\0\0\x0cjP\x20\x20\r\n | \xff\x4f\xff\x51
    | .{4}ftyp(?:avi[fs]|hei[cxms]|hev[cxms]|mif1|msf1)""",
    re.VERBOSE | re.DOTALL,
)
_DEEP_PPM = re.compile(rb"P6(?:(?:\s|#[^\r\n]*+)++\d+){2}(?:\s|#[^\r\n]*+)++(\d+)\s")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

AvifImagePlugin.DEFAULT_MAX_THREADS = 1  # each core already has a worker
pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False, decode_threads=1)
# These tell of odd metadata. Whatever matters becomes the file's reason.
warnings.filterwarnings("ignore", module=r"PIL\.")
logging.getLogger("tifffile").setLevel(logging.CRITICAL)
logging.getLogger("imagecodecs").setLevel(logging.CRITICAL)


class NotAnImage(Exception):
    """The content is in no supported image format."""


class BadImage(Exception):
    """An image that cannot be used. The message is the reason given to users."""


@dataclass(frozen=True)
class Picture:
    """pixels: (h, w, 3) uint8 RGB, upright and reduced. width, height: of the upright original. thumbnail: a JPEG."""

    pixels: np.ndarray
    width: int
    height: int
    thumbnail: bytes
    time: datetime | None  # by the camera's clock
    damage: str
    is_raw: bool
    is_plain: bool  # Pillow alone reads it, and with the right tones.


@dataclass(frozen=True)
class Frame:
    """A page or frame as its decoder gives it: in any mode, perhaps reduced, and not yet upright."""

    image: Image.Image
    size: tuple[int, int]  # unreduced
    orientation: int | None = None  # EXIF's number for the turn still to make
    time: datetime | None = None
    damage: str = ""
    samples: np.ndarray | None = None  # where the file has more bits or bands than `image`
    is_raw: bool = False
    is_plain: bool = False

    def upright(self, image: Image.Image) -> Image.Image:
        return image.transpose(_UPRIGHT[self.orientation]) if self.orientation in _UPRIGHT else image


def looks_like_image(head: bytes) -> bool:
    """Whether a file that starts with these bytes (4 KB are enough) is in a supported format."""
    return bool(_SIGNATURES.match(head, 0, 4096) or jpegxl.SIGNATURE.match(head) or raw.SIGNATURE.match(head))


def decode(data: bytes, side: int) -> Picture:
    """The first frame, reduced by whole factors for as long as its shorter side stays at least `side`."""
    frame, image = shown(data, max(side, MIN_SIDE))
    width, height = frame.size[::-1] if frame.orientation in (5, 6, 7, 8) else frame.size
    facts = frame.time, frame.damage, frame.is_raw, frame.is_plain
    return Picture(np.asarray(image), width, height, _thumbnail(image), *facts)


def shown(data: bytes, side: int) -> tuple[Frame, Image.Image]:
    """The first frame, and its upright RGB picture."""
    if not looks_like_image(data):
        raise NotAnImage("not in a supported image format" if data else "the file is empty")
    try:
        frame = first_frame(data, side)
        return frame, frame.upright(to_rgb(frame.image, _reduction(frame.image.size, side)))
    except Exception as error:  # on damaged input the decoders raise nearly every built-in type
        raise BadImage(_reason(error)) from None


def _reason(error: Exception) -> str:
    match error:
        case TooLarge():
            return str(error)
        case Image.DecompressionBombError():
            return TOO_MANY_PIXELS
        case MemoryError():
            return "too large for the worker's memory"
        case UnidentifiedImageError():
            return "truncated or damaged: its header cannot be read"
        case rawpy.LibRawError():
            return "a raw file that is damaged, or from a camera that LibRaw does not know"
    return f"truncated or damaged: {' '.join(str(error).split()) or type(error).__name__}"


def first_frame(data: bytes, side: int) -> Frame:
    """By the decoder that the content needs. It may reduce the picture down to a shorter side of `side`."""
    if not data.startswith(repair.JPEG) and (frame := _beyond_pillow(data, side)):
        return frame
    try:
        return _by_pillow(data, side)
    except (OSError, ValueError, SyntaxError) as error:
        if data.startswith(repair.PNG):
            return replace(_by_pillow(repair.bare_png(data), side), is_plain=False)
        if data.startswith(repair.JPEG) and "truncated" in str(error):
            data = repair.cleanly_cut(data)
            frame = _by_pillow(data + repair.JPEG_END, side)
            damage = repair.jpeg_damage(data, frame.image, lambda ended: _by_pillow(ended, side).image)
            return replace(frame, damage=damage, is_plain=False)
        raise


def _beyond_pillow(data: bytes, side: int) -> Frame | None:
    if raw.is_raw(data):
        return Frame(*raw.develop(data, side), is_raw=True)
    if jpegxl.SIGNATURE.match(data):
        samples = jpegxl.first_frame(data)
        return replace(sampled_frame(from_samples(samples), samples, jpegxl.exif(data)), orientation=None)
    if (page := tiff.first_page(data)) and tiff.is_beyond_pillow(page):
        return sampled_frame(*tiff.read(page), data)
    return None


def opened(data: bytes) -> Image.Image:
    """With only its header read."""
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    check_size(*image.size)
    return image


def _by_pillow(data: bytes, side: int) -> Frame:
    image = opened(data)
    if (samples := _deep_colour(data, image)) is not None:
        return sampled_frame(from_samples(samples), samples, image.info.get("exif", b""))
    size, factor = image.size, _reduction(image.size, side)
    image.draft(None, (max(image.width // factor, 1), max(image.height // factor, 1)))
    return loaded_frame(image, size)


def loaded_frame(image: Image.Image, size: tuple[int, int] | None = None) -> Frame:
    image.load()  # Loading a TIFF or a HEIC makes the turn, and clears the tag.
    return Frame(image, size or image.size, *_orientation_and_time(image), is_plain=not is_deep_grey(image))


def sampled_frame(image: Image.Image, samples: np.ndarray, exif: bytes) -> Frame:
    image.info["exif"] = exif
    is_shown_whole = samples.dtype == np.uint8 and samples.size == image.width * image.height * len(image.mode)
    return replace(loaded_frame(image), samples=None if is_shown_whole else samples, is_plain=False)


def _deep_colour(data: bytes, image: Image.Image) -> np.ndarray | None:
    """The samples of colour with more than 8 bits, of which Pillow keeps the highest 8, whether in use or not."""
    if image.mode not in ("RGB", "RGBA"):
        return None
    if image.format == "PNG" and data[24] == 16:
        check_size(*image.size, 8)
        return imagecodecs.png_decode(repair.bare_png(data))
    if image.format == "JPEG2000" and data[data.index(b"\xff\x4f\xff\x51") + 42] & 127 >= 8:
        check_size(*image.size, 16)
        return imagecodecs.jpeg2k_decode(data)
    if (header := _DEEP_PPM.match(data)) and int(header[1]) > 255:
        values = np.frombuffer(data, ">u2", 3 * image.width * image.height, header.end())
        return values.reshape(image.height, image.width, 3)
    return None


def _reduction(size: tuple[int, int], side: int) -> int:
    return max(min(size) // side, -(-max(size) // (MAX_ASPECT * side)))


def _orientation_and_time(image: Image.Image) -> tuple[int | None, datetime | None]:
    orientation = time = None
    try:
        exif = image.getexif()
        orientation = exif.get(ExifTags.Base.Orientation)
        if ExifTags.IFD.Exif in exif:
            text = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
            time = datetime(*map(int, re.findall(r"\d+", text)[:6]))  # type: ignore[arg-type]
    except Exception:  # a viewer shows a sound picture whatever the state of its metadata
        pass
    return orientation, time


def _thumbnail(image: Image.Image) -> bytes:
    scale = min(THUMBNAIL_SIDE / max(image.size), 1)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    small = image.resize(size, Image.Resampling.HAMMING, reducing_gap=1.0)
    small.info = {}  # or the original's comment is saved with it
    file = io.BytesIO()
    small.save(file, "JPEG", quality=70)
    return file.getvalue()
