import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from distcat.methods.confidence import confidence, is_weak, outlier_scores, remoteness
from distcat.methods.cuts import normalised_cuts
from distcat.methods.divided import graph_of, vectors_of
from distcat.methods.graph import Matches, similarity_matrix
from distcat.methods.groups import balanced_mean, unit_rows
from distcat.methods.hierarchy import build_hierarchy, levels, split
from distcat.methods.neighbours import nearest
from distcat.methods.passes import gather
from distcat.methods.placement import place
from distcat.settings import CutSettings

SETTINGS = CutSettings()


def archive(sizes, seed=0, noise=0.6):
    """Unit vectors of categories that each vary along three directions of their own, and their labels."""
    random = np.random.default_rng(seed)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    axes = random.standard_normal((len(sizes), 4, 64))[truth]
    along = np.column_stack([np.ones(len(truth)), 0.25 * random.standard_normal((len(truth), 3))])
    vectors = np.einsum("na,nad->nd", along, axes) + noise * random.standard_normal((len(truth), 64))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), truth


def shortlists(vectors):
    everyone = np.arange(len(vectors))
    return Matches(*nearest(vectors, everyone, [(everyone, vectors)], 50), None)


def blocks(vectors, archive=None):
    centred = vectors - balanced_mean(vectors if archive is None else archive, 1)
    return vectors_of(len(vectors), lambda: [(np.arange(len(vectors)), centred)])


def tree(vectors):
    graph = graph_of(similarity_matrix(shortlists(vectors), SETTINGS))
    return build_hierarchy(graph, blocks(vectors), 0), graph


def sureness(vectors, labels):
    return confidence(graph_of(similarity_matrix(shortlists(vectors), SETTINGS)), blocks(vectors), labels)


@pytest.mark.parametrize("alike", [False, True])
@given(sizes=st.lists(st.integers(1, 15), min_size=1, max_size=4), isolated=st.integers(0, 60))
def test_every_k_is_met_exactly(alike, sizes, isolated):
    vectors, truth = archive(sizes)
    vectors = vectors[truth] if alike else vectors
    matches = shortlists(vectors)
    matches.neighbours[:isolated] = -1
    matches.neighbours[matches.neighbours < isolated] = -1
    graph = graph_of(similarity_matrix(matches, SETTINGS))
    hierarchy = build_hierarchy(graph, blocks(vectors), 0)
    for k in {1, min(2, len(vectors)), len(vectors) // 2 or 1, len(vectors), *levels(hierarchy).values()}:
        labels = split(hierarchy, graph, k, 0)
        assert set(labels) == set(range(k))
        sure = confidence(graph, blocks(vectors), labels)
        assert 0 <= sure.min() <= sure.max() <= 1
        assert not sure[:isolated].any()


def test_a_large_category_stays_whole_and_small_ones_survive():
    vectors, truth = archive([900, 400] + [14] * 12, noise=0.3)
    hierarchy, graph = tree(vectors)
    assert adjusted_rand_score(truth, normalised_cuts(gather(graph), 14, 0)) < 0.8
    assert adjusted_rand_score(truth, split(hierarchy, graph, 14, 0)) == 1


@pytest.mark.parametrize("sizes", [[4, 4, 4], [60, 60], [30] * 20, [400, 100, 50, 25, 25, 25]])
def test_the_number_of_categories_is_found(sizes):
    found = levels(tree(archive(sizes)[0])[0])
    assert found["coarser"] < found["normal"] == len(sizes) < found["finer"]


def test_unlinked_categories_are_merged_by_likeness():
    vectors, truth = archive([70] * 6, noise=0.2)
    vectors += np.linalg.qr(np.random.default_rng(1).standard_normal((64, 2)))[0].T[truth % 2]
    hierarchy, graph = tree(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    assert adjusted_rand_score(truth % 2, split(hierarchy, graph, 2, 0)) == 1


@pytest.mark.parametrize("seed", range(4))
def test_bursts_of_one_scene_do_not_crowd_out_large_categories(seed):
    vectors, truth = archive([300] * 3, seed, noise=1.6)
    random, shots = np.random.default_rng(seed), np.repeat(np.arange(0, 900, 150), 30)
    scenes = vectors[::150] + 0.04 * random.standard_normal((7, 64))[1:]
    vectors = np.vstack([vectors, scenes[shots // 150] + 0.012 * random.standard_normal((len(shots), 64))])
    hierarchy, graph = tree((vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32))
    assert adjusted_rand_score(np.append(truth, truth[shots]), split(hierarchy, graph, 3, 0)) > 0.95


def test_a_category_that_fills_most_of_the_archive_is_not_centred_away():
    vectors, truth = archive([500] + [15] * 8)
    centred = unit_rows(vectors - balanced_mean(vectors, 2))
    assert np.linalg.norm(centred[truth == 0].mean(axis=0)) > 0.7
    hierarchy, graph = tree(centred)
    assert adjusted_rand_score(truth, split(hierarchy, graph, levels(hierarchy)["normal"], 0)) > 0.99
    assert sureness(centred, truth)[truth == 0].min() > 0.9


def test_strays_are_doubtful_and_small_categories_are_not():
    vectors, truth = archive([200, 100, 10, 10, 10] + [1] * 8)
    hierarchy, graph = tree(vectors)
    sure = sureness(vectors, split(hierarchy, graph, 5, 0))
    assert sure[truth >= 5].max() < 0.7
    assert sure[truth >= 5].mean() < 0.4
    assert np.median(sure[np.isin(truth, [2, 3, 4])]) > 0.7
    assert not is_weak(sure)
    singles = archive([1] * 100)[0]
    assert all(is_weak(sureness(singles, split(*tree(singles), k, 0))) for k in (1, 5, 20))


def test_misplaced_images_have_the_lowest_confidence():
    vectors, labels = archive([40] * 5)
    labels[::25] = (labels[::25] + 1) % 5
    sure = sureness(vectors, labels)
    assert 0 <= sure[::25].max() < 0.1 < 0.6 < np.delete(sure, np.s_[::25]).min() <= sure.max() <= 1


@pytest.mark.parametrize("scale", [1, 300])
def test_strays_have_the_highest_outlier_scores_at_any_scale(scale):
    vectors, truth = archive([200, 30, 12, 1, 1, 1])
    scores = outlier_scores(remoteness(shortlists(vectors * scale)))
    assert roc_auc_score(truth > 2, scores) == 1
    assert 0 <= np.median(scores) < 0.1 < 0.5 < scores[truth > 2].min() <= scores.max() <= 1


def test_an_image_alone_is_a_stray_without_confidence():
    vectors, labels = archive([1])
    assert outlier_scores(remoteness(shortlists(vectors))) == [1]
    assert sureness(vectors, labels) == [0]


def add(old_sizes, new_sizes, settings=SETTINGS):
    """The true and the found labels of the new images."""
    vectors, truth = archive(np.add(old_sizes, new_sizes))
    is_new = np.concatenate([[False] * old + [True] * new for old, new in zip(old_sizes, new_sizes, strict=True)])
    order, old = np.argsort(is_new, kind="stable"), sum(old_sizes)
    vectors, truth = vectors[order], truth[order]
    labels = np.where(is_new[order], -1, truth)
    placed = place(shortlists(vectors)[old:], labels, blocks(vectors[old:], vectors[:old]), settings, 0)
    assert (placed[:old] == truth[:old]).all()
    return truth[old:], placed[old:]


@pytest.mark.parametrize("method", ["hierarchy", "ncut"])
@pytest.mark.parametrize("new_sizes", [[1, 0, 0], [6, 6, 6], [0, 200, 0]])
def test_new_images_join_their_categories_however_many_they_are(method, new_sizes):
    truth, placed = add([30, 20, 60], new_sizes, CutSettings(method=method))
    assert (placed == truth).all()


def test_enough_alike_images_start_a_category_and_a_few_do_not():
    truth, placed = add([30, 30, 0, 0, 0], [5, 5, 25, 10, 2])
    assert adjusted_rand_score(truth[:-2], placed[:-2]) == 1
    assert set(placed) == {0, 1, 2, 3}
    assert (placed[:10] == truth[:10]).all()


@pytest.mark.parametrize("noise", [0.03, 0.3])
def test_tight_groups_are_not_one_category_because_their_shortlists_reach_each_other(noise):
    assert levels(tree(archive([20] * 3, noise=noise)[0])[0])["normal"] == 3


def test_weak_features_do_not_give_one_huge_category():
    vectors, _ = archive([30] * 20, noise=2.5)
    hierarchy, graph = tree(vectors * np.random.default_rng(0).uniform(1, 1.1, (600, 1)))
    assert np.bincount(split(hierarchy, graph, 20, 0)).max() < 90
