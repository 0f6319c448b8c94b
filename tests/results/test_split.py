import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from distcat.results.split import sides


def split(images, share):
    table = pd.DataFrame(images, columns=["category", "family"])
    return table.assign(side=sides(table["category"], table["family"], share))


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from("abcdefghijkl")), min_size=1), st.floats(0.01, 0.99))
def test_no_family_is_on_both_sides_and_no_category_on_one(images, share):
    table = split(images, share)
    train, val = (table[table["side"] == side] for side in ("train/", "val/"))
    assert not set(train["family"]) & set(val["family"])
    assert set(train["category"]) == set(val["category"])
    assert table["side"].tolist() == split(images[::-1], share)["side"].tolist()[::-1]


def test_categories_that_are_versions_of_each_other_are_split_alike():
    table = split([(category, f"{family:02}") for category in range(2) for family in range(20)], 0.2)
    assert table["side"].value_counts().to_dict() == {"train/": 32, "val/": 8}
