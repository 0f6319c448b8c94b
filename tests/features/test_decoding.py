import io
import os
import struct
import tracemalloc
import zlib
from datetime import datetime
from pathlib import Path
from unittest import mock

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from skimage import data

from distcat.features import decoding, limits, tones
from distcat.features.decoding import BadImage, NotAnImage, decode, looks_like_image
from tests.pictures import dng, saved, taken, tiff, with_chunk

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.Image", "ignore:::PIL.TiffImagePlugin")

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "JPEG2000", "AVIF")
PHOTO = Image.fromarray(data.astronaut()[:384]).reduce(4)
LARGE = Image.fromarray(data.astronaut()[:384])
TONES = np.asarray(PHOTO) / 255
RAMP = np.tile(np.linspace(0, 1, 64), (16, 1))


def error(pixels, expected):
    return np.abs(pixels.astype(float) - np.asarray(expected)).mean()


FILES = {form: saved(PHOTO, form) for form in FORMATS}


@pytest.mark.parametrize("form", FORMATS)
def test_each_format_is_read_by_content(form):
    picture = decode(FILES[form], 154)
    assert (picture.width, picture.height) == PHOTO.size
    assert error(picture.pixels, PHOTO) < 8


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("share", [0.1, 0.3, 0.6])
def test_a_truncated_file_is_refused_with_a_reason(form, share):
    with pytest.raises(BadImage, match="truncated or damaged"):
        decode(FILES[form][: int(len(FILES[form]) * share)], 154)


@pytest.mark.parametrize("form", FORMATS)
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_gives_a_picture_or_a_reason(form, changes):
    content = bytearray(FILES[form])
    for place, value in changes:
        content[place] = value
    try:
        pixels = decode(bytes(content), 154).pixels
    except (BadImage, NotAnImage) as refusal:
        assert str(refusal)
    else:
        assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"BMW service record, 2019 to 2021",
        b"P1 is the first priority",
        b"\0\0\0\x18ftypmp42\0\0\0\0isommp42",
        b"RIFF\x24\0\0\0WAVEfmt ",
        b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 10 10\n",
    ],
)
def test_other_files_are_not_images(content):
    assert not looks_like_image(content)
    with pytest.raises(NotAnImage):
        decode(content, 154)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_come_upright(form, orientation):
    image = PHOTO.reduce(2)
    exif = image.getexif()
    exif[ExifTags.Base.Orientation] = orientation
    upright = ImageOps.exif_transpose(image)
    picture = decode(saved(image, form, exif=exif), 154)
    assert (picture.width, picture.height) == upright.size
    assert error(picture.pixels, upright) < 10


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("lacking", [1, 2, 20, 400])
def test_a_jpeg_that_is_nearly_whole_is_used_and_its_damage_noted(mode, progressive, lacking):
    whole = saved(LARGE.convert(mode), "JPEG", progressive=progressive)
    picture = decode(whole[:-lacking], 154)
    assert picture.damage.startswith("truncated") and not decode(whole, 154).damage
    assert error(picture.pixels[:340], decode(whole, 154).pixels[:340]) < 1


@pytest.mark.parametrize("progressive", [False, True])
@given(st.floats(0.02, 0.55))
def test_a_jpeg_that_is_mostly_missing_fails(progressive, share):
    whole = saved(LARGE, "JPEG", progressive=progressive)
    with pytest.raises(BadImage, match="truncated or damaged"):
        decode(whole[: int(share * len(whole))], 154)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("kind", "content", "sound"),
    [
        (b"zTXt", b"Comment\0\0" + zlib.compress(bytes(3 << 20)), True),
        (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(bytes(3 << 20)), True),
        (b"iCCP", b"Profile\0\0" + zlib.compress(bytes(3 << 20)), True),
        (b"tEXt", b"Comment\0words", False),
        (b"eXIf", b"II*\0", False),
        (b"pHYs", b"short", True),
    ],
    ids=range(6),
)
def test_no_metadata_loses_a_png(kind, content, sound, last):
    assert error(decode(with_chunk(FILES["PNG"], kind, content, sound=sound, last=last), 154).pixels, PHOTO) == 0


def test_a_bomb_in_the_metadata_is_not_unpacked():
    content = with_chunk(FILES["PNG"], b"zTXt", b"Comment\0\0" + zlib.compress(bytes(50 << 20), 1))
    tracemalloc.start()
    try:
        assert error(decode(content, 154).pixels, PHOTO) == 0
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def banded(count, kind):
    bands = np.dstack([PHOTO, np.zeros((*TONES.shape[:2], count - 3), np.uint8)]).astype(kind)
    return bands * (1 if kind == np.uint8 else 12)


TWELVE_BITS = (TONES * 4095).round().astype(np.uint16)
DEEP = {
    "4 bands": tiff(banded(4, np.uint16), photometric="minisblack", planarconfig="contig"),
    "RGB and infrared": tiff(banded(4, np.uint8), photometric="rgb", extrasamples=["unspecified"]),
    "13 planes": tiff(banded(13, np.int16).transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"),
    "3 unnamed bands": tiff(banded(3, np.uint8), photometric="minisblack", planarconfig="contig"),
    "float": tiff(TONES.astype(np.float32), photometric="rgb"),
    "half float": tiff(TONES.astype(np.float16), photometric="rgb"),
    "double, tiled": tiff(TONES, photometric="rgb", tile=(32, 32), bigtiff=True),
    "16 bits": tiff((TONES * 65535).astype(np.uint16), byteorder=">"),
    "12 in 16, LZW": tiff(TWELVE_BITS, compression="lzw"),
    "12 in 16, opaque": tiff(np.dstack([TWELVE_BITS, np.full(TONES.shape[:2], 65535, np.uint16)])),
    "12 in 16, PNG": imagecodecs.png_encode(TWELVE_BITS),
    "12 in 16, PPM": b"P6 128 96 65535\n" + TWELVE_BITS.astype(">u2").tobytes(),
    "12 in 16, JPEG 2000": imagecodecs.jpeg2k_encode(TWELVE_BITS),
    "12 in 16, JPEG XL": imagecodecs.jpegxl_encode(TWELVE_BITS, lossless=True, effort=1),
    "JPEG XL": imagecodecs.jpegxl_encode(np.asarray(PHOTO), lossless=True, effort=1, usecontainer=True),
}


@pytest.mark.parametrize("kind", DEEP)
def test_deep_colour_and_many_bands_show_the_picture(kind):
    picture = decode(bytes(DEEP[kind]), 154)
    assert error(picture.pixels, PHOTO) < 1
    assert not picture.is_plain


def test_deep_colour_comes_upright():
    picture = decode(tiff(TWELVE_BITS, extratags=[(274, "H", 1, 6)]), 154)
    assert (picture.width, picture.height) == (96, 128)
    assert error(picture.pixels, PHOTO.rotate(-90, expand=True)) < 1


@given(st.integers(1, 700), st.sampled_from([8, 64, 99, 600]), st.booleans())
def test_a_jpeg_xl_is_measured_before_it_is_unpacked(width, height, container):
    content = bytes(imagecodecs.jpegxl_encode(np.zeros((height, width), np.uint8), effort=1, usecontainer=container))
    with mock.patch.object(limits, "MAX_PIXELS", width * height):
        assert decode(content, 154).width == width
    with mock.patch.object(limits, "MAX_PIXELS", width * height - 1), pytest.raises(BadImage, match="limit"):
        decode(content, 154)


def test_many_bands_count_against_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SAMPLE_BYTES", 128 * 96 * 25)
    with pytest.raises(BadImage, match="GB of samples"):
        decode(DEEP["13 planes"], 154)


@pytest.mark.parametrize(("orientation", "turn"), [(1, 0), (3, 180), (6, -90), (8, 90)])
@pytest.mark.parametrize("preview", [None, ImageOps.invert(LARGE).resize((384, 288))], ids=["small", "large"])
def test_a_raw_file_gives_its_preview_only_if_that_is_large_enough(orientation, turn, preview):
    picture, expected = decode(dng(LARGE, preview, orientation), 154), (preview or LARGE).rotate(turn, expand=True)
    assert picture.is_raw
    assert (picture.width, picture.height) == LARGE.rotate(turn, expand=True).size
    assert error(picture.pixels, expected) < (1 if preview else 15)


def test_a_damaged_raw_file_is_not_taken_for_its_thumbnail():
    with pytest.raises(BadImage, match="raw file"):
        decode(dng(LARGE)[:30_000], 154)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "AVIF"])
@pytest.mark.parametrize(
    ("text", "time"),
    [("2020:01:02 03:04:05", datetime(2020, 1, 2, 3, 4, 5)), ("0000:00:00 00:00:00", None), ("    :  :  ", None)],
)
def test_the_time_is_the_cameras(form, text, time):
    assert decode(saved(PHOTO, form, exif=taken(text)), 154).time == time


def test_broken_metadata_does_not_lose_the_picture():
    assert error(decode(saved(PHOTO, exif=b"Exif\0\0not a directory"), 154).pixels, PHOTO) == 0


@pytest.mark.parametrize(
    ("values", "form"),
    [
        ((RAMP * 65535).astype(np.uint16), "PNG"),
        ((RAMP * 65535).astype(np.uint16), "PPM"),
        ((RAMP * 65535).astype(">u2"), "TIFF"),
        ((RAMP * 4095).astype(np.uint16), "TIFF"),
        ((RAMP * 2000 - 1000).astype(np.int32), "TIFF"),
        (RAMP.astype(np.float32), "TIFF"),
        ((RAMP * 900).astype(np.float32), "TIFF"),
        (np.where(RAMP == 0, np.nan, RAMP).astype(np.float32), "TIFF"),
    ],
)
def test_deep_grey_keeps_its_tones(values, form):
    assert error(decode(saved(Image.fromarray(values), form), 154).pixels[..., 1], RAMP * 255) < 1


@pytest.mark.parametrize(("mode", "form"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF")])
def test_other_colour_models_become_rgb(mode, form):
    assert error(decode(saved(PHOTO.convert(mode), form), 154).pixels, PHOTO) < 8


def test_a_palette_gives_its_colours():
    image = PHOTO.quantize(16)
    assert error(decode(saved(image), 154).pixels, image.convert("RGB")) == 0


@pytest.mark.parametrize(("ink", "backdrop"), [(0, 255), (255, 64)])
@pytest.mark.parametrize(("mode", "form"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "GIF")])
def test_a_logo_on_transparency_stays_visible(ink, backdrop, mode, form):
    logo = Image.new("RGBA", (40, 40), (ink, ink, ink, 0))
    logo.paste((ink, ink, ink, 255), (10, 10, 30, 30))
    pixels = decode(saved(logo.convert(mode), form), 154).pixels
    assert (pixels[20, 20, 0], pixels[0, 0, 0]) == (ink, backdrop)


def test_converting_in_bands_changes_nothing(monkeypatch):
    content = saved(PHOTO.resize((701, 533)).convert("P"), compress_level=0)
    whole = decode(content, 154).pixels
    monkeypatch.setattr(tones, "BAND_PIXELS", 10_000)
    assert np.array_equal(decode(content, 154).pixels, whole)


@given(st.integers(1, 2200), st.integers(1, 2200), st.sampled_from([98, 320, 518]))
def test_reducing_keeps_enough_pixels_and_the_shape(width, height, side):
    picture = decode(saved(Image.new("L", (width, height)), "JPEG"), side)
    rows, columns, _ = picture.pixels.shape
    wanted = max(side, decoding.MIN_SIDE)
    assert (picture.width, picture.height) == (width, height)
    assert min(width, height, wanted) <= min(rows, columns) <= min(width, height, 2 * wanted)
    assert abs(columns * height - rows * width) <= max(width, height)
    assert max(Image.open(io.BytesIO(picture.thumbnail)).size) == min(max(width, height), 128)


def test_a_panorama_is_bounded():
    rows, columns, _ = decode(saved(Image.new("L", (60_000, 40)), "JPEG"), 154).pixels.shape
    assert (rows, 2048 < columns <= 4096) == (3, True)


def test_a_thumbnail_carries_no_metadata():
    assert b"private" not in decode(saved(PHOTO, "JPEG", comment="private"), 154).thumbnail


@pytest.mark.parametrize(
    ("size", "reason"), [((16384, 12288), "truncated"), ((15000, 15000), "210 megapixels"), ((10**5,) * 2, "210 mega")]
)
def test_the_pixel_limit_is_judged_from_the_header(size, reason):
    content = saved(Image.new("1", (8, 8)))
    header = b"IHDR" + struct.pack(">II", *size) + content[24:29]
    with pytest.raises(BadImage, match=reason):
        decode(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:45], 154)


@pytest.mark.skipif("DISTCAT_DATA" not in os.environ, reason="needs the sample files in $DISTCAT_DATA")
def test_every_sample_file_is_read():
    paths = [path for path in Path(os.environ["DISTCAT_DATA"]).glob("formats/*/*") if path.suffix not in ("", ".txt")]
    pictures = {path.name: decode(path.read_bytes(), 154) for path in paths if path.suffix != ".README"}
    assert {Path(name).suffix for name in pictures} <= decoding.IMAGE_SUFFIXES
    for name in ("Landscape_3.jpg", "Landscape_5.jpg", "Landscape_6.jpg"):
        assert error(pictures[name].pixels, pictures["Landscape_1.jpg"].pixels) < 5
    for name in ("12in16bit.tif", "16bit.cropped.jp2", "zPug_3.heic"):
        assert pictures[name].pixels.max() > 128
