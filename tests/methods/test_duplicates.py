import random
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from benchmarks.duplicates import ALTERATIONS, EDITS, altered, edited, filled_form, frames, invoice, jpeg
from distcat.cluster.extraction import PASSES
from distcat.features.decoding import decode
from distcat.features.fingerprint import fingerprint, outline
from distcat.methods import versions
from distcat.methods.descriptors import unit_vectors
from distcat.methods.duplicates import CANDIDATES, FEW, MIN_SIMILARITY, Verdict, copy_placement, group_copies, unpack
from distcat.stages.dedupe import _loads, _tiles
from distcat.storage.chunks import SHARD_ROWS

PHOTOS = [Image.fromarray(pixels) for pixels in (data.astronaut(), data.coffee(), data.chelsea(), data.rocket())]


def printed(image):
    return fingerprint(decode(image if isinstance(image, bytes) else jpeg(image), 154).pixels)


def same(a, b):
    return copy_placement(printed(a)[1], printed(b)[1]) is not None


def similarity(a, b):
    first, second = unit_vectors(np.stack([printed(a)[0], printed(b)[0]]), binary=False)
    return first @ second


@pytest.mark.parametrize("how", ALTERATIONS)
@pytest.mark.parametrize("number", range(len(PHOTOS)))
def test_an_altered_copy_is_a_candidate_and_is_proposed(how, number):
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
def test_pictures_of_any_shape_can_be_compared(sizes):
    a, b = (fingerprint(np.asarray(PHOTOS[0].resize(size)))[1] for size in sizes)
    found = copy_placement(a, b)
    assert found is None or np.isfinite(found[1]).all()
    assert not versions.are_versions(a, printed(PHOTOS[1])[1])
    assert isinstance(versions.are_versions(a, b), bool)


@pytest.mark.parametrize("how", EDITS)
@pytest.mark.parametrize("number", range(3))  # a caption covers most of the rocket's detail
def test_an_edited_picture_is_a_candidate_and_a_version(how, number):
    proofs = [printed(image)[1] for image in (PHOTOS[number], edited(PHOTOS[number], how, random.Random(number)))]
    first, second = unit_vectors(np.stack([outline(unpack(proof)[0]) for proof in proofs]), binary=False)
    assert first @ second > versions.MIN_SIMILARITY
    assert versions.are_versions(*proofs) and versions.are_versions(*proofs[::-1])


def test_other_photographs_views_and_documents_are_not_versions():
    pairs = [*combinations(PHOTOS, 2), frames(PHOTOS[1], pan=True, count=2), (invoice(10230), invoice(98765))]
    assert not any(versions.are_versions(printed(a)[1], printed(b)[1]) for a, b in pairs)


def grouped(candidates, alike, quality, keeps=None):
    """The groups, and how many pairs were confirmed, given (n, n) tables: of thumbnails, and of who may be kept."""
    keeps, confirmed = alike if keeps is None else keeps, []

    def check(pairs):
        first, second = pairs.T
        confirmed.append(alike[first, second].sum())
        kept = keeps[first, second] * Verdict.KEEP_FIRST.value | keeps[second, first] * Verdict.KEEP_SECOND.value
        return alike[first, second] * (kept | Verdict.ALIKE.value)

    screened = candidates, alike[tuple(candidates.T)] * Verdict.ALIKE.value
    return group_copies((candidates[:0], np.zeros(0, int)), screened, check, quality).best, sum(confirmed)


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
    assert checks < 3 * 500


def test_500_crops_that_match_only_their_original_end_as_one_group():
    candidates, _ = nearest(np.random.default_rng(0).random((500, 4)))
    verdicts = np.zeros((500, 500), bool)
    verdicts[499] = verdicts[:, 499] = True
    best, checks = grouped(candidates, verdicts, np.arange(500))
    assert (best == 499).all()
    assert checks < 2 * 500


@given(st.integers(2, 30), st.floats(0, 1), st.integers(0, 1000))
def test_whatever_the_verdicts_a_file_goes_only_for_a_kept_one_that_may_stand_for_it(n, share, seed):
    generator = np.random.default_rng(seed)
    keeps = (generator.random((n, n)) < share) | np.eye(n, dtype=bool)
    best, _ = grouped(nearest(generator.random((n, 2)))[0], np.ones((n, n), bool), generator.permutation(n), keeps)
    assert keeps[best, np.arange(n)].all()
    assert np.array_equal(best[best], best)


@given(st.integers(0, 1000))
def test_the_source_is_kept_though_every_copy_looks_better_than_what_it_was_made_from(seed):
    generator = np.random.default_rng(seed)
    candidates, generation = nearest(generator.random((60, 4)))[0], generator.permutation(60)
    best, checks = grouped(candidates, np.ones((60, 60), bool), generation, generation[:, None] <= generation)
    assert (best == generation.argmin()).all()
    assert checks < 12 * 60


def test_equally_good_copies_whose_verdicts_form_a_circle_leave_one_group():
    keeps = np.eye(30, dtype=bool)
    keeps[:3] = True
    keeps[[1, 2, 0], [0, 1, 2]] = False
    best, _ = grouped(nearest(np.arange(30)[:, None])[0], np.ones((30, 30), bool), np.arange(30)[::-1], keeps)
    assert np.bincount(best).max() == 29


def test_look_alikes_cost_a_few_confirmations_each():
    candidates, _ = nearest(np.random.default_rng(0).random((500, 4)))
    best, checks = grouped(candidates, np.ones((500, 500), bool), np.arange(500), np.eye(500, dtype=bool))
    assert (best.tolist(), checks <= 500 * (CANDIDATES + 1)) == (list(range(500)), True)


def test_a_copy_is_found_among_a_few_look_alikes_that_crowd_it_out():
    keeps = np.eye(FEW, dtype=bool)
    keeps[0, FEW - 2] = True
    best, _ = grouped(nearest(np.arange(FEW)[:, None])[0], np.ones((FEW, FEW), bool), np.arange(FEW), keeps)
    assert best[FEW - 2] == 0


def test_a_compressed_tar_is_read_a_few_times_however_many_copies_it_holds():
    files = pd.DataFrame({"row": range(4000), "width": 4000, "height": 3000, "size": 10**6, "container": ""})
    files.loc[2000:, "container"] = "photos.tar.gz"
    batches = _loads(files)
    assert sorted(np.concatenate(batches)) == list(range(2000))
    assert sum(batch.max() >= 1000 for batch in batches) <= PASSES
    assert max(len(batch) for batch in batches if batch.max() < 1000) <= 5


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
