"""Which images stand for a category. page/model.js makes the same choice as a person edits."""

import numpy as np
import pandas as pd

TYPICAL, DOUBTFUL = 6, 3


def in_steps(shares: pd.Series | np.ndarray) -> np.ndarray:
    """In ten-thousandths, as the table rounds them."""
    return np.round(np.asarray(shares, float) * 1e4).astype("<u2")


def surest_first(images: pd.DataFrame) -> pd.DataFrame:
    """Equals keep their order."""
    return images.iloc[np.lexsort((in_steps(images["outlier_score"]), -in_steps(images["confidence"]).astype(int)))]


def largest_first(images: pd.DataFrame) -> pd.Series:
    """The size of each category."""
    return images["category"].value_counts().sort_index().sort_values(ascending=False, kind="stable")


def showcase(ordered: pd.DataFrame, categories: int) -> pd.DataFrame:
    """The typical and the doubtful members of the largest categories, of images that are in order of confidence."""
    shown = ordered["category"].isin(largest_first(ordered).index[:categories]) & ordered["is_kept"]
    members = ordered[shown].groupby("category")["row"]
    place, size = members.cumcount(), members.transform("size")
    return ordered[shown][(place < TYPICAL) | (place >= size - np.minimum(DOUBTFUL, size // 3))]
