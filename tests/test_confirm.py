import random

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from skimage import data

from benchmarks.duplicates import ALTERATIONS, altered, invoice, jpeg
from distcat.features.confirm import confirm
from distcat.features.decoding import decode
from distcat.features.fingerprint import fingerprint
from distcat.methods.alignment import UNMOVED
from distcat.methods.duplicates import KEEP_EITHER, Verdict, copy_placement
from distcat.methods.provenance import gains
from tests.pictures import dng, paged, resaved, saved, taken, tiff

PHOTO, OTHER, THIRD = (
    Image.fromarray(pixels).resize((320, 240)) for pixels in (data.coffee(), data.chelsea(), data.astronaut())
)
ORIGINAL = jpeg(PHOTO, 95)
DEEP = np.asarray(PHOTO).astype(np.uint16) * 257


def verdict(first, second):
    """With the thumbnails' placement where they give one, but never on their word."""
    proofs = (fingerprint(decode(content, 154).pixels)[1] for content in (first, second))
    return confirm(first, second, *(copy_placement(*proofs) or (0, UNMOVED)))


def keeps(original, copy):
    return (verdict(original, copy), verdict(copy, original)) == (Verdict.KEEP_FIRST, Verdict.KEEP_SECOND)


def both_stay(first, second):
    return not (verdict(first, second) | verdict(second, first)) & KEEP_EITHER


def remade(change, form="JPEG", **options):
    return saved(change(Image.fromarray(decode(ORIGINAL, 999).pixels)), form, **options)


@pytest.mark.parametrize("how", ALTERATIONS)
@pytest.mark.parametrize("seed", range(2))
def test_an_altered_copy_gives_way_to_its_original(how, seed):
    assert keeps(ORIGINAL, altered(Image.fromarray(decode(ORIGINAL, 999).pixels), how, random.Random(seed)))


LARGER = {
    "enlarged, quality 30": remade(lambda image: image.resize((640, 480)), quality=30),
    "enlarged, quality 95": remade(lambda image: image.resize((480, 360), Image.Resampling.BILINEAR), quality=95),
    "enlarged, lossless": remade(lambda image: image.resize((640, 480), Image.Resampling.LANCZOS), "PNG"),
    "an enlarged crop": remade(lambda image: image.crop((16, 12, 304, 228)).resize((400, 300)), quality=75),
    "quality 30 as PNG": resaved(resaved(ORIGINAL, "JPEG", quality=30)),
    "quality 30 as quality 100": resaved(resaved(ORIGINAL, "JPEG", quality=30), "JPEG", quality=100),
    "as BMP": resaved(ORIGINAL, "BMP"),
    "without its end marker": ORIGINAL[:-2],
}


@pytest.mark.parametrize("copy", LARGER)
def test_more_pixels_or_bytes_do_not_make_a_copy_the_one_to_keep(copy):
    assert keeps(ORIGINAL, LARGER[copy])


@pytest.mark.parametrize("quality", [50, 75, 95])
def test_a_large_picture_is_kept_over_a_cleaner_reduction(quality):
    large = Image.fromarray(data.coffee())
    assert keeps(jpeg(large, quality), saved(large.reduce(2)))


def scaled(image, *scales):
    for scale in scales:
        image = image.resize((round(320 * scale), round(240 * scale)), Image.Resampling.LANCZOS)
    return image


SOFTER = {
    "halved and enlarged back": remade(lambda image: scaled(image, 0.5, 1), quality=100),
    "halved and enlarged further": remade(lambda image: scaled(image, 0.5, 2)),
    "reduced a little and enlarged": remade(lambda image: scaled(image, 2 / 3, 1.5), "PNG"),
    "blurred": remade(lambda image: image.filter(ImageFilter.GaussianBlur(0.6)), quality=100),
    "blurred and turned": remade(
        lambda image: image.filter(ImageFilter.GaussianBlur(0.6)).rotate(90, expand=True), quality=100
    ),
}


@pytest.mark.parametrize("copy", SOFTER)
@pytest.mark.parametrize(
    "sharp",
    [ORIGINAL, resaved(ORIGINAL), remade(lambda image: image.crop((8, 8, 312, 232)))],
    ids=["JPEG", "PNG", "crop"],
)
def test_a_softer_copy_never_replaces_a_sharp_one(sharp, copy):
    assert not verdict(SOFTER[copy], sharp) & Verdict.KEEP_FIRST
    assert not verdict(sharp, SOFTER[copy]) & Verdict.KEEP_SECOND


def test_a_sharpened_and_more_compressed_copy_does_not_replace_its_original():
    sharpened = remade(lambda image: image.filter(ImageFilter.UnsharpMask(0.7, 50, 0)), quality=85)
    assert verdict(ORIGINAL, sharpened) == Verdict.VERSIONS


@pytest.mark.parametrize("quality", [55, 60, 65])
def test_coefficients_that_a_second_saving_rounds_up_are_no_detail(quality):
    first = jpeg(PHOTO, 75)
    assert verdict(first, resaved(first, "JPEG", quality=quality)) & Verdict.KEEP_FIRST


def test_noise_is_no_detail():
    noisy = np.asarray(PHOTO) + np.random.default_rng(0).normal(0, 8, (240, 320, 1))
    assert max(gains(Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), PHOTO, UNMOVED)) < 1.02


@pytest.mark.parametrize("factor", [2, 9])
def test_a_large_picture_is_no_softer_than_its_reduction(factor):
    large = Image.fromarray(data.coffee())
    small = large.resize((600 // factor, 400 // factor), Image.Resampling.LANCZOS)
    assert gains(small, large, UNMOVED)[0] == pytest.approx(1, abs=0.05)


def test_a_sharp_crop_and_a_small_whole_each_have_what_the_other_lacks():
    large = Image.fromarray(data.coffee())
    assert verdict(jpeg(large.reduce(2)), jpeg(large.crop((20, 16, 580, 384)))) == Verdict.VERSIONS


def test_a_camera_that_moved_by_a_few_pixels_took_another_picture():
    large = Image.fromarray(data.coffee()).resize((1800, 1200))
    assert both_stay(jpeg(large.crop((0, 0, 1790, 1200))), jpeg(large.crop((4, 0, 1794, 1200))))


@given(st.permutations("0123456789"), st.sampled_from([1, 0.8, 0.6]), st.integers(50, 95))
def test_one_other_digit_makes_another_document(digits, scale, quality):
    first, second = (invoice(f"1023{digit}").crop((0, 150, 640, 500)) for digit in digits[:2])
    size = round(640 * scale), round(350 * scale)
    assert confirm(jpeg(first), jpeg(second.resize(size), quality), 0, UNMOVED) == Verdict.DIFFERENT
    assert confirm(jpeg(first), jpeg(first.resize(size), quality), 0, UNMOVED) & KEEP_EITHER


@given(st.integers(0, 1194), st.integers(0, 294))
def test_a_small_mark_anywhere_is_content(x, y):
    marked = np.array(large := PHOTO.resize((1200, 300)))
    marked[y : y + 6, x : x + 6] ^= 128
    assert confirm(jpeg(large), jpeg(Image.fromarray(marked), 80), 0, UNMOVED) == Verdict.DIFFERENT


@pytest.mark.parametrize("form", ["TIFF", "GIF", "PNG", "WEBP", "AVIF"])
def test_every_page_counts(form):
    document = paged([PHOTO, OTHER], form)
    for pages in [PHOTO, THIRD], [PHOTO], [PHOTO, OTHER, THIRD]:
        assert both_stay(document, paged(pages, form))
    assert verdict(document, document + b"\0") == KEEP_EITHER


def test_a_reduced_document_with_all_its_pages_is_a_copy():
    pages = [PHOTO, Image.new("RGB", PHOTO.size, "white"), OTHER]
    assert keeps(paged(pages, "TIFF"), paged([page.resize((240, 180)) for page in pages], "TIFF"))


def test_files_whose_later_frames_cannot_be_compared_stay():
    animations = [imagecodecs.jpegxl_encode(np.stack([PHOTO, last]), effort=1) for last in (OTHER, THIRD)]
    assert verdict(*animations) == Verdict.VERSIONS
    whole = paged([PHOTO, OTHER], "GIF")
    assert verdict(whole, whole[:-5000]) == Verdict.VERSIONS


def test_a_raw_file_is_only_ever_a_version():
    raw = dng(PHOTO, preview=PHOTO)
    assert verdict(raw, jpeg(PHOTO)) == verdict(saved(PHOTO.resize((640, 480))), raw) == Verdict.VERSIONS


HOLDING_MORE = {
    "16 bits": lambda other: tiff(DEEP ^ other),
    "a fourth band": lambda other: tiff(np.dstack([PHOTO, np.full((240, 320), other, np.uint8)]), extrasamples=[0]),
    "a film": lambda other: jpeg(PHOTO, 100) + b"\0\0\0\x18ftypmp42" + bytes([other + 1]) * 5000,
    "a second view": lambda other: saved(PHOTO, "MPO", save_all=True, append_images=[[OTHER, THIRD][other]]),
}


@pytest.mark.parametrize("more", HOLDING_MORE)
def test_what_the_picture_does_not_show_is_not_lost(more):
    first, second = map(HOLDING_MORE[more], (0, 1))
    assert both_stay(first, second)
    assert not verdict(saved(PHOTO), first) & Verdict.KEEP_FIRST
    assert keeps(first, jpeg(PHOTO.resize((240, 180))))


def test_transparency_is_content():
    logo = PHOTO.convert("RGBA")
    logo.paste((255, 255, 255, 0), (0, 0, 100, 100))
    assert keeps(saved(logo), saved(logo.convert("RGB")))
    other = logo.copy()
    other.paste((255, 255, 255, 255), (0, 0, 20, 20))
    assert both_stay(saved(logo), saved(other))


def test_masks_of_class_numbers_differ_by_one_level():
    masks = [Image.new("L", (200, 200)) for _ in range(2)]
    for number, mask in enumerate(masks, 1):
        ImageDraw.Draw(mask).ellipse((50, 50, 150, 150), number)
    assert both_stay(saved(masks[0]), saved(masks[1]))
    assert both_stay(saved(masks[0]), saved(masks[1].resize((100, 100), Image.Resampling.NEAREST)))


def test_between_lossless_files_one_changed_pixel_is_an_edit():
    pixels = np.array(PHOTO)
    pixels[9, 9] ^= 4
    assert both_stay(saved(PHOTO), saved(Image.fromarray(pixels)))


def test_a_slightly_brighter_picture_is_no_copy():
    assert both_stay(ORIGINAL, jpeg(ImageEnhance.Brightness(PHOTO).enhance(1.04)))


def test_two_exposures_stay_and_a_copy_without_its_date_goes():
    first, second = (saved(PHOTO, "JPEG", exif=taken(f"2020:01:02 03:04:0{second}")) for second in (5, 6))
    assert both_stay(first, second)
    assert keeps(first, saved(PHOTO, "JPEG", comment="longer than the date" * 20))


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "AVIF"])
def test_frames_of_a_burst_differ_in_their_part_of_a_second(form):
    def frame(subsecond):
        return saved(PHOTO, form, exif=taken("2020:01:02 03:04:05", subsecond))

    assert both_stay(frame("10"), frame("60"))
    assert both_stay(frame("00"), frame("05"))
    assert verdict(frame("5"), frame("500 ")) == KEEP_EITHER
    assert keeps(frame("10"), frame(None))
    assert keeps(frame("10"), frame("  "))


def test_a_time_is_not_given_up_for_more_pixels():
    small, time = PHOTO.resize((240, 180)), "2020:01:02 03:04:05"
    assert verdict(saved(small, "JPEG", exif=taken(time)), ORIGINAL) == Verdict.VERSIONS
    assert both_stay(saved(small, "JPEG", exif=taken(time, "10")), saved(PHOTO, "JPEG", exif=taken(time)))


def test_a_whole_file_is_not_given_up_for_a_damaged_one_with_a_time():
    assert both_stay(saved(PHOTO, "JPEG", exif=taken("2020:01:02 03:04:05"))[:-2], saved(PHOTO, "JPEG"))


@pytest.mark.parametrize("form", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animations_timing_is_content(form):
    fast = paged([PHOTO, OTHER], form, duration=[50, 50])
    for durations in [2000, 50], [50, 2000]:
        assert verdict(fast, paged([PHOTO, OTHER], form, duration=durations)) == Verdict.VERSIONS
    assert verdict(fast, fast + b"\0") == KEEP_EITHER


def test_a_still_has_no_timing():
    assert verdict(saved(PHOTO, "GIF", duration=50), saved(PHOTO, "GIF", duration=2000)) == KEEP_EITHER
