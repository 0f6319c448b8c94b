"""Any depth, colour model and transparency as 8-bit RGB."""

import io
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageCms

BAND_PIXELS = 4_000_000  # converted at a time, so that a huge image is held once only


def to_rgb(image: Image.Image, factor: int = 1) -> Image.Image:
    """The picture as a viewer shows it, averaged over squares of `factor` pixels."""
    profile = image.info.get("icc_profile")
    image = _reduce(image, factor)
    if image.mode == "RGBA":
        return _flatten(image)
    if image.mode == "CMYK" and profile:
        try:
            return ImageCms.profileToProfile(image, io.BytesIO(profile), _srgb(), outputMode="RGB") or image
        except ImageCms.PyCMSError:  # as in a viewer, a broken profile leaves the plain conversion
            pass
    return image if image.mode == "RGB" else image.convert("RGB")


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def from_samples(samples: np.ndarray, *, alpha: bool | None = None, stretch: bool = False) -> Image.Image:
    """An 8-bit image of (h, w) or (h, w, bands) samples of any type: the first three bands, or else the first.

    With `alpha`, the band after those is the opacity. By default it is so where there are two bands or four.
    With `stretch`, the highest sample is white.
    """
    samples = np.atleast_3d(samples)
    height, width, bands = samples.shape
    colours = 3 if bands >= 3 else 1
    alpha = bands in (2, 4) if alpha is None else alpha and bands > colours
    rows = max(BAND_PIXELS // (width * bands), 1)
    parts = [slice(top, top + rows) for top in range(0, height, rows)]
    shown = np.empty((height, width, colours + alpha), np.uint8)
    for chosen in [slice(colours), slice(colours, colours + 1)][: 1 + alpha]:
        black, white = _levels((samples[part, :, chosen] for part in parts), stretch)
        for part in parts:
            shown[part, :, chosen] = _eight_bits(samples[part, :, chosen], black, white)
    return Image.fromarray(shown[..., 0] if shown.shape[2] == 1 else shown)


def _reduce(image: Image.Image, factor: int) -> Image.Image:
    """With 8 bits a channel, and any transparency as an alpha channel."""
    if image.mode in ("RGB", "L", "CMYK", "LAB") and not image.has_transparency_data:
        return image.reduce(factor) if factor > 1 else image
    rows = max(BAND_PIXELS // (image.width * factor), 1) * factor
    boxes = [(0, top, image.width, min(top + rows, image.height)) for top in range(0, image.height, rows)]
    levels = _levels(np.asarray(image.crop(box)) for box in boxes) if is_deep_grey(image) else None
    reduced = Image.new("RGBA", (-(-image.width // factor), -(-image.height // factor)))
    for box in boxes:
        band = _grey_band(image.crop(box), *levels) if levels else image.crop(box)
        reduced.paste(band.convert("RGBA").reduce(factor), (0, box[1] // factor))
    return reduced


def _levels(parts: Iterable[np.ndarray], stretch: bool = False) -> tuple[float, float]:
    """The values to show as black and white, given all of a picture's samples."""
    low, high = 0.0, 0.0
    for values in parts:
        if values.dtype == np.uint8:
            return 0, 255
        is_float = values.dtype.kind == "f"
        finite = values[np.isfinite(values)] if is_float else values
        low, high = min(low, float(finite.min(initial=0))), max(high, float(finite.max(initial=0)))
    if stretch and high > low:
        return low, high
    if is_float or low < 0:
        return low, max(high, 1)
    # Sensors write 10, 12 or 14 bits into 16 without saying so: only the bits in use count.
    return 0, 2 ** max(int(high).bit_length(), 1) - 1


def _eight_bits(values: np.ndarray, black: float, white: float) -> np.ndarray:
    scaled = np.nan_to_num((values.astype(np.float64) - black) * (255 / (white - black)))
    return scaled.clip(0, 255).round().astype(np.uint8)


def _grey_band(band: Image.Image, black: float, white: float) -> Image.Image:
    values = np.asarray(band)
    grey = Image.fromarray(_eight_bits(values, black, white))
    if "transparency" in band.info:
        grey.putalpha(Image.fromarray(values != band.info["transparency"]))
    return grey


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
