"""The bytes of an image file as the picture that a viewer shows, at a small size."""

import io
import re
import warnings
from dataclasses import dataclass

import numpy as np
import pi_heif
from PIL import AvifImagePlugin, ExifTags, Image, ImageCms, UnidentifiedImageError

MAX_PIXELS = 210_000_000  # phones' "200 megapixel" sensors give up to 201.4 million
MIN_SIDE = 256  # of the shorter side, for the fingerprint
MAX_ASPECT = 16  # a panorama is reduced until it is at most this many times as long as the side asked for
THUMBNAIL_SIDE = 128
BAND_PIXELS = 4_000_000  # converted at a time, so that a huge image is held once only

IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for family in (
        "jpg jpeg jpe jfif mpo png apng webp tif tiff gif bmp pbm pgm ppm pnm pfm",
        "jp2 j2k j2c jpc jpf jpx avif avifs heic heics heif heifs hif",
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
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"

Image.MAX_IMAGE_PIXELS = MAX_PIXELS
AvifImagePlugin.DEFAULT_MAX_THREADS = 1  # each core already has a worker
pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False, decode_threads=1)
warnings.filterwarnings("ignore", module=r"PIL\.")  # odd metadata; whatever matters becomes the file's reason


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


def looks_like_image(head: bytes) -> bool:
    """Whether a file that starts with these bytes (4 KB are enough) is in a supported format."""
    return _SIGNATURES.match(head[:4096]) is not None


def decode(data: bytes, side: int) -> Picture:
    """The first frame, reduced by whole factors for as long as its shorter side stays at least `side`."""
    if not looks_like_image(data):
        raise NotAnImage("not in a supported image format" if data else "the file is empty")
    try:
        image, (width, height) = _read(data, max(side, MIN_SIDE))
    except Image.DecompressionBombError:
        raise BadImage(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise BadImage("truncated or damaged: its header cannot be read") from None
    except MemoryError:
        raise BadImage("too large for the worker's memory") from None
    except Exception as error:  # on damaged input the decoders raise nearly every built-in type
        raise BadImage(f"truncated or damaged: {' '.join(str(error).split()) or type(error).__name__}") from None
    return Picture(np.asarray(image), width, height, _thumbnail(image))


def _read(data: bytes, side: int) -> tuple[Image.Image, tuple[int, int]]:
    """The reduced RGB image and the original's size, both upright."""
    source = Image.open(io.BytesIO(data), formats=_FORMATS)
    width, height = source.size
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    factor = _reduction(source.size, side)
    source.draft(None, (max(width // factor, 1), max(height // factor, 1)))
    source.load()
    image = _to_rgb(_reduce(source, _reduction(source.size, side)), source.info.get("icc_profile"))
    orientation = _orientation(source)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    return image, (height, width) if orientation in (5, 6, 7, 8) else (width, height)


def _reduction(size: tuple[int, int], side: int) -> int:
    return max(min(size) // side, -(-max(size) // (MAX_ASPECT * side)))


def _orientation(image: Image.Image) -> int | None:
    """The turn still to make: loading a TIFF or a HEIC makes it and clears the tag."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # a viewer shows a sound picture whatever the state of its metadata
        return None


def _reduce(image: Image.Image, factor: int) -> Image.Image:
    """Averages over squares of `factor` pixels, with 8 bits a channel and any transparency as an alpha channel."""
    if image.mode in ("RGB", "L", "CMYK", "LAB") and not image.has_transparency_data:
        return image.reduce(factor) if factor > 1 else image
    rows = max(BAND_PIXELS // (image.width * factor), 1) * factor
    boxes = [(0, top, image.width, min(top + rows, image.height)) for top in range(0, image.height, rows)]
    levels = _levels(image, boxes) if image.mode[0] in "IF" else None
    reduced = Image.new("RGBA", (-(-image.width // factor), -(-image.height // factor)))
    for box in boxes:
        band = _eight_bits(image.crop(box), *levels) if levels else image.crop(box)
        reduced.paste(band.convert("RGBA").reduce(factor), (0, box[1] // factor))
    return reduced


def _levels(image: Image.Image, boxes: list[tuple[int, int, int, int]]) -> tuple[float, float]:
    """The values to show as black and white in a grey image of 16 or 32 bits."""
    low, high = 0.0, 0.0
    for box in boxes:
        values = np.asarray(image.crop(box))
        finite = values[np.isfinite(values)]
        low, high = float(finite.min(initial=low)), float(finite.max(initial=high))
    if image.mode == "F" or low < 0:
        return low, max(high, 1)
    # Sensors write 10, 12 or 14 bits into 16 without saying so: only the bits in use count.
    return 0, 2 ** max(int(high).bit_length(), 1) - 1


def _eight_bits(band: Image.Image, black: float, white: float) -> Image.Image:
    values = np.asarray(band)
    scaled = np.nan_to_num((values.astype(np.float64) - black) * (255 / (white - black)))
    grey = Image.fromarray(scaled.clip(0, 255).round().astype(np.uint8))
    if "transparency" in band.info:
        grey.putalpha(Image.fromarray(values != band.info["transparency"]))
    return grey


def _to_rgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.mode == "RGBA":
        return _flatten(image)
    if image.mode == "CMYK" and profile:
        try:
            return ImageCms.profileToProfile(image, io.BytesIO(profile), _srgb(), outputMode="RGB") or image
        except ImageCms.PyCMSError:  # as in a viewer, a broken profile leaves the plain conversion
            pass
    return image if image.mode == "RGB" else image.convert("RGB")


def _srgb() -> ImageCms.ImageCmsProfile:
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


def _flatten(image: Image.Image) -> Image.Image:
    """On white, or on dark grey where the drawing is itself so white that it would vanish."""
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    if np.asarray(flat).min() > 230 and image.getchannel("A").getbbox():
        flat = Image.new("RGB", image.size, (64, 64, 64))
        flat.paste(image, mask=image)
    return flat


def _thumbnail(image: Image.Image) -> bytes:
    scale = min(THUMBNAIL_SIDE / max(image.size), 1)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    small = image.resize(size, Image.Resampling.HAMMING, reducing_gap=1.0)
    small.info = {}  # or the original's comment is saved with it
    file = io.BytesIO()
    small.save(file, "JPEG", quality=70)
    return file.getvalue()
