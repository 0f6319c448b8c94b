"""Which images stand for a category. page/model.js makes the same choice as a person edits."""

import numpy as np
import pandas as pd

TYPICAL, DOUBTFUL = 6, 3


def surest_first(images: pd.DataFrame) -> pd.DataFrame:
    return images.sort_values(["confidence", "outlier_score", "image", "path"], ascending=[False, True, True, True])


def largest_first(images: pd.DataFrame) -> pd.Series:
    """The size of each category."""
    return images["category"].value_counts().sort_index().sort_values(ascending=False, kind="stable")


def showcase(ordered: pd.DataFrame, categories: int) -> pd.DataFrame:
    """The typical and the doubtful members of the largest categories, of images that are in order of confidence."""
    shown = ordered["category"].isin(largest_first(ordered).index[:categories]) & (ordered["duplicate_of"] == "")
    members = ordered[shown].groupby("category")["row"]
    place, size = members.cumcount(), members.transform("size")
    return ordered[shown][(place < TYPICAL) | (place >= size - np.minimum(DOUBTFUL, size // 3))]
