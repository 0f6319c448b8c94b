"""A few varied, confident images of each category."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from distcat.methods.coverage import POOL, medoids
from distcat.results.result import Result


def picks(result: Result, files: pd.DataFrame, count: int) -> pd.DataFrame:
    """`count` of each category's files, or all its different images. The files have their `family` of versions."""
    files = files[files["duplicate_of"] == ""].sort_values(["confidence", "image"], ascending=[False, True])
    with threadpool_limits(1):
        chosen = [_of_category(result, members, count) for _, members in files.groupby("category")]
    return files.loc[np.concatenate(chosen)]


def _of_category(result: Result, members: pd.DataFrame, count: int) -> np.ndarray:
    """Medoids of the surer half, and then the surest of the rest, with second versions of a picture last."""
    distinct = members.drop_duplicates("family")
    surer = distinct[: max(count, (len(distinct) + 1) // 2)].sort_values("image").index.to_numpy()
    pool = surer[result.nodes[surer] >= 0][:POOL]
    if len(pool) > count:
        vectors = result.encoding.space.of(result.edges.images[result.nodes[pool]])
        pool = pool[medoids(vectors, count, result.settings.seed)]
    return pd.unique(np.concatenate([pool, distinct.index, members.index]))[:count]
