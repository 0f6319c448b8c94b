"""How large a picture may be. Each decoder asks before it unpacks anything."""

from PIL import Image

MAX_PIXELS = 210_000_000  # phones' "200 megapixel" sensors give up to 201.4 million
MAX_SAMPLE_BYTES = 6 * MAX_PIXELS  # as much as 16-bit colour takes
TOO_MANY_PIXELS = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"

Image.MAX_IMAGE_PIXELS = MAX_PIXELS


class TooLarge(Exception):
    """The message is the reason given to users."""


def check_size(width: int, height: int, pixel_bytes: int = 4) -> None:
    if width * height > MAX_PIXELS:
        raise TooLarge(TOO_MANY_PIXELS)
    if width * height * pixel_bytes > MAX_SAMPLE_BYTES:
        raise TooLarge(f"larger than the limit of {MAX_SAMPLE_BYTES / 10**9:g} GB of samples")
