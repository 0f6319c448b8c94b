import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import block_diag, csr_array
from sklearn.metrics import adjusted_rand_score

from benchmarks.cut import planted_graph
from distcat.methods import cuts
from distcat.methods.cuts import cut_value, eigengap, normalised_cuts
from distcat.methods.multilevel import refine


def random_graph(seed, nodes, density):
    random = np.random.default_rng(seed)
    weights = np.triu(random.random((nodes, nodes)) * (random.random((nodes, nodes)) < density), 1)
    return csr_array(weights + weights.T)


@pytest.mark.parametrize("dense", [(800, 4000), (4, 12)])
@given(seed=st.integers(0, 999), nodes=st.integers(1, 30), density=st.sampled_from([0, 0.03, 0.1, 1]))
def test_any_graph_gives_exactly_k_groups(dense, seed, nodes, density):
    graph = random_graph(seed, nodes, density)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuts, "MIN_DENSE", dense[0])
        patch.setattr(cuts, "MAX_DENSE", dense[1])
        for k in range(1, nodes + 1, 1 + nodes // 6):
            assert set(normalised_cuts(graph, k, seed)) == set(range(k))
        assert 1 <= eigengap(graph, seed) <= nodes


@pytest.mark.parametrize("nodes", [400, 6000])
def test_planted_groups_and_their_number_are_found(nodes):
    graph, truth = planted_graph(nodes, 12, stray=0.15)
    labels = normalised_cuts(graph, 12, 0)
    assert adjusted_rand_score(truth, labels) > 0.98
    assert (labels == normalised_cuts(graph, 12, 0)).all()
    assert eigengap(graph, 0) == 12


def test_fewer_components_than_groups_are_cut_where_they_are_weak():
    parts = [planted_graph(300, 3, stray=0.05, seed=seed) for seed in range(7)]
    truth = np.concatenate([labels + 3 * number for number, (_, labels) in enumerate(parts)])
    assert adjusted_rand_score(truth, normalised_cuts(block_diag([graph for graph, _ in parts], "csr"), 21, 0)) > 0.99


def test_more_components_than_groups_are_never_cut():
    graph, _ = planted_graph(600, 20, stray=0)
    assert cut_value(graph, normalised_cuts(graph, 6, 0)) == pytest.approx(0, abs=1e-4)


def test_isolated_nodes_take_no_group_from_the_others():
    graph, truth = planted_graph(200, 4, stray=0.1)
    labels = normalised_cuts(block_diag([graph, csr_array((9, 9))], "csr"), 4, 0)
    assert adjusted_rand_score(truth, labels[:200]) == 1


def test_a_star_too_large_for_the_dense_solver_is_cut():
    spokes = csr_array((np.ones(2999), (np.zeros(2999, int), np.arange(1, 3000))), shape=(3000, 3000))
    assert set(normalised_cuts(spokes + spokes.T, 5, 0)) == set(range(5))


def test_cut_value_sums_the_shares_of_weight_that_leave():
    path = csr_array(np.array([[0, 3, 0], [3, 0, 1], [0, 1, 0]]))
    assert cut_value(path, np.array([0, 0, 1])) == pytest.approx(1 / 7 + 1)


@given(seed=st.integers(0, 999), k=st.integers(2, 8))
def test_refining_lowers_the_cut_and_empties_no_group(seed, k):
    graph, start = random_graph(seed, 40, 0.3), np.arange(40) % k
    labels = refine(graph, start)
    assert cut_value(graph, labels) < cut_value(graph, start)
    assert set(labels) == set(range(k))
