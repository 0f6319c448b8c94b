import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat.methods.descriptors import unit_vectors
from distcat.methods.spatial import agreeing_features, has_evidence, spatial_scores
from distcat.settings import MatchSettings


def plain_score(descriptors, positions, counts, seed, settings, binary):
    """Algorithm 1 for images 0 and 1, as the paper writes it."""
    query, candidate = (unit_vectors(descriptors[i, : counts[i]], binary=binary).astype(float) for i in (0, 1))
    here, there = (positions[i, : counts[i]].astype(float) @ [1, 1j] for i in (0, 1))
    cosines = (query @ candidate.T).round(6)
    distances = 1 - cosines if binary else np.sqrt(np.maximum(2 - 2 * cosines, 0))
    nearest = np.argsort(cosines, axis=1, kind="stable")[:, ::-1][:, : settings.matches]
    allowed = np.zeros(cosines.shape, bool)
    np.put_along_axis(allowed, nearest, True, axis=1)
    best = 2.0 * settings.inliers if settings.score == "algorithm1" else 1.0
    if min(counts) < 2:
        return best
    for draw in np.random.default_rng(seed).integers(1 << 16, size=(settings.iterations, 4)) / (1 << 16):
        one = int(draw[0] * len(here))
        other = np.delete(np.arange(len(here)), one)[int(draw[1] * (len(here) - 1))]
        start, end = there[nearest[[one, other], (draw[2:] * nearest.shape[1]).astype(int)]]
        if start == end or not 1 / 2.5 < abs(turn := (here[other] - here[one]) / (end - start)) < 2.5:
            continue
        inlier = allowed & (abs(turn * (there - start) + here[one] - here[:, None]) <= settings.tolerance)
        if settings.score == "algorithm1":
            found = np.append(np.where(inlier, distances, 2).min(axis=1), [2] * settings.inliers)
            best = min(best, np.sort(found)[: settings.inliers].sum())
        else:
            best = min(best, 1 - np.where(inlier, cosines.clip(0), 0).max(axis=1).mean())
    return best


def images(seed, count, features=40, length=32, dtype=np.int8):
    random = np.random.default_rng(seed)
    descriptors = random.integers(256, size=(count, features, length), dtype=np.uint8).view(dtype)
    return descriptors, random.uniform(0, 0.7, (count, features, 2)).astype(np.float32), np.full(count, features)


def turned_copy(seed, scale=1.3):
    """Image 1 is image 0 shuffled, turned and scaled; image 2 has the same descriptors in other places."""
    descriptors, positions, counts = images(seed, 3)
    order = np.random.default_rng(seed).permutation(40)
    descriptors[1:] = descriptors[0, order]
    moved = positions[0, order] @ [1, 1j] * scale * np.exp(2j) + 0.4
    positions[1] = np.column_stack([moved.real, moved.imag])
    return descriptors, positions, counts, order


def score(descriptors, positions, counts, candidates, settings, seed=0, binary=False):
    queries, seeds = np.array([0]), np.array([seed], np.uint64)
    return spatial_scores(
        descriptors, positions, counts, queries, np.array([candidates]), seeds, settings, binary=binary
    )[0]


@pytest.mark.parametrize("rule", ["algorithm1", "inlier_mass"])
@pytest.mark.parametrize(("dtype", "binary"), [(np.int8, False), (np.uint8, False), (np.uint8, True)])
@given(
    seed=st.integers(0, 2**64 - 1),
    counts=st.tuples(st.integers(0, 40), st.integers(0, 40)),
    length=st.sampled_from([9, 32, 61]),
    matches=st.integers(1, 7),
    inliers=st.integers(1, 20),
    tolerance=st.sampled_from([0.05, 0.2]),
)
def test_kernel_equals_the_plain_formula(rule, dtype, binary, seed, counts, length, matches, inliers, tolerance):
    descriptors, positions, _ = images(seed, 2, length=length, dtype=dtype)
    settings = MatchSettings(score=rule, iterations=25, matches=matches, inliers=inliers, tolerance=tolerance)
    found = score(descriptors, positions, np.array(counts), [1], settings, seed, binary)[0]
    assert found == pytest.approx(plain_score(descriptors, positions, counts, seed, settings, binary), abs=2e-3)


@pytest.mark.parametrize("rule", ["algorithm1", "inlier_mass"])
def test_a_turned_copy_beats_the_same_features_scattered(rule):
    settings = MatchSettings(score=rule, iterations=300, matches=5, tolerance=0.05)
    copy, scattered, padding = score(*turned_copy(1)[:3], [1, 2, -1], settings)
    assert copy < 0.1 < 0.5 < scattered < padding == np.inf


def test_a_score_does_not_depend_on_its_batch():
    descriptors, positions, _ = images(2, 12)
    counts = np.random.default_rng(2).integers(0, 41, 12)
    everyone, seeds, settings = np.arange(12), np.arange(12, dtype=np.uint64), MatchSettings()
    together = spatial_scores(
        descriptors, positions, counts, everyone, np.tile(everyone, (12, 1)), seeds, settings, binary=False
    )
    for pair in map(list, np.ndindex(12, 12)):
        assert together[*pair] == score(descriptors[pair], positions[pair], counts[pair], [1], settings, pair[0])[0]


@pytest.mark.parametrize("rule", ["algorithm1", "inlier_mass"])
@pytest.mark.parametrize("collapsed", [0, 1])
def test_features_on_one_spot_give_no_evidence(rule, collapsed):
    descriptors, positions, counts, _ = turned_copy(3)
    settings = MatchSettings(score=rule)
    assert has_evidence(score(descriptors, positions, counts, [1], settings), settings).all()
    positions[collapsed] = 0.3
    assert not has_evidence(score(descriptors, positions, counts, [1, -1], settings), settings).any()
    assert agreeing_features(descriptors[:2], positions[:2], counts[:2], 0, settings, binary=False).shape == (0, 2)


def test_agreeing_features_are_the_true_pairs_with_the_best_first():
    descriptors, positions, counts, order = turned_copy(4)
    descriptors[1, 7, :6] = 0
    positions[1, 30:] += 5
    pairs = agreeing_features(
        descriptors[:2], positions[:2], counts[:2], 0, MatchSettings(iterations=500), binary=False
    )
    true = pairs[pairs[:, 0] == order[pairs[:, 1]]]
    assert sorted(true[:, 1]) == list(range(30))
    assert true[-1, 1] == 7
    assert (pairs[:30] == true).all()
