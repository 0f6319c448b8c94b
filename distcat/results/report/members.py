"""Which images stand for a category. page/model.js makes the same choice as a person edits."""

import numpy as np
import pandas as pd

TYPICAL, DOUBTFUL = 6, 3


def in_steps(shares: pd.Series | np.ndarray) -> np.ndarray:
    """In ten-thousandths, as the table rounds them."""
    return np.round(np.asarray(shares, float) * 1e4).astype("<u2")


def surest_first(confidence: pd.Series | np.ndarray, outlier_score: pd.Series | np.ndarray) -> np.ndarray:
    """An order of the images. Equals keep theirs."""
    return np.lexsort((in_steps(outlier_score), ~in_steps(confidence)))


def largest_first(categories: pd.Series | np.ndarray) -> pd.Series:
    """The size of each category."""
    return pd.Series(categories).value_counts().sort_index().sort_values(ascending=False, kind="stable")


def showcase(categories: np.ndarray, is_kept: np.ndarray, count: int) -> np.ndarray:
    """Which of the images, which are in order of confidence, are typical or doubtful in the `count` largest."""
    shown = np.flatnonzero(np.isin(categories, largest_first(categories).index[:count]) & is_kept)
    members = pd.Series(shown).groupby(categories[shown])
    place, size = members.cumcount(), members.transform("size")
    return shown[(place < TYPICAL) | (place >= size - np.minimum(DOUBTFUL, size // 3))]
