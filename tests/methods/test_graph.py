import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat.methods.graph import Matches, ranked, similarity_matrix
from distcat.settings import CutSettings

EVERY_WAY = [CutSettings(method=m, similarity=s) for m in ("ncut", "hierarchy") for s in ("rank", "distance")]


def matches(neighbours, distances, scores=None):
    return Matches(np.int32(neighbours), np.float32(distances), None if scores is None else np.float32(scores))


def test_the_plain_cut_uses_equation_1():
    found = matches([[1, 2], [2, 0], [1, -1]], [[0.1, 0.2]] * 3, [[5, 3], [1, 2], [4, np.inf]])
    assert similarity_matrix(found, CutSettings(method="ncut")).toarray().tolist() == [[0, 1, 2], [1, 0, 2], [2, 2, 0]]


def test_the_hierarchy_hears_whichever_evidence_is_clearer():
    clear_vectors = matches([[1, 2]], [[0.2, 0.9]], [[0.61, 0.6]])
    clear_geometry = matches([[1, 2]], [[0.5, 0.51]], [[0.8, 0.4]])
    assert ranked(clear_vectors, CutSettings()).argmax() == 0
    assert ranked(clear_geometry, CutSettings()).argmax() == 1


@pytest.mark.parametrize("settings", EVERY_WAY)
@given(seed=st.integers(0, 999), images=st.integers(1, 9), size=st.integers(1, 12), spatial=st.booleans())
def test_only_candidates_with_evidence_get_an_edge(settings, seed, images, size, spatial):
    random = np.random.default_rng(seed)
    neighbours = np.full((images, size), -1)
    for image, row in enumerate(neighbours):
        row[: images - 1] = random.permutation(np.delete(np.arange(images), image))[:size]
    distances = np.where(neighbours < 0, np.inf, np.sort(random.choice([0, 0.5, 1], neighbours.shape)))
    scores = random.choice([0, 0.3, 0.7, np.inf], neighbours.shape) if spatial else None
    found = matches(neighbours, distances, scores)
    weights, graph = ranked(found, settings), similarity_matrix(found, settings).toarray()
    assert weights.dtype == graph.dtype == np.float32
    assert ((weights > 0) == ((neighbours >= 0) & (np.isfinite(scores) if spatial else True))).all()
    assert (graph == graph.T).all()
    assert not graph.diagonal().any()
    alone = matches(neighbours[:1], distances[:1], scores[:1] if spatial else None)
    assert (ranked(alone, settings) == weights[:1]).all()
