import random
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from benchmarks.duplicates import ALTERATIONS, altered, filled_form, frames, jpeg
from distcat.features.decoding import decode
from distcat.features.fingerprint import fingerprint
from distcat.methods.descriptors import unit_vectors
from distcat.methods.duplicates import CANDIDATES, MIN_SIMILARITY, group_copies, same_picture
from distcat.stages.dedupe import _tiles
from distcat.storage.outputs import SHARD_ROWS

PHOTOS = [Image.fromarray(pixels) for pixels in (data.astronaut(), data.coffee(), data.chelsea(), data.rocket())]


def printed(image):
    return fingerprint(decode(image if isinstance(image, bytes) else jpeg(image), 154).pixels)


def same(a, b):
    return same_picture(printed(a)[1], printed(b)[1])


def similarity(a, b):
    first, second = unit_vectors(np.stack([printed(a)[0], printed(b)[0]]), binary=False)
    return first @ second


@pytest.mark.parametrize("how", ALTERATIONS)
@pytest.mark.parametrize("number", range(len(PHOTOS)))
def test_an_altered_copy_is_a_candidate_and_is_confirmed(how, number):
    photo = PHOTOS[number]
    copy = altered(photo, how, random.Random(number))
    assert similarity(photo, copy) > MIN_SIMILARITY
    assert same(photo, copy)
    assert same(copy, photo)


def test_other_photographs_are_not_even_candidates():
    for a, b in combinations(PHOTOS, 2):
        assert similarity(a, b) < MIN_SIMILARITY
        assert not same(a, b)


@pytest.mark.parametrize("turn", [1, 2, 3])
def test_a_quarter_turn_keeps_the_signature(turn):
    assert similarity(PHOTOS[1], PHOTOS[1].rotate(90 * turn, expand=True)) > 0.99


@pytest.mark.parametrize("pan", [False, True])
@pytest.mark.parametrize("photo", PHOTOS)
def test_frames_of_a_moving_scene_are_not_copies(photo, pan):
    assert not same(*frames(photo, pan=pan, count=2))


def test_a_drum_turned_by_two_degrees_is_not_a_copy():
    label = np.asarray(PHOTOS[0].resize((1800, 128)))
    angles = np.degrees(np.arcsin(np.linspace(-1, 1, 128))) + 90
    views = [np.pad(label[:, ((angles + turn) * 5).astype(int)], ((8, 8), (8, 8), (0, 0))) for turn in (0, 2)]
    assert not same(*map(Image.fromarray, views))


def test_a_form_filled_in_differently_is_not_a_copy_but_a_resized_one_is():
    draw = random.Random(0)
    form = filled_form(draw, fields=1)
    assert not same(form, filled_form(draw, fields=1))
    assert same(form, altered(form, "resized", draw))


def test_pages_of_small_print_are_not_copies():
    draw, pages = random.Random(0), [Image.new("RGB", (700, 990), "white") for _ in range(2)]
    for page in pages:
        lines = ["".join(draw.choices("etaoinshrd  ", k=130)) for _ in range(64)]
        ImageDraw.Draw(page).text((50, 50), "\n".join(lines), "black", ImageFont.load_default(9))
    assert not same(*pages)


def test_another_colour_or_a_mirror_image_is_not_a_copy():
    photo = PHOTOS[1]
    assert not same(photo, photo.convert("L"))
    assert not same(photo, photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT))


@given(st.integers(1, 400), st.integers(1, 400), st.integers(0, 255))
def test_a_blank_image_has_nothing_to_compare(height, width, level):
    assert not fingerprint(np.full((height, width, 3), level, np.uint8))[0].any()


@given(st.lists(st.tuples(*[st.sampled_from([1, 2, 11, 13, 40, 900])] * 2), min_size=2, max_size=2))
def test_any_two_shapes_get_one_verdict_in_either_order(sizes):
    a, b = (fingerprint(np.asarray(PHOTOS[0].resize(size)))[1] for size in sizes)
    assert same_picture(a, b) == same_picture(b, a)


def grouped(candidates, verdicts, quality):
    """The groups, and how many further pairs were checked, given an (n, n) table of verdicts."""
    asked = []

    def check(pairs):
        asked.append(len(pairs))
        return verdicts[tuple(pairs.T)]

    return group_copies(candidates, verdicts[tuple(candidates.T)], check, quality), sum(asked)


def nearest(points):
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    neighbours = np.argsort(distances, axis=1)[:, 1 : CANDIDATES + 1]
    return np.column_stack([np.repeat(np.arange(len(points)), neighbours.shape[1]), neighbours.ravel()]), distances


@given(st.integers(1, 80), st.floats(0, 1), st.integers(0, 1000))
def test_every_copy_is_confirmed_against_a_better_one_that_is_kept(n, reach, seed):
    generator = np.random.default_rng(seed)
    candidates, distances = nearest(generator.random((n, 1)))
    verdicts, quality = distances <= reach, generator.permutation(n)
    best, _ = grouped(candidates, verdicts, quality)
    assert verdicts[np.arange(n), best].all()
    assert np.array_equal(best[best], best)
    assert (quality[best] >= quality).all()
    kept = candidates[(best[candidates] == candidates).all(axis=1)]
    assert not verdicts[tuple(kept.T)].any()


def test_500_copies_in_separate_crowds_end_as_one_group():
    generator = np.random.default_rng(0)
    candidates, _ = nearest(generator.random((500, 4)) + 100 * generator.integers(0, 10, (500, 1)))
    quality = generator.permutation(500)
    best, checks = grouped(candidates, np.ones((500, 500), bool), quality)
    assert (best == quality.argmax()).all()
    assert checks < 10 * 500


def test_500_crops_that_match_only_their_original_end_as_one_group():
    candidates, _ = nearest(np.random.default_rng(0).random((500, 4)))
    verdicts = np.zeros((500, 500), bool)
    verdicts[499] = verdicts[:, 499] = True
    best, checks = grouped(candidates, verdicts, np.arange(500))
    assert (best == 499).all()
    assert checks < 500


def test_without_copies_nothing_more_is_checked():
    candidates, _ = nearest(np.random.default_rng(0).random((100, 4)))
    best, checks = grouped(candidates, np.zeros((100, 100), bool), np.arange(100))
    assert (best.tolist(), checks) == (list(range(100)), 0)


def test_each_pair_is_checked_once_and_shares_its_reading_with_others():
    pairs = np.unique(np.sort(np.random.default_rng(0).integers(100_000, size=(200_000, 2))), axis=0)
    batches = [pairs[places] for places in _tiles(pairs)]
    assert np.array_equal(np.unique(np.concatenate(batches), axis=0), pairs)
    assert sum(map(len, batches)) == len(pairs)
    assert sum(len(np.unique(batch // SHARD_ROWS)) for batch in batches) < len(pairs) / 10
