"""A picture that ImageFolder would pass over, refuse or show wrongly, as an 8-bit file that it reads."""

import io

from PIL import ExifTags, Image

from distcat.features.decoding import FULL_SIZE, Frame, decode, shown

_LOSSLESS = b"GIF8", b"\x89PNG", b"II", b"MM", b"P"  # GIF, PNG, TIFF and PNM


def rendered(data: bytes) -> tuple[str, bytes]:
    """Pillow's name of the format, and the file: PNG for a lossless original, and JPEG for any other."""
    frame, image = shown(data, FULL_SIZE)
    kind = "PNG" if data.startswith(_LOSSLESS) and not frame.is_raw else "JPEG"
    metadata = {"icc_profile": _profile(frame), "exif": _exif(frame)}
    image.info = {}  # or the original's comment and transparent colour are saved with it
    image.save(file := io.BytesIO(), kind, quality=95, **metadata)
    return kind, file.getvalue()


def _profile(frame: Frame) -> bytes | None:
    """An RGB profile was not applied, and so still describes the pixels."""
    profile = frame.image.info.get("icc_profile")
    is_rgb = isinstance(profile, bytes) and profile[16:20] == b"RGB " and frame.image.mode in ("RGB", "RGBA", "P")
    return profile if is_rgb else None


def _exif(frame: Frame) -> bytes:
    """The time alone: other tags, such as the orientation, describe the original's pixels."""
    if frame.time is None:
        return b""
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = frame.time.isoformat(" ", "seconds").replace(
        "-", ":"
    )
    return exif.tobytes()


def needs_rendering(data: bytes) -> bool:
    return not decode(data, 0).is_plain
