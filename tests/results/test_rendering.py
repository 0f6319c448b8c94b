import io
from datetime import datetime

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

from distcat.features.decoding import decode
from distcat.results.rendering import rendered
from tests.pictures import dng, saved, taken, tiff, with_chunk

READ_BY_IMAGEFOLDER = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


@pytest.mark.parametrize("copy", [False, True])
def test_every_picture_reaches_an_imagefolder_looking_as_it_should(sort, photos, tmp_path, copy):
    picture = Image.open(photos / "astronaut/0-0.jpg").resize((200, 150))
    pixels, grey = np.asarray(picture), picture.convert("L")
    files = {
        "raw.DNG": dng(picture),
        "grey.png": saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)),
        "deep.tif": tiff(pixels.astype(np.uint16) * 16),
        "float.tif": tiff(pixels / np.float32(255), photometric="rgb"),
        "cut.jpg": saved(picture, "JPEG")[:-2],
        "checksum.png": with_chunk(saved(picture), b"tEXt", b"a\0b", sound=False),
        "new.jxl": imagecodecs.jpegxl_encode(pixels, effort=1),
        "plain.png": saved(picture),
    }
    (odd := tmp_path / "odd").mkdir()
    for name, content in files.items():
        (odd / name).write_bytes(content)
    run, out = sort(odd, tmp_path / "run", 1, {"dedupe.copies": "exact"}), tmp_path / "out"
    for _ in range(2):
        assert run.export(out, copy=copy)["images"] == len(files)
    read = [file for file in out.glob("*/*") if file.suffix.lower() in READ_BY_IMAGEFOLDER]
    assert len(read) == len(files)
    for file in read:
        expected = np.asarray(grey.convert("RGB") if file.name.startswith("grey") else picture, float)
        assert np.abs(np.asarray(Image.open(file).convert("RGB")) - expected).mean() < 15, file.name
    assert [file.read_bytes() for file in out.glob("*/raw*.DNG")] == [files["raw.DNG"]]
    assert [file.read_bytes() for file in out.glob("*/plain*")] == [files["plain.png"]]
    assert next(out.glob("*/plain*")).is_symlink() != copy


@pytest.mark.parametrize("form", ["AVIF", "JPEG", "PNG"])
def test_a_converted_picture_keeps_its_profile_and_time_and_is_turned_once(form):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    (exif := Image.Exif()).load(taken("2020:01:02 03:04:05"))
    exif[0x0112] = 6
    content = rendered(saved(Image.new("RGB", (60, 40), "red"), form, icc_profile=profile, exif=exif.tobytes()))[1]
    picture = decode(content, 0)
    assert (picture.width, picture.height, picture.time) == (40, 60, datetime(2020, 1, 2, 3, 4, 5))
    assert Image.open(io.BytesIO(content)).info["icc_profile"] == profile


def test_a_profile_of_other_colours_is_left_behind():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    content = rendered(saved(Image.new("CMYK", (60, 40)), "TIFF", icc_profile=profile))[1]
    assert "icc_profile" not in Image.open(io.BytesIO(content)).info
