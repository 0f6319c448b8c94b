"""Extract: a Dask bag over the shards decodes each image once, and writes its features to Zarr."""

import math
import os
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd

from distcat.cluster.tasks import Task
from distcat.errors import DistcatError
from distcat.features.extractors import make_extractor, prepare
from distcat.features.fingerprint import fingerprint
from distcat.settings import FeatureSettings
from distcat.stages.facts import feature_output, with_facts
from distcat.stages.job import Job
from distcat.stages.shard import PACKS, Extraction
from distcat.storage.manifest import shard_count
from distcat.storage.outputs import SHARD_ROWS, Arrays, Output, Store, overlapped
from distcat.storage.reading import is_sequential
from distcat.storage.rows import by_shard, row_bytes

PASSES = 8  # The most tasks, and so passes, that share one compressed tar.
_AUDITED_BYTES = 128 * 2**20  # Features this small are checked by every job; others, a chunk as it is read.


def store_model(store: Store, settings: FeatureSettings, model: bytes | None = None) -> Output:
    """Put the prepared model into the run, unless it is there. Its marker holds an example row of each array."""
    output = feature_output(store, settings, "model")

    def examples() -> Arrays:
        weights = prepare(settings) if model is None else model
        blank = np.zeros((settings.side, settings.side, 3), np.uint8)
        found = make_extractor(settings, weights)(blank)
        output.save("weights", 0, {"onnx": np.frombuffer(weights, np.uint8)})
        return {
            "descriptors": np.zeros((settings.max_features, found.descriptors.shape[1]), found.descriptors.dtype),
            "positions": np.zeros((settings.max_features, 2), np.float32),
            "counts": np.zeros((), np.int32),
            "signatures": fingerprint(blank)[0],
        } | ({"vectors": found.vector} if len(found.vector) else {})

    output.once(examples)
    return output


def open_features(store: Store, settings: FeatureSettings, shards: int) -> Output:
    examples = feature_output(store, settings, "model").summary()
    return feature_output(store, settings).with_arrays(shards, examples, PACKS)


def extraction(features: Output, model: Output, settings: FeatureSettings) -> Extraction:
    return Extraction(features, model, settings, decode_seconds())


def decode_seconds() -> float:
    return float(os.environ.get("DISTCAT_DECODE_SECONDS", 120))


def extract(
    job: Job, manifest: pd.DataFrame, paths: Collection[str] | None = None, meanwhile: Callable[[], None] | None = None
) -> tuple[Output, pd.DataFrame]:
    """The features, and the present files with what was found out about each. Given `paths`, their shards alone."""
    with job.stage("extract"):
        settings = job.settings.features
        model = store_model(job.store, settings)
        features = open_features(job.store, settings, shard_count(manifest))
        features.write_metadata()
        if features.shards * SHARD_ROWS * row_bytes(dict.fromkeys(features.zarr_arrays, features)) <= _AUDITED_BYTES:
            features.audit()
        present = manifest[~manifest["removed"]]
        shards = dict(by_shard(present["row"].to_numpy()))
        if paths is not None:
            wanted = present["path"].isin(paths).to_numpy()
            shards = {shard: places for shard, places in shards.items() if wanted[places].any()}
        todo = job.unfinished(features, {shard: len(places) for shard, places in shards.items()}, "files")
        work = extraction(features, model, settings)

        def task(batch: list[int]) -> Task:
            files = {shard: present.iloc[shards[shard]].to_dict("records") for shard in batch}
            return Task(partial(work, files), sum(map(len, files.values())))

        containers = {shard: present["container"].iat[shards[shard][-1]] for shard in todo}
        job.cluster.run_bag("extract", map(task, _batches(containers)), meanwhile)
        _drop_pictures(features, manifest["row"][manifest["removed"]].to_numpy())
        files = with_facts(manifest, features, list(shards))
    if not (files["status"] == "ok").any():
        first = files.sort_values("status").iloc[0]
        raise DistcatError(
            f"None of the {len(files):,} files could be used as an image ({first['path']}: {first['reason']}). "
            "Check that they open in an image viewer."
        )
    return features, files


def _batches(containers: dict[int, str]) -> Iterator[list[int]]:
    """A shard to a task, but for the shards of a compressed tar, which can be read from its start alone."""
    for container, members in groupby(containers, containers.__getitem__):
        shards = list(members)
        step = math.ceil(len(shards) / PASSES) if container and is_sequential(container) else 1
        yield from (shards[start : start + step] for start in range(0, len(shards), step))


def _drop_pictures(features: Output, removed: np.ndarray) -> None:
    """Take the likeness of each removed file out of the run."""
    done, finished = set(features.folder.names(f"{features.path}/dropped")), features.finished()

    def drop(part: tuple[int, np.ndarray]) -> None:
        shard, places = part
        if (name := f"{shard}-{len(places)}") in done or shard not in finished:
            return
        gone = set((removed[places] % SHARD_ROWS).tolist())
        for pack in PACKS:
            items = features.load_pack(pack, shard)
            features.save_pack(pack, shard, [b"" if place in gone else item for place, item in enumerate(items)])
        features.folder.write(f"{features.path}/dropped/{name}", b"")

    overlapped(drop, by_shard(removed))
