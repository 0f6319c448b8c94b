"""What extraction found out about each file, read back from the shards' markers."""

from functools import partial

import numpy as np
import pandas as pd

from distcat.settings import FeatureSettings
from distcat.stages import format1
from distcat.stages.job import Selection
from distcat.storage.outputs import Arrays, Damaged, Output, Store, digest, overlapped


def feature_output(store: Store, settings: FeatureSettings, stage: str = "features") -> Output:
    return store.output(stage, digest(format1.keyed(settings)))


def with_facts(manifest: pd.DataFrame, features: Output, shards: list[int]) -> pd.DataFrame:
    """The present files, with the fields of `shard.Fact`."""
    paths = manifest.set_index("row")["path"]
    summaries = [format1.completed_facts(summary, paths) for summary in overlapped(features.summary, shards)]
    facts = pd.DataFrame({name: np.concatenate([summary[name] for summary in summaries]) for name in summaries[0]})
    return manifest[~manifest["removed"]].merge(facts, on="row")


def rows_to_retry(features: Output) -> list[int]:
    """Files that could not be read at the time, which says nothing about the image."""
    return [row for rows in overlapped(partial(_passing, features), features.finished()) for row in rows]


def _passing(features: Output, shard: int) -> list[int]:
    try:
        summary: Arrays = features.summary(shard)
    except Damaged:
        features.forget(shard)
        return []
    return summary["row"][summary["passing"] | format1.misread(summary)].tolist()


def select(features: Output, files: pd.DataFrame) -> Selection:
    """The files, which have different hashes, in the order given."""
    seeds = np.array([int(text[:16], 16) for text in files["hash"]], np.uint64)
    return Selection(features, files["row"].to_numpy(np.int64), seeds, files["count"].to_numpy(np.int32))
