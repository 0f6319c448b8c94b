"""Naming and classifying, on planted groups whose words are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat.methods.classes import classify, worth_a_look
from distcat.methods.coverage import medoids
from distcat.methods.evidence import Classes, Weigher
from distcat.methods.graph import Matches
from distcat.methods.groups import unit_rows
from distcat.methods.naming import Vocabulary, suggest
from distcat.methods.neighbours import nearest
from distcat.methods.regression import fit_kernel_ridge

GROUPS, EACH, WIDTH = 12, 30, 64
TRUTH = np.arange(GROUPS * EACH) % GROUPS
WORDS = np.eye(WIDTH, dtype=np.float32)  # Word g says what group g shows.


def scattered(seed, noise):
    return unit_rows(
        WORDS[TRUTH] + np.random.default_rng(seed).normal(0, noise, (len(TRUTH), WIDTH)).astype(np.float32)
    )


VECTORS = scattered(0, 0.1)
MULTIMODAL = 0.12 * scattered(1, 0.15)  # The model's cosines are about this small.
NUMBERS = np.arange(len(TRUTH))
MATCHES = Matches(*nearest(VECTORS, NUMBERS, [(NUMBERS, VECTORS)], 20), None)


def judged(texts=WORDS[:0], examples=NUMBERS[:0], labels=None, multimodal=MULTIMODAL):
    labels = TRUTH[examples] if labels is None else np.array(labels)
    classes = Classes(max(len(texts), labels.max(initial=-1) + 1), texts, WORDS, VECTORS[examples], labels)
    multimodal = multimodal if len(texts) else None
    known = np.full(len(TRUTH), -1)
    known[examples] = labels
    verdicts = classify(Weigher(classes, VECTORS, multimodal)(VECTORS, multimodal), classes, MATCHES, known)
    return np.where(verdicts.is_member, verdicts.labels, -1)


@pytest.mark.parametrize("count", [1, 6, GROUPS])
@pytest.mark.parametrize("by", ["names", "examples"])
def test_listed_classes_take_their_images_and_leave_the_others(count, by):
    found = judged(WORDS[:count]) if by == "names" else judged(examples=NUMBERS[:count])
    assert (found == np.where(count > TRUTH, TRUTH, -1)).mean() > 0.97


def test_the_graph_mends_what_single_images_get_wrong():
    noisy = 0.12 * scattered(2, 0.45)
    assert (noisy[:, :GROUPS].argmax(axis=1) == TRUTH).mean() < 0.8
    assert (judged(WORDS[:GROUPS], multimodal=noisy) == TRUTH).mean() > 0.9


@pytest.mark.parametrize(
    ("sizes", "listed"), [([7] * 6, 4), ([3] + [30] * 8, 1), ([3] + [8] * 8, 4)], ids=["small", "rare", "both"]
)
def test_small_classes_neither_vanish_nor_take_the_others(sizes, listed):
    kept = np.concatenate([np.flatnonzero(np.equal(TRUTH, group))[:size] for group, size in enumerate(sizes)])
    vectors, multimodal, numbers = VECTORS[kept], MULTIMODAL[kept], np.arange(len(kept))
    classes = Classes(listed, WORDS[:listed], WORDS, VECTORS[:0], NUMBERS[:0])
    matches = Matches(*nearest(vectors, numbers, [(numbers, vectors)], 50), None)
    found = classify(Weigher(classes, vectors, multimodal)(vectors, multimodal), classes, matches, numbers * 0 - 1)
    assert np.array_equal(np.where(found.is_member, found.labels, -1), np.where(TRUTH[kept] < listed, TRUTH[kept], -1))


def test_a_class_that_is_not_there_takes_nothing():
    assert not (judged(WORDS[[0, 1, 50]]) == 2).any()


@given(st.integers(GROUPS, len(TRUTH) - 1), st.integers(0, GROUPS - 1))
def test_a_given_label_holds_against_all_the_evidence(image, label):
    assert judged(WORDS[:GROUPS], np.array([image]), [label])[image] == label


def test_medoids_come_from_every_group():
    assert set(TRUTH[medoids(VECTORS, 2 * GROUPS, seed=0)]) == set(range(GROUPS))


def test_only_doubtful_images_are_worth_a_look():
    assert set(TRUTH[worth_a_look(VECTORS, (TRUTH < 2) * 0.9, 6, seed=0)]) == {0, 1}


def test_the_map_from_a_sample_carries_to_the_other_images():
    mapped = fit_kernel_ridge(VECTORS[:48], MULTIMODAL[:48])(VECTORS[48:])
    assert (mapped.argmax(axis=1) == TRUTH[48:]).mean() > 0.97


def test_each_group_gets_its_word_and_none_where_nothing_fits():
    names = suggest(MULTIMODAL, TRUTH, Vocabulary([f"word {n}" for n in range(6)], WORDS[:6]))
    assert names == [[f"word {n}"] for n in range(6)] + [[]] * 6


def test_alike_groups_take_different_words_that_fit_as_well():
    words = Vocabulary(["sofa", "couch", "chair"], unit_rows(np.float32([[1, 0], [1, 0.1], [1, 1]])))
    assert [own[0] for own in suggest(np.float32([[0.12, 0], [0.11, 0]]), np.arange(2), words)] == ["sofa", "couch"]


def test_people_are_never_named_for_an_animal():
    words = Vocabulary(["pig", "portrait"], WORDS[:2], WORDS[2:3], ("portrait",))
    pig, person = 0.12 * WORDS[0], 0.12 * WORDS[0] + 0.06 * WORDS[1] + 0.08 * WORDS[2]
    assert suggest(np.array([pig, person]), np.arange(2), words) == [["pig"], ["portrait"]]
