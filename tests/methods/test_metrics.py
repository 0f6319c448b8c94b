import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.stats import entropy
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from distcat.methods.metrics import agreement, retrieval_curve

PERFECT = {"accuracy": 1, "nmi": 1, "ari": 1, "sivic": 1, "conditional_entropy": 0}


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.integers(0, 7)), min_size=1, max_size=50))
def test_the_measures_equal_their_plain_formulas(pairs):
    classes, categories = (np.array(column) for column in zip(*pairs, strict=True))
    table = contingency_matrix(classes, categories)
    assert agreement(classes, categories) == pytest.approx(
        {
            "accuracy": table[linear_sum_assignment(-table)].sum() / len(pairs),
            "nmi": normalized_mutual_info_score(classes, categories),
            "ari": adjusted_rand_score(classes, categories),
            "sivic": (table / (table.sum(axis=1)[:, None] + table.sum(axis=0) - table)).max(axis=1).mean(),
            "conditional_entropy": entropy(table, base=2) @ table.sum(axis=0) / len(pairs),
        }
    )


@pytest.mark.parametrize("missing", [[0], [0, 1, 2], [9], list(range(10))])
def test_images_without_a_category_count_as_wrong_even_as_a_whole_class(missing):
    classes = np.arange(10) // 3
    categories = classes.copy()
    categories[missing] = -1
    found, share = agreement(classes, categories), len(missing) / 10
    assert found["accuracy"] == pytest.approx(1 - share)
    assert found["conditional_entropy"] == pytest.approx(2 * share)
    assert max(found["nmi"], found["ari"]) <= 1 - share + 1e-9
    assert found["sivic"] < 0.95


def test_ten_thousand_renamed_categories_agree_perfectly():
    classes = np.arange(20_000) // 2
    assert agreement(classes, np.random.default_rng(0).permutation(10_000)[classes]) == pytest.approx(PERFECT)


def test_the_retrieval_curve_counts_the_first_hit_and_ignores_padding():
    neighbours = np.array([[1, 2, 3], [2, 0, 3], [0, -1, -1], [0, 1, 2]])
    assert retrieval_curve(neighbours, np.array(list("aabb"))).tolist() == [0.25, 0.5, 0.75]
