"""Which images of an export are held out for validation."""

import numpy as np
import pandas as pd


def families(images: pd.DataFrame) -> pd.Series:
    """For each of a run's images, one hash that all its copies and versions share."""
    leader = images["version_of"].where(images["version_of"] != "", images["duplicate_of"])
    return leader.map(images.set_index("path")["hash"]).fillna(images["hash"])


def sides(categories: pd.Series, family: pd.Series, share: float) -> np.ndarray:
    """ "train/", "val/" or "unsplit/" for each image. No family is in both of the first two.

    Families are held out in order of hash, which is as good as a random draw.
    """
    images = pd.DataFrame({"category": categories, "family": family})
    units = images.drop_duplicates().sort_values(["family", "category"], ignore_index=True)
    is_spread = units.duplicated("family", keep=False)

    # A family that lies in several categories takes its side first, among those that lie in the same ones.
    homes = units[is_spread].groupby("family")["category"].agg(tuple)
    alike = homes.groupby(homes)
    is_held = units["family"].isin(homes.index[alike.cumcount() < _quota(alike.transform("size"), share)])

    size = units.groupby("category")["family"].transform("size")
    wanted = _quota(size, share) - is_held.groupby(units["category"]).transform("sum")
    is_held |= ~is_spread & ((~is_spread).groupby(units["category"]).cumsum() <= wanted)

    # With a category on one side only, ImageFolder would number the classes of the two differently.
    is_split = is_held.groupby(units["category"]).transform("nunique") == 2
    units["side"] = np.select([~is_split, is_held], ["unsplit/", "val/"], "train/")
    return images.merge(units, how="left")["side"].to_numpy()


def _quota(size: pd.Series, share: float) -> pd.Series:
    """At least one on each side, where there are two."""
    return np.minimum(np.maximum((size * share).round(), 1), size - 1)
